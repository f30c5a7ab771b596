"""Reading a table's cells as text, for the tests of the formats."""

from lockgrad_cli.data import Dialect
from lockgrad_cli.data.table.formats import open_table
from tests.data_files import written


def opened(folder, content, expected=(), keep_empty=False, **keys):
    table = open_table(written(folder, content), Dialect(**keys), expected)
    table.keep_empty = keep_empty
    return table


def rows(table):
    """Every row's cells as they are spelt, with "" for a null."""
    blocks = (
        [cells.fill_null("").to_pylist() for cells in block.columns] for block in table.blocks(spelt=True)
    )
    return [list(row) for columns in blocks for row in zip(*columns, strict=True)]

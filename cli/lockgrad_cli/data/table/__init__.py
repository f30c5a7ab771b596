"""The `table` source: CSV, TSV, Parquet, JSON Lines and workbooks. Only reading a file imports pyarrow.

`formats` reads a file once, into a `store`. A `profile` of each column tells `parsing` how to read its cells.
`fitting` fits the `columns` on the training rows, and `encoding` turns them into fields. `loading` runs all.
"""

from dataclasses import dataclass

from lockgrad_cli.data.source import Dataset, LoadOptions
from lockgrad_cli.data.table.keys import TableKeys


@dataclass(frozen=True, kw_only=True)
class Table(TableKeys):
    """A table: `x` holds the encoded features, and each id column and the target is a field of its own."""

    def load(self, options: LoadOptions) -> Dataset:
        from lockgrad_cli.data.table.loading import load_table

        return load_table(self, options)

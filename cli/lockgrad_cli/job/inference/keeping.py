"""The input columns that `predict --keep` copies into its result, as the file spells them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.core.wording import listed
from lockgrad_cli.data import NewData, TableEncoding
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.inference.trained import Trained
from lockgrad_cli.job.inference.writing import Columns
from lockgrad_cli.runs import safe_cell

if TYPE_CHECKING:
    from lockgrad_cli.data.table.formats import Reader

ALL = "all"


def check_keepable(run: Trained, keep: Sequence[str]) -> None:
    if keep and not isinstance(run.encoding, TableEncoding):
        raise InputError(
            f"--keep copies a table's columns, and this run's data is `{run.config.data.type_name}`"
        )


def kept_columns(run: Trained, data: NewData, keep: Sequence[str]) -> Columns:
    """The text of the named columns, for every record. Each of `keep` is names with commas, or `all`."""
    if not keep:
        return {}
    assert isinstance(run.encoding, TableEncoding)
    table = run.encoding.open(data)
    places = list(dict.fromkeys(place for names in keep for place in _places(table, names)))
    parts: dict[int, list[str | None]] = {place: [] for place in places}
    for block in table.spelt_blocks():
        for place in places:
            parts[place] += block.columns[place].to_pylist()
    columns: Columns = {}
    for place in places:
        columns[unused_name(table.spelt_names[place], columns)] = np.array(parts.pop(place), object)
    return columns


def _places(table: "Reader", names: str) -> Sequence[int]:
    if names == ALL:
        return range(len(table.names))
    # A column's own name may hold a comma.
    return [table.place(name) for name in ([names] if table.matches(names) else names.split(","))]


def unused_name(name: str, *taken: Columns) -> str:
    """A kept column's name, after `input_` if another column has it."""
    while any(name in columns for columns in taken):
        name = f"input_{name}"
    return name


def formula_notes(kept: Columns) -> list[str]:
    """What to say if CSV cannot hold the kept cells exactly."""
    marked = [
        name
        for name, cells in kept.items()
        if cells.dtype == object and any(cell and safe_cell(cell) != cell for cell in cells)
    ]
    if not marked:
        return []
    return [
        f"Put a ' before the cells of {listed(marked, 5)} that a spreadsheet would run as formulas; "
        "--json gives them unchanged."
    ]

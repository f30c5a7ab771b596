"""Columns of results as CSV or JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from lockgrad.ir.dtypes import Array
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.formatting import csv_text

Columns = dict[str, Array]

_CELLS_AT_ONCE = 100_000
_OTHER_FORMATS = (".gz", ".json", ".jsonl", ".npy", ".npz", ".parquet", ".tsv", ".xls", ".xlsx", ".zip")


def numbered_columns(name: str, rows: Array) -> Columns:
    """A column for each value of a row: `name` if there is one, else `name_1`, `name_2` and so on."""
    flat = rows.reshape(len(rows), -1)
    if flat.shape[1] == 1:
        return {name: flat[:, 0]}
    return {f"{name}_{number}": column for number, column in enumerate(flat.T, start=1)}


def csv_pieces(parts: Iterable[Columns]) -> Iterator[str]:
    """One table from parts that have the same columns: its header, and then its rows."""
    for number, columns in enumerate(parts):
        if number == 0:
            yield csv_text([columns])
        count, stride = len(next(iter(columns.values()))), math.ceil(_CELLS_AT_ONCE / len(columns))
        for start in range(0, count, stride):
            cells = [_cells(column[start : start + stride]) for column in columns.values()]
            # Readers skip an empty line, so a lone empty cell is quoted.
            yield "\n".join(",".join(row) or '""' for row in zip(*cells, strict=True)) + "\n"


def _cells(column: Array) -> list[str]:
    """A column's cells as CSV text. All at once is several times faster than one by one."""
    import pyarrow

    if column.dtype.kind in "fiu":
        # Each is the shortest text that stands for it in its own precision: 0.1, not 0.10000000149.
        # NaN, which `from_pandas` takes for null, is an empty cell.
        numbers: list[str] = (
            pyarrow.array(column, from_pandas=True).cast(pyarrow.string()).fill_null("").to_pylist()
        )
        return numbers
    values = column.tolist()
    # Each is written beside a second cell, or `csv` would quote an empty one.
    written = {value: csv_text([[value, None]]).removesuffix(",\n") for value in set(values)}
    return [written[value] for value in values]


def json_pieces(parts: Iterable[Columns]) -> Iterator[str]:
    """One table from parts that have the same columns, as a JSON array, with an object for each row."""
    before = "[\n"
    for columns in parts:
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield before + json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False)
            before = ",\n"
    yield "\n]\n"


def check_csv_name(out: Path | None, *, has_json: bool = False) -> None:
    """Refuse to write CSV under another format's suffix, since other programs go by a file's name."""
    if out is not None and out.suffix.lower() in _OTHER_FORMATS:
        other = ", or add --json" if has_json and out.suffix.lower() == ".json" else ""
        raise InputError(f"the result is CSV, not {out.suffix}; name a file such as {out.stem}.csv{other}")

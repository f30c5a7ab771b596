"""Columns of results as CSV, JSON, Parquet or a workbook."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import quoted
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.formatting import csv_text

Columns = dict[str, Array]

_CELLS_AT_ONCE = 100_000
_OTHER_FORMATS = (
    ".gz",
    ".jpeg",
    ".jpg",
    ".json",
    ".jsonl",
    ".npy",
    ".npz",
    ".parquet",
    ".png",
    ".tsv",
    ".xls",
    ".xlsx",
    ".zip",
    ".ods",
)
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# A workbook spells the characters that XML lacks as `_x0001_`, so text like that is escaped too.
_ESCAPED_IN_SHEET = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# A spreadsheet shows such a number with the same digits.
_EXACT_NUMBER = re.compile(r"(?=.{1,15}\Z)(0|-?[1-9][0-9]{0,10}|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])")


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


def parquet_pieces(parts: Iterable[Columns]) -> Iterator[bytes]:
    """One table from parts that have the same columns, as a Parquet file."""
    import pyarrow as pa
    import pyarrow.parquet

    def typed(column: Array) -> pa.Array:
        return pa.array(column, None if column.dtype.kind in "fiu" else pa.string(), from_pandas=True)

    file = io.BytesIO()
    tables = (pa.table({name: typed(column) for name, column in part.items()}) for part in parts)
    pyarrow.parquet.write_table(pa.concat_tables(tables), file)
    yield file.getvalue()


def check_sheet_size(rows: int, columns: int = 0) -> None:
    for count, most, what in ((rows, _SHEET_ROWS, "rows"), (columns, _SHEET_COLUMNS, "columns")):
        if count > most:
            problem = f"a sheet holds {most:,} {what}, and the result has {count:,}"
            raise InputError(f"{problem}; write a .csv or a .parquet file")


def xlsx_pieces(parts: Iterable[Columns]) -> Iterator[bytes]:
    """One table from parts that have the same columns, as a workbook. No cell is a formula."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"
        return text

    held = list(parts)
    columns = {name: np.concatenate([part[name] for part in held]) for name in held[0]}
    check_sheet_size(len(next(iter(columns.values()))), len(columns))
    values = [[_sheet_text(name, name), *_sheet_values(name, column)] for name, column in columns.items()]
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"
    for row in zip(*values, strict=True):
        sheet.append([cell(value) for value in row])
    book.save(file)
    yield file.getvalue()


def _sheet_values(name: str, column: Array) -> list[Any]:
    """A column's cells. Text becomes numbers only if all of it is numbers that lose nothing, unlike `007`."""
    is_numeric = column.dtype.kind in "fiu"
    cells = _cells(column) if is_numeric else column.tolist()
    if is_numeric or all(_EXACT_NUMBER.fullmatch(cell) for cell in cells if cell):
        return [float(cell) if cell else None for cell in cells]
    return [_sheet_text(cell, name) if cell else None for cell in cells]


def _sheet_text(text: str, column: str) -> str:
    text = _ESCAPED_IN_SHEET.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _CELL_CHARACTERS:
        problem = (
            f"a sheet's cell holds {_CELL_CHARACTERS:,} characters, and one of {quoted(column)} has more"
        )
        raise InputError(f"{problem}; leave that column out, or write a .csv or a .parquet file")
    return text


BINARY_FORMATS = {".parquet": parquet_pieces, ".xlsx": xlsx_pieces}
"""What writes a file that is no text, by its suffix."""


def check_csv_name(out: Path | None, *, has_json: bool = False) -> None:
    """Refuse to write CSV under another format's suffix, since other programs go by a file's name."""
    if out is not None and out.suffix.lower() in _OTHER_FORMATS:
        other = ", or add --json" if has_json and out.suffix.lower() == ".json" else ""
        raise InputError(f"the result is CSV, not {out.suffix}; name a file such as {out.stem}.csv{other}")

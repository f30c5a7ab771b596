"""The file formats of tables, told apart by their content and not by their names."""

import re
from collections.abc import Collection
from pathlib import Path

from lockgrad_cli.data.decoding import find_encoding, opened_text
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.files import first_bytes
from lockgrad_cli.data.table.formats.delimited import Delimited
from lockgrad_cli.data.table.formats.json_lines import JsonLines
from lockgrad_cli.data.table.formats.parquet import Parquet
from lockgrad_cli.data.table.formats.reader import TableReader
from lockgrad_cli.errors import InputError

__all__ = ["TableReader", "open_table"]

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
OTHER_FORMATS = {
    b"SQLite format 3": "an SQLite database",
    b"ARROW1": "an Arrow (Feather) file",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}


def open_table(
    path: Path, given: Dialect, expected: Collection[str], trained: Dialect | None = None
) -> TableReader:
    """A reader for a table in any format.

    `given` holds the user's keys, and `trained` is how the training file was written, if there was one.
    The `expected` column names help to find the header.
    """
    trained = trained or Dialect()
    start = first_bytes(path, 16)
    if start.startswith(b"PAR1"):
        return Parquet(path)
    if start.startswith(WORKBOOK_STARTS):
        from lockgrad_cli.data.table.formats.workbook import Workbook

        return Workbook(path, given, expected, trained)
    for magic, kind in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path}: is {kind}; save the table as CSV or Parquet, plain or gzipped")
    notes: list[str] = []
    encoding = given.encoding or find_encoding(path, notes, trained.encoding)
    with opened_text(path, encoding) as file:
        text = file.read(4096)
    if re.match(r"\s*\[\s*[{\[]", text):
        raise InputError(f"{path}: is one JSON array; save it as JSON Lines, with an object on each line")
    is_json = re.match(r'\s*\{\s*["}]', text) or {".jsonl", ".ndjson"} & {*map(str.lower, path.suffixes)}
    reader = JsonLines(path, encoding) if is_json else Delimited(path, encoding, given, expected, trained)
    reader.notes += notes
    return reader

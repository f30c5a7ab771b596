"""JSON Lines: an object on each line, with nested objects as dotted columns.

The standard library reads the first chunk, and so learns the columns' types. pyarrow reads each later
chunk that keeps to them.
"""

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from lockgrad.core.wording import quoted
from lockgrad_cli.data.decoding import opened_text
from lockgrad_cli.data.table.formats.reader import MOST_COLUMNS, Block, Reader, loose


class JsonLines(Reader):
    def __init__(self, path: Path, encoding: str, expected: Collection[str]) -> None:
        super().__init__(path)
        self.encoding = encoding
        self.keys: dict[str, None] = {}
        for cells, _ in self._chunks():
            self.keys |= dict.fromkeys(cells)
            if self.keys and set(map(loose, expected)) <= set(map(loose, self.keys)):
                break
        if not self.keys:
            raise self.refusal("is empty")
        self.set_names(self.keys)

    def find_all_columns(self) -> None:
        for cells, _ in self._chunks():
            self.keys |= dict.fromkeys(cells)
        self.set_names(self.keys)

    def read_blocks(self, spelt: bool) -> Iterator[Block]:
        for cells, lines in self._chunks(spelt):
            for key in sorted(cells.keys() - self.keys.keys()):
                self.note(
                    f"Left out {quoted(key)}: the first rows lack it. List it in `data.features` to keep it."
                )
            absent = pa.nulls(len(lines), pa.string())
            yield Block([cells.get(key, absent) for key in self.keys], np.array(lines, np.int64))

    def _chunks(self, spelt: bool = False) -> Iterator[tuple[dict[str, pa.Array], list[int] | range]]:
        line = 1
        types: dict[str, pa.DataType] = {}
        with opened_text(self.path, self.encoding) as file:
            while text := self.read_chunk(file):
                count = text.count("\n")
                lines: list[int] | range = range(line, line + count)
                cells = _read_typed(text, count, types) if types and not spelt else None
                if cells is None:
                    cells, lines = self._read_any(text, line, spelt)
                    types = {key: values.type for key, values in cells.items()}
                yield cells, lines
                line += count

    def _read_any(self, text: str, first_line: int, spelt: bool) -> tuple[dict[str, pa.Array], list[int]]:
        numbered = [(line, row) for line, row in enumerate(text.split("\n"), first_line) if row.strip()]
        records = [self._record(row, line) for line, row in numbered]
        if spelt:
            records = [_spelt(record, row) for record, (_, row) in zip(records, numbered, strict=True)]
        keys = dict.fromkeys(key for record in records for key in record)
        if len(keys) > MOST_COLUMNS:
            raise self.refusal(f"has {len(keys):,} keys; a table has at most {MOST_COLUMNS:,} columns")
        return {key: _cells([record.get(key) for record in records]) for key in keys}, [
            line for line, _ in numbered
        ]

    def _record(self, text: str, line: int) -> dict[str, Any]:
        try:
            record = json.loads(text)
            if isinstance(record, dict):
                return dict(_flattened(record))
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep, or a number is too long")
            raise self.refusal(f"{quoted(text.strip())} is not valid JSON ({cause})", line) from error
        raise self.refusal(f"{quoted(text.strip())} is not a JSON object", line)


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def _spelt(record: dict[str, Any], text: str) -> dict[str, Any]:
    """The record, with its numbers and truth values as its line spells them."""
    spelt = dict(_flattened(json.loads(text, parse_int=str, parse_float=str, parse_constant=str)))
    return {
        key: json.dumps(value) if isinstance(value, bool) else value if isinstance(value, str) else spelt[key]
        for key, value in record.items()
    }


def _cells(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if types in ({bool}, {int}, {float}, {int, float}):
        with contextlib.suppress(OverflowError, pa.ArrowInvalid):  # whole numbers beyond 64 bits stay text
            return pa.array(values)
    return pa.array(
        [value if value is None or isinstance(value, str) else json.dumps(value) for value in values],
        pa.string(),
    )


def _read_typed(text: str, count: int, types: dict[str, pa.DataType]) -> dict[str, pa.Array] | None:
    # pyarrow takes a bare `null` for a row, and objects that share a line for as many rows.
    if not text.startswith("{") or text.count("\n{") != count - 1:
        return None
    content = text.encode()
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return {key: table[key].combine_chunks() for key in types} if len(table) == count else None

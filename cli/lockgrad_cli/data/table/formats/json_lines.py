"""JSON Lines: an object on each line, with nested objects as dotted columns.

The standard library reads the first chunk, and so learns the columns' types. pyarrow reads each later
chunk that keeps to them.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from lockgrad.messages import quoted
from lockgrad_cli.data.decoding import opened_text
from lockgrad_cli.data.table.formats.reader import MOST_COLUMNS, RowBlock, TableReader

STRING = r'"([^"\\]|\\.)*"'
PLAIN_VALUE = rf'({STRING}|[-+.\w]+|\[([^\]"]|{STRING})*\])'
# Beyond this length of all the keys, or this depth, a regular expression for them grows too large.
LONGEST_MATCHED, DEEPEST_MATCHED = 4000, 8


class JsonLines(TableReader):
    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path)
        self.encoding = encoding
        self.keys: dict[str, None] = {}
        for text, lines in self._chunks():
            if not _has_only(text, self.keys):
                self.keys |= dict.fromkeys(self._read_any(text, lines.start, spelt=False)[0])
        if not self.keys:
            raise self.refusal("is empty")
        self.set_names(self.keys)

    def read_blocks(self, spelt: bool) -> Iterator[RowBlock]:
        types: dict[str, pa.DataType] = {}
        for text, all_lines in self._chunks():
            lines = list(all_lines)
            cells = _read_typed(text, len(lines), types) if types and not spelt else None
            if cells is None:
                cells, lines = self._read_any(text, all_lines.start, spelt)
                types = {key: values.type for key, values in cells.items()}
            absent = pa.nulls(len(lines), pa.string())
            yield RowBlock([cells.get(key, absent) for key in self.keys], np.array(lines, np.int64))

    def _chunks(self) -> Iterator[tuple[str, range]]:
        """Some whole lines at a time, and their numbers."""
        lines = range(1, 1)
        with opened_text(self.path, self.encoding) as file:
            while text := self.read_chunk(file):
                lines = range(lines.stop, lines.stop + text.count("\n"))
                yield text, lines

    def _read_any(self, text: str, first_line: int, spelt: bool) -> tuple[dict[str, pa.Array], list[int]]:
        numbered = [(line, row) for line, row in enumerate(text.split("\n"), first_line) if row.strip()]
        records = [self._record(row, line) for line, row in numbered]
        if spelt:
            records = [_spelt(record, row) for record, (_, row) in zip(records, numbered, strict=True)]
        keys = dict.fromkeys(key for record in records for key in record)
        if len(keys) > MOST_COLUMNS:
            raise self.refusal(f"has {len(keys):,} keys; a table has at most {MOST_COLUMNS:,} columns")
        cells = {key: _cells([record.get(key) for record in records]) for key in keys}
        return cells, [line for line, _ in numbered]

    def _record(self, text: str, line: int) -> dict[str, Any]:
        try:
            record = json.loads(text)
            if "\\ud" in text or "\\uD" in text:
                json.dumps(record, ensure_ascii=False).encode()
            if isinstance(record, dict):
                return dict(_flattened(record))
        except UnicodeError as error:
            raise self.refusal(f"{quoted(text.strip())} has half of a surrogate pair", line) from error
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep, or a number is too long")
            raise self.refusal(f"{quoted(text.strip())} is not valid JSON ({cause})", line) from error
        raise self.refusal(f"{quoted(text.strip())} is not a JSON object", line)


def _has_only(text: str, keys: Collection[str]) -> bool:
    """Whether the lines surely have none but these keys, which is far quicker to tell than to parse them."""
    length = sum(map(len, keys))
    if not 0 < length <= LONGEST_MATCHED or max(key.count(".") for key in keys) > DEEPEST_MATCHED:
        return False
    return bool(pc.match_substring_regex(text, rf"^(\s*{_object_pattern(keys)})*\s*$").as_py())


def _object_pattern(keys: Collection[str]) -> str:
    """A regular expression for a JSON object that has some of these dotted keys."""

    def named(names: Collection[str]) -> str:
        spellings = {json.dumps(name, ensure_ascii=escaped) for name in names for escaped in (False, True)}
        return rf"({'|'.join(map(re.escape, sorted(spellings)))})\s*:\s*"

    nested: dict[str, list[str]] = {}
    for head, dot, rest in (key.partition(".") for key in keys):
        if dot:
            nested.setdefault(head, []).append(rest)
    members = [named(keys) + PLAIN_VALUE, *(named([head]) + _object_pattern(nested[head]) for head in nested)]
    return rf"\{{\s*(({'|'.join(members)})\s*,?\s*)*\}}"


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
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pa.array(texts, pa.string())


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

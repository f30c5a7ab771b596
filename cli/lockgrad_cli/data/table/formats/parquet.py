"""Parquet, with nested records as dotted columns."""

import contextlib
import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from lockgrad.messages import quoted
from lockgrad_cli.data.encoding import Array
from lockgrad_cli.data.files import CHUNK_BYTES, opened
from lockgrad_cli.data.table.cells import as_text
from lockgrad_cli.data.table.formats.reader import RowBlock, TableReader

BLOCK_CELLS = 1 << 19

_YEARS_OF_PYTHON = np.array(["0002", "9999"], "M8[s]")


class Parquet(TableReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as file:
            schema = _flattened(file.schema_arrow.empty_table()).schema
        self.places = [place for place, field in enumerate(schema) if _holds_plain_values(field.type)]
        for field in schema:
            if not _holds_plain_values(field.type):
                self.note(f"Left out {quoted(field.name)}: it holds values of the type {quoted(field.type)}.")
        self.set_names(schema.names[place] for place in self.places)

    def read_blocks(self, spelt: bool) -> Iterator[RowBlock]:
        with self._opened() as file:
            for batch in file.iter_batches(max(BLOCK_CELLS // len(self.names), 1024)):
                table = _flattened(pa.table(batch)).select(self.places)
                columns = [_converted(cells.combine_chunks(), spelt) for cells in table.columns]
                for cells in columns:
                    cells.validate(full=True)
                yield RowBlock(columns)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with opened(self.path) as file:
            # Parquet is read from its end first, which a gzip stream cannot do.
            source = pa.BufferReader(file.read()) if isinstance(file, gzip.GzipFile) else self.path
            try:
                with pyarrow.parquet.ParquetFile(
                    source, buffer_size=CHUNK_BYTES, pre_buffer=False
                ) as parquet:
                    yield parquet
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise self.refusal(f"the Parquet file is damaged or cut short ({quoted(error)})") from error


def _flattened(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _holds_plain_values(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _holds_plain_values(kind.value_type)
    tests = ("integer", "floating", "decimal", "boolean", "null", "timestamp", "date", "time", "duration")
    return any(
        getattr(pa.types, f"is_{name}")(kind) for name in (*tests, "string", "large_string", "string_view")
    )


def _converted(cells: pa.Array, spelt: bool) -> pa.Array:
    """The cells as `_plain` values, or with `spelt`, as text with all their digits."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if not spelt:
        return _plain(cells)
    is_amount = pa.types.is_floating(cells.type) or pa.types.is_duration(cells.type)
    return as_text(_plain(cells)) if is_amount else _text(cells)


def _plain(cells: pa.Array) -> pa.Array:
    """The cells as whole numbers, floats or text, so that they read as their twins in a CSV file do."""
    if pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type):
        return cells
    if pa.types.is_duration(cells.type):
        return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return cells.cast(pa.string()).cast(pa.float64())
    return _text(cells)


def _text(cells: pa.Array) -> pa.Array:
    """Arrow's spelling of the cells. Time zones come from Python, since Windows may have none for Arrow."""
    if not pa.types.is_timestamp(cells.type) or cells.type.tz is None:
        return cells.cast(pa.string())
    utc, zone = cells.cast(pa.timestamp(cells.type.unit)), cells.type.tz
    if zone == "UTC":
        return pc.binary_join_element_wise(utc.cast(pa.string()), "Z", "")
    seconds = utc.fill_null(0).to_numpy().astype("M8[s]").clip(*_YEARS_OF_PYTHON)
    days = seconds.astype("M8[D]")
    # One look-up serves a whole day, unless the clocks change in it.
    changes = _offsets(days, zone) != _offsets(days + 1, zone)
    offsets = pa.array(_offsets(np.where(changes, seconds, days), zone), pa.duration("s"))
    distinct = offsets.cast(pa.int64()).dictionary_encode()
    endings = [
        f"{'-' if each < 0 else '+'}{abs(each) // 3600:02}{abs(each) // 60 % 60:02}"
        for each in distinct.dictionary.to_pylist()
    ]
    local = pc.add(utc, offsets).cast(pa.string())
    return pc.binary_join_element_wise(local, pa.array(endings, pa.string()).take(distinct.indices), "")


def _offsets(times: Array, zone: str) -> Array:
    """The seconds by which a zone is ahead of UTC at each time."""
    distinct, places = np.unique(times.astype("M8[s]").view(np.int64), return_inverse=True)
    moments = pa.array(distinct, pa.timestamp("s", zone)).to_pylist()
    return np.array([moment.utcoffset().total_seconds() for moment in moments], np.int64)[places]

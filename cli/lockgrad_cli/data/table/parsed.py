"""A table's parsed columns, which wait in a temporary file so that memory holds only one at a time."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lockgrad.core.wording import quoted
from lockgrad_cli.data.labels import canonical
from lockgrad_cli.data.table.cells import CellError, as_text
from lockgrad_cli.data.table.columns import Labels
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.formats import Block, Reader
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.errors import InputError

SPILL_BYTES = 1 << 24
LABELS = pa.schema({"label": pa.string()})


@dataclass(frozen=True)
class LabelParser:
    """Keeps a column's text."""

    blanks: Collection[str]

    def parse(self, cells: pa.Array) -> pa.Array:
        return as_text(cells)


Parser = NumberParser | DateParser | LabelParser


class Parsed:
    """The columns of a table, each read back whole."""

    def __init__(self, table: Reader, parsers: Mapping[str, Parser], spill: IO[bytes]) -> None:
        self.table = table
        self.parsers = parsers
        self.count = 0
        self._spill = spill
        self._pieces: dict[str, list[tuple[int, int]]] = {name: [] for name in parsers}
        self._kept: NDArray[np.bool_] | slice = slice(None)
        places = {name: table.place(name) for name in parsers}
        for block in table.blocks():
            for name, place in places.items():
                self._write(name, self._parse(name, block, place))
            self.count += len(block)
        if not self.count:
            raise table.refusal("has column names, but no rows")

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """From now on, leave the other rows out of every column."""
        if not rows.all():
            self._kept, self.count = rows, int(rows.sum())

    def numbers(self, name: str) -> NDArray[np.float64]:
        values = np.empty(sum(size for _, size in self._pieces[name]) // 8)
        filled = 0
        for piece in self._read(name):
            values[filled : filled + len(piece) // 8] = np.frombuffer(piece)
            filled += len(piece) // 8
        return values[self._kept]

    def labels(self, name: str) -> Labels:
        pieces = [
            pa.ipc.read_record_batch(pa.py_buffer(piece), LABELS)["label"] for piece in self._read(name)
        ]
        encoded = pa.chunked_array(pieces).dictionary_encode().combine_chunks()
        spellings = encoded.dictionary.to_pylist()
        blanks = set(map(canonical, self.parsers[name].blanks))
        names = ["" if label in blanks else label for label in map(canonical, spellings)]
        return Labels(encoded.indices.to_numpy()[self._kept], names, spellings)

    def _parse(self, name: str, block: Block, place: int) -> pa.Array:
        try:
            return self.parsers[name].parse(block.columns[place])
        except CellError as error:
            line = "" if block.lines is None else f" (line {block.lines[error.index]})"
            where = f"{self.table.path}, row {self.count + error.index + 1}{line}, column {quoted(name)}"
            raise InputError(
                f"{where}: {quoted(block.columns[place][error.index].as_py())} {error.problem}"
            ) from error

    def _write(self, name: str, values: pa.Array) -> None:
        is_text = pa.types.is_string(values.type)
        piece = pa.record_batch([values], LABELS).serialize() if is_text else values.to_numpy()
        try:
            self._pieces[name].append((self._spill.tell(), self._spill.write(memoryview(piece))))
            self._spill.flush()
        except OSError as error:
            problem = (
                f"needs room for a temporary file ({error.strerror}); set TMPDIR to a folder that has some"
            )
            raise self.table.refusal(problem) from error

    def _read(self, name: str) -> Iterator[bytes]:
        for start, size in self._pieces[name]:
            self._spill.seek(start)
            yield self._spill.read(size)


@contextlib.contextmanager
def parse(table: Reader, parsers: Mapping[str, Parser]) -> Iterator[Parsed]:
    with tempfile.SpooledTemporaryFile(SPILL_BYTES) as spill:
        yield Parsed(table, parsers, spill)

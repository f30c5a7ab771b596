"""A temporary file in which a table's columns wait, so that memory holds only one at a time."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import TypeVar

import numpy as np
import pyarrow as pa

from lockgrad_cli.data.encoding import Floats
from lockgrad_cli.data.table.formats import TableReader

# The blocks of a wide table have few rows, and are joined up to this size to spread the cost of each call.
JOINED_BYTES = 1 << 18
# With fewer rows, NumPy's calls are too short for threads to overlap.
FEWEST_ROWS_FOR_THREADS = 100_000

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class StoredArray:
    """Where an array lies in the file."""

    start: int
    sizes: tuple[int | None, ...]
    """The length of each of its buffers, which follow one another; None for one that it lacks."""
    type: pa.DataType
    rows: int
    offset: int

    @property
    def size(self) -> int:
        return sum(filter(None, self.sizes))


class ArrayStore:
    """Stores arrays in a file, and reads them back."""

    def __init__(self, file: "SpooledTemporaryFile[bytes]", table: TableReader) -> None:
        self._file, self._table = file, table
        self._position = threading.Lock()

    def write(self, array: pa.Array) -> StoredArray:
        """Store an array of text, numbers or booleans."""
        buffers = array.buffers()
        try:
            with self._position:
                start = self._file.seek(0, io.SEEK_END)
                for buffer in filter(None, buffers):
                    self._file.write(memoryview(buffer))
                self._file.flush()
        except OSError as error:
            raise self._table.refusal(
                f"needs room for a temporary file ({error.strerror}); set TMPDIR to a folder that has some"
            ) from error
        sizes = tuple(None if buffer is None else buffer.size for buffer in buffers)
        return StoredArray(start, sizes, array.type, len(array), array.offset)

    def read(self, piece: StoredArray) -> pa.Array:
        with self._position:
            self._file.seek(piece.start)
            buffers = [None if size is None else pa.py_buffer(self._file.read(size)) for size in piece.sizes]
        return pa.Array.from_buffers(piece.type, piece.rows, buffers, offset=piece.offset)

    def arrays(self, pieces: Iterable[StoredArray]) -> Iterator[pa.Array]:
        """The pieces in order, with small ones of one type joined."""
        waiting: list[pa.Array] = []
        size = 0
        for piece in pieces:
            if waiting and (size + piece.size > JOINED_BYTES or piece.type != waiting[0].type):
                yield _joined(waiting)
                waiting, size = [], 0
            waiting.append(self.read(piece))
            size += piece.size
        if waiting:
            yield _joined(waiting)

    def floats(self, pieces: list[StoredArray], first: int = 0, stop: int | None = None) -> Floats:
        """The rows from `first` up to `stop` of a column of float64 that has no nulls."""
        stop = sum(piece.rows for piece in pieces) if stop is None else stop
        values, row = np.empty(stop - first), 0
        for piece in pieces:
            if row < stop and first < row + piece.rows:
                low, high = max(first, row), min(stop, row + piece.rows)
                with self._position:
                    self._file.seek(piece.start + (low - row) * values.itemsize)
                    self._file.readinto(values[low - first : high - first].data)
            row += piece.rows
        return values


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], rows: int) -> Iterator[Result]:
    """`map` over the columns or slices of a table. Each thread holds one in memory, so there are only two."""
    with ThreadPoolExecutor(2) as pool:
        yield from (pool.map if rows >= FEWEST_ROWS_FOR_THREADS else map)(function, items)


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, each of which a thread makes while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _joined(arrays: list[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)

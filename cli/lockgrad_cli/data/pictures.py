"""`Pictures`: a field of pictures in 0..1 that is held as bytes, or is left in its files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lockgrad_cli.data.encoding import Array

WHITE = 255

_BLOCK_VALUES = 1 << 20


class Levels(Protocol):
    """Pixels from 0 to `WHITE`, as [pictures, channels, height, width]: an array, or `PictureFiles`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: Any, /) -> Any: ...
    def take(self, rows: Array, /, axis: int) -> "Levels": ...


@dataclass(frozen=True, eq=False)
class Pictures:
    """Stands in for an array of floats. Indexing it by rows gives those rows' floats."""

    levels: Levels
    dtype: np.dtype[Any]
    hashes: NDArray[np.uint64] | None = None
    """What `hash_rows` gives for the field `x`, if that is known. Asking again would decode each file."""

    def as_field(self) -> Array:
        return cast(Array, self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.levels.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        return cast(Array, np.divide(self.levels[rows], WHITE, dtype=self.dtype))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def take(self, rows: Array, axis: int) -> "Pictures":
        """Some of the pictures, held as these are."""
        return Pictures(self.levels.take(rows, axis=axis), self.dtype)

    def identity(self) -> Iterator[Array]:
        """Arrays whose bytes differ if the pictures do."""
        if self.hashes is not None:
            yield self.hashes
        else:
            yield from (self[block] for block in blocks_of(self.shape))


def blocks_of(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of rows that are small enough to hold as floats, and long enough to decode on many threads."""
    count = max(_BLOCK_VALUES // math.prod(shape[1:]), 32)
    return (slice(start, start + count) for start in range(0, shape[0], count))

"""Element types, how they combine, and `Spec`: all that is known of a tensor but its numbers."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lockgrad.errors import ShapeError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
UINT32 = np.dtype(np.uint32)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

# Of two types, the later one here is the type of their sum; but int32 and uint32 meet in int64.
SUPPORTED: tuple[DType, ...] = (BOOL, UINT8, INT32, UINT32, INT64, FLOAT32, FLOAT64)


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def supported(dtype: DTypeLike) -> DType:
    """The engine's type for `dtype`: itself, or the next wider one."""
    given = np.dtype(dtype).newbyteorder("=")
    if given in SUPPORTED:
        return SUPPORTED[SUPPORTED.index(given)]
    if given.kind in "iu":
        return INT64
    if given == np.float16:
        return FLOAT32
    raise ShapeError(f"a tensor holds numbers or booleans, not {given}")


def of_number(number: float, default_float: DType) -> DType:
    """The type of a Python number."""
    if isinstance(number, bool):
        return BOOL
    return INT64 if isinstance(number, int) else default_float


def fits(number: float, dtype: DType) -> bool:
    """Whether a Python number lies in the type's range. Floats and booleans take any."""
    if dtype.kind not in "iu":
        return True
    least, most = bounds(dtype)
    return least <= number <= most


@functools.cache
def bounds(dtype: DType) -> tuple[int, int]:
    """The least and the largest value of an integer type."""
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def common(*tiers: list[DType]) -> DType:
    """The type in which operands meet, as in PyTorch.

    A later tier, such as the Python numbers, counts only if it is of a higher kind: boolean, integer, float.
    """

    def widest(tier: list[DType]) -> DType:
        last = max(tier, key=SUPPORTED.index)
        return INT64 if last == UINT32 and INT32 in tier else last

    candidates = [widest(tier) for tier in tiers if tier]
    return max(candidates, key=lambda dtype: (dtype.kind != "b") + (dtype.kind == "f"))

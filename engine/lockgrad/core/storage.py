"""The memory behind tensors: aligned arrays, values computed when first read, and a device's arrays."""

import itertools
import mmap
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lockgrad.ir.dtypes import UINT8, Array, Spec
from lockgrad.ir.ops.op import Op
from lockgrad.resources import available_threads

CACHE_LINE = 64
_PAGE = 4096
_LARGE = 128 << 10  # bytes
_PLACES = itertools.count(step=5 * CACHE_LINE)
_CHUNK = 1 << 16
_FEWEST_FOR_THREADS = 1 << 21
_MOST_THREADS = 4  # More would wait for the interpreter's lock.


def allocate(spec: Spec, alignment: int = CACHE_LINE) -> Array:
    """An uninitialized array that starts on a cache line, so that no vector load straddles two.

    Large ones start on different lines of a page. Left to the system, a weight and its optimizer's state
    would all start on the same one, and compete for the same sets of the caches.
    """
    is_staggered = spec.nbytes >= _LARGE and alignment == CACHE_LINE
    period, place = (_PAGE, next(_PLACES)) if is_staggered else (alignment, 0)
    raw = np.empty(spec.nbytes + period, np.uint8)
    start = (place - raw.ctypes.data) % period
    return raw[start : start + spec.nbytes].view(spec.dtype).reshape(spec.shape)


def aligned_copy(array: Array) -> Array:
    copy = allocate(Spec(array.shape, array.dtype))
    copy[...] = array
    return copy


def is_mapped(value: object) -> bool:
    """Whether this is an array whose memory is a file's, which the system pages in and out."""
    while isinstance(value, np.ndarray):
        value = value.base
    return isinstance(value, mmap.mmap)


def is_read_only_file(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable and is_mapped(value)


class Arena:
    """Scratch memory for the programs of one function, which take turns in it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Native code runs without the interpreter's lock, so a program holds this one while it runs."""
        self._allocate(0)

    def reserve(self, size: int) -> None:
        """Make room for a program. The memory may move, and nothing in it lasts from one run to the next."""
        with self.lock:
            if size > self.memory.size:
                self._allocate(size)

    def _allocate(self, size: int) -> None:
        self.memory = allocate(Spec((size,), UINT8), alignment=_PAGE)
        self.address: int = self.memory.ctypes.data


@dataclass(frozen=True)
class Deferred:
    """A value that takes no memory yet, so that a model can be measured before it is allocated."""

    spec: Spec
    elements: Callable[[int, int], Array | float]
    """The elements from one flat index up to another. They must not depend on how they are asked for."""

    @classmethod
    def filled(cls, spec: Spec, value: float) -> "Deferred":
        return cls(spec, lambda start, stop: value)

    def materialize(self) -> Array:
        array = allocate(self.spec)
        flat = array.reshape(-1)

        def fill(start: int) -> None:
            stop = min(start + _CHUNK, flat.size)
            flat[start:stop] = self.elements(start, stop)

        starts = range(0, flat.size, _CHUNK)
        if flat.size < _FEWEST_FOR_THREADS:
            list(map(fill, starts))
        else:
            from concurrent.futures import ThreadPoolExecutor  # Small models do not wait for its import.

            with ThreadPoolExecutor(min(available_threads(), _MOST_THREADS)) as pool:
                list(pool.map(fill, starts))
        return array


class DeviceValue(ABC):
    """A value in a device's memory."""

    spec: Spec

    @abstractmethod
    def fetch(self) -> Array: ...

    @abstractmethod
    def copy(self) -> "DeviceValue": ...


class EagerDevice(ABC):
    """Runs eager ops in place of NumPy."""

    @abstractmethod
    def holds(self, value: object) -> bool: ...

    @abstractmethod
    def place(self, array: Array) -> DeviceValue: ...

    @abstractmethod
    def compute(self, op: Op, *inputs: DeviceValue) -> DeviceValue: ...

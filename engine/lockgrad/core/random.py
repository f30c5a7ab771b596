"""Counter-based random numbers.

A number is a hash of the seed, the step, the place in the model that draws it and the element's
index. So every mode and every device draws the same ones, and a checkpoint needs no generator state.
"""

import functools
import math
import operator
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.core.context import changed, context, untraceable
from lockgrad.core.loop import BodyTrace
from lockgrad.core.tensor import Tensor, arange, as_tensor, constant
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import INT64, UINT32, Array, fits, supported
from lockgrad.ir.ops.elementwise import SCRAMBLE, SHIFT_RIGHT

_WORD = 32
_KEY_ORIGINS = (0x243F6A88, 0x85A308D3)  # the first bits of pi's fraction: any two words would do
_UNIFORM_BITS = 24  # all that a float32 holds, so that both float types draw the same numbers
_WEIGHTS, _SHUFFLES = -1, -2  # "steps" that no training step has

Key = tuple[Tensor, Tensor]


def _draw_counts() -> dict[int, Tensor]:
    home = context.trace

    def zero() -> Tensor:
        """A count that lies outside the loops that the stream does, so that they carry it."""
        trace = context.trace
        while trace is not home and isinstance(trace, BodyTrace):
            trace = trace.outer
        with changed(context, trace=trace, python_state=None):
            return constant(0, INT64)

    return defaultdict(zero)


@dataclass
class RandomStream:
    """The state from which one step draws its random numbers."""

    seed: Tensor | int
    step: Tensor | int
    first_row: Tensor | int = 0
    """Where the rows at hand start in the step's whole batch, if they are only a part of it."""
    draws: dict[int, Tensor] = field(default_factory=_draw_counts)
    """How often each site has drawn. Tensors, since a branch may decide that while the step runs."""

    def next_key(self, site: int) -> Key:
        count = self.draws[site]
        key = _key(self.seed, self.step, site, count)
        count.assign(count + 1)
        return key


class _Seeding:
    def __init__(self) -> None:
        self.seed = self.sites = 0
        self._seed = _lasting_count()
        self.unkeyed = RandomStream(self._seed, 0, draws=defaultdict(_lasting_count))
        """The stream outside `keyed`. Its seed and counts are tensors, which compiled functions share."""

    def restart(self, seed: int) -> None:
        self.seed, self.sites = seed, 0
        self._seed.assign(_wrapped(seed))
        for count in self.unkeyed.draws.values():
            count.assign(0)


def _lasting_count() -> Tensor:
    with changed(context, python_state=None):  # The traced code did not make it, and it outlives the trace.
        return Tensor(0, INT64)


class _ThisThread(threading.local):
    stream: RandomStream | None = None


_seeding, _this_thread = _Seeding(), _ThisThread()


def seed(number: int) -> None:
    """Fix the random draws from here on, and the initial weights of the models that are built."""
    if context.trace is not None:
        raise untraceable("`lockgrad.seed` must be called outside the compiled step, between its calls")
    _seeding.restart(number)


def new_site() -> int:
    """A number for a layer that draws: its draws then do not depend on which other layers ran."""
    if context.python_state is not None:
        context.python_state.note_unrepeatable("builds a layer, anew at each call; build it once, outside")
    _seeding.sites += 1
    return _seeding.sites


def keyed(seed: Tensor | int, step: Tensor | int) -> AbstractContextManager[None]:
    """Make the draws in a `with` block those of this seed and step."""
    return drawing_from(RandomStream(seed, step))


def drawing_from(stream: RandomStream) -> AbstractContextManager[None]:
    return changed(_this_thread, stream=stream)


def random_bits(shape: Sequence[int], site: int = 0) -> Tensor:
    """Uniform 32-bit words."""
    stream = _this_thread.stream or _seeding.unkeyed
    indices = arange(math.prod(shape)).reshape(shape)
    if isinstance(stream.first_row, Tensor) or stream.first_row:
        indices = indices + stream.first_row * math.prod(shape[1:])
    return _hash(indices, stream.next_key(site))


def rand(shape: Sequence[int], dtype: DTypeLike | None = None, site: int = 0) -> Tensor:
    """Uniform in [0, 1)."""
    return _uniform(random_bits(shape, site), context.default_float if dtype is None else dtype)


def randn(shape: Sequence[int], dtype: DTypeLike | None = None, site: int = 0) -> Tensor:
    """Standard normal."""
    return _normal(rand(shape, dtype, site), rand(shape, dtype, site))


def randint(
    low: int,
    high: int | Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = INT64,
    site: int = 0,
) -> Tensor:
    """Uniform integers from `low` up to `high`, which is left out. `randint(high, shape)` starts at 0."""
    if shape is None and isinstance(high, Sequence):
        high, shape = None, high
    if not isinstance(shape, Sequence) or isinstance(high, Sequence):
        raise ArgumentError("shape", "must be a tuple, as in `randint(0, 10, (3,))` or `randint(10, (3,))`")
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if low >= high or not (fits(low, supported(dtype)) and fits(high - 1, supported(dtype))):
        raise ArgumentError("high", f"{low} up to {high} is no range of {supported(dtype)}")
    # 63 bits, since the remainder of one word would favour the low numbers of a wide range.
    first, second = (random_bits(shape, site).astype(INT64) for _ in range(2))
    bits: Tensor = (first & 2**31 - 1) * (1 << _WORD) + second
    return (bits % (high - low) + low).astype(dtype)


@dataclass(frozen=True)
class WeightDraws:
    """The random numbers of one parameter, any range of which can be drawn alone.

    They are made as `rand` and `randn` make theirs, but in NumPy's own arrays, which is over twice as fast.
    """

    seed: int = field(default_factory=lambda: _seeding.seed)
    site: int = field(default_factory=new_site)

    def uniform(self, start: int, stop: int, draw: int = 0) -> Array:
        pages = range(start >> _WORD, (stop - 1 >> _WORD) + 1)  # an index has only 32 bits
        parts = [self._bits(page, start - (page << _WORD), stop - (page << _WORD), draw) for page in pages]
        bits = np.concatenate(parts) if parts[1:] else parts[0]
        bits >>= _WORD - _UNIFORM_BITS
        values: Array = bits.view(np.int32).astype(np.float32)  # Signed words convert faster.
        values *= 2.0**-_UNIFORM_BITS
        return values

    def normal(self, start: int, stop: int) -> Array:
        radius, angle = 1 - self.uniform(start, stop), math.tau * self.uniform(start, stop, 1)
        np.sqrt(-2 * np.log(radius, out=radius), out=radius)
        radius *= np.cos(angle, out=angle)
        return radius

    def _bits(self, page: int, start: int, stop: int, draw: int) -> Array:
        bits = np.arange(max(start, 0), min(stop, 1 << _WORD), dtype=UINT32)
        for key in _fixed_key(self.seed, _WEIGHTS, self.site, 2 * page + draw):
            bits = SCRAMBLE.evaluate(np, bits, key.array)
        return bits


def permutation(count: int, seed: int, epoch: int) -> Array:
    """A shuffle of `range(count)` that depends on nothing else, not even on NumPy's version."""
    shuffle: Array = permutations(count, seed, np.array([epoch]))[0]
    return shuffle


def permutations(count: int, seed: int, epochs: Array) -> Array:
    """The `permutation` of each of these epochs, a row each."""
    places = np.arange(count, dtype=np.uint64)
    bits = _hash(Tensor(places.astype(UINT32)), _key(seed, _SHUFFLES, 0, Tensor(epochs[:, None]))).array
    # Sorting the hashes with their places in the low bits is several times faster than argsort.
    return (np.sort(bits.astype(np.uint64) << _WORD | places) & (1 << _WORD) - 1).astype(INT64)


def _key(seed: Tensor | int, *parts: Tensor | int) -> Key:
    whole_seed = as_tensor(_wrapped(seed)).astype(INT64)
    high = whole_seed.apply(SHIFT_RIGHT, constant(_WORD, INT64))
    words = [as_tensor(part).astype(UINT32) for part in (whole_seed, high, *parts)]
    first, second = (
        functools.reduce(lambda key, word: key.apply(SCRAMBLE, word), words, constant(origin, UINT32))
        for origin in _KEY_ORIGINS
    )
    return first, second


_fixed_key = functools.lru_cache(maxsize=8)(_key)


def _wrapped(seed: Tensor | int) -> Tensor | int:
    return seed if isinstance(seed, Tensor) else (int(seed) + 2**63) % 2**64 - 2**63


def _hash(indices: Tensor, key: Key) -> Tensor:
    return indices.astype(UINT32).apply(SCRAMBLE, key[0]).apply(SCRAMBLE, key[1])


def _uniform(bits: Tensor, dtype: DTypeLike) -> Tensor:
    return (
        bits.apply(SHIFT_RIGHT, constant(_WORD - _UNIFORM_BITS, UINT32)).astype(dtype) * 2.0**-_UNIFORM_BITS
    )


def _normal(first: Tensor, second: Tensor) -> Tensor:
    """The Box-Muller transform of two uniform draws."""
    return (-2 * (1 - first).log()).sqrt() * (math.tau * second).cos()

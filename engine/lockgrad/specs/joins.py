"""Layers that combine their input with a field or an earlier layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from lockgrad.core.functions import concat
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.specs.network import Forward, Layer, Site, as_floats


@dataclass(frozen=True, kw_only=True)
class Join(Layer, abstract=True):
    """A function of two tensors. One value per row, of shape [N], meets the other side row by row."""

    with_: str
    """The field or earlier layer to combine the input with."""

    min_rank: ClassVar[int] = 0
    """It is 2 for a join along the last axis, so that this is never the batch axis."""

    def connect(self, site: Site) -> Forward:
        wire = site.find(self.with_, "with")
        name, other = wire.name, wire.tensor
        rank = max(site.input.ndim, other.ndim, self.min_rank)
        widen_input, widen_other = _widener(site.input, other, rank), _widener(other, site.input, rank)
        first, second = widen_input(site.input), widen_other(other)
        if not (first.ndim == second.ndim and self.fits(first.shape, second.shape)):
            raise ArgumentError(
                "with",
                f"`{self.with_}` has shape {list(other.shape)}, "
                f"which `{self.type_name}` cannot combine with the input's {list(site.input.shape)}",
            )
        return lambda x, values: self.join(widen_input(as_floats(x)), widen_other(as_floats(values[name])))

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Add(Join):
    """The sum of two tensors; axes of size 1 are repeated."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


@dataclass(frozen=True, kw_only=True)
class Multiply(Join):
    """The product of two tensors, value by value; axes of size 1 are repeated."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return first * second


@dataclass(frozen=True, kw_only=True)
class Dot(Join):
    """Multiplies two tensors and sums over the last axis, which is dropped."""

    min_rank = 2

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[-1] == second[-1] and super().fits(first, second)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Concat(Join):
    """Puts the other tensor after the input, along the last axis."""

    min_rank = 2

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[:-1] == second[:-1]

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return concat([first, second], axis=-1)


def _widener(x: Tensor, other: Tensor, rank: int) -> Callable[[Tensor], Tensor]:
    """The function that brings a tensor shaped like `x` to `rank` axes, to be combined with `other`."""
    ones = (1,) * (rank - x.ndim)
    if x.shape[:1] != other.shape[:1]:
        # It has no batch axis, as a field of prebatched data may not, so all the rows share it.
        return lambda shared: shared.reshape((*ones, *shared.shape))
    if x.ndim == 1:
        # NumPy's leading axes would turn [N] and [N, 1] into [N, N].
        return lambda per_row: per_row.reshape((*per_row.shape, *ones))
    return lambda unchanged: unchanged

"""Layers that combine their input with a field or an earlier layer."""

from collections.abc import Callable
from dataclasses import dataclass

from lockgrad.core.functions import concat
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.specs.network import Apply, Layer, Site, as_floats


@dataclass(frozen=True, kw_only=True)
class Join(Layer, abstract=True):
    """A function of two tensors. One value per row, of shape [N], meets the other side row by row."""

    with_: str
    """The field or earlier layer to combine the input with."""

    def connect(self, site: Site) -> Apply:
        name, other = site.find(self.with_, "with")
        rank = self.rank(site.input, other)
        widen_input, widen_other = _widener(site.input, other, rank), _widener(other, site.input, rank)
        first, second = widen_input(site.input), widen_other(other)
        if not (first.ndim == second.ndim and self.fits(first.shape, second.shape)):
            raise ArgumentError(
                "with",
                f"`{self.with_}` has shape {list(other.shape)}, "
                f"which `{self.type_name}` cannot combine with the input's {list(site.input.shape)}",
            )
        return lambda x, values: self.join(widen_input(as_floats(x)), widen_other(as_floats(values[name])))

    def rank(self, first: Tensor, second: Tensor) -> int:
        """How many axes both sides get."""
        return max(first.ndim, second.ndim)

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
class FeatureJoin(Join, abstract=True):
    """A join along the last axis, which must never be the batch axis."""

    def rank(self, first: Tensor, second: Tensor) -> int:
        return max(first.ndim, second.ndim, 2)


@dataclass(frozen=True, kw_only=True)
class Dot(FeatureJoin):
    """Multiplies two tensors and sums over the last axis, which is dropped."""

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[-1] == second[-1] and super().fits(first, second)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Concat(FeatureJoin):
    """Puts the other tensor after the input, along the last axis."""

    def fits(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[:-1] == second[:-1]

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return concat([first, second], axis=-1)


def _widener(x: Tensor, other: Tensor, rank: int) -> Callable[[Tensor], Tensor]:
    """What gives a tensor like `x` the axes that it lacks."""
    ones = (1,) * (rank - x.ndim)
    if x.shape[:1] != other.shape[:1]:
        # It has no batch axis, as a field of prebatched data may not, so all the rows share it.
        return lambda shared: shared.reshape((*ones, *shared.shape))
    if x.ndim == 1:
        # NumPy's leading axes would turn [N] and [N, 1] into [N, N].
        return lambda per_row: per_row.reshape((*per_row.shape, *ones))
    return lambda unchanged: unchanged

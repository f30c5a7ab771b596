"""The family of layers, and what a layer may ask about its place in a network."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lockgrad.core.component import Component, Count
from lockgrad.core.context import context
from lockgrad.core.errors import ArgumentError, ShapeError
from lockgrad.core.tensor import Tensor
from lockgrad.network.errors import LayerError
from lockgrad.nn import Module

Values = dict[str, Tensor]
"""The fields and the outputs of the layers so far, by name."""

Apply = Callable[[Tensor, Values], Tensor]
"""A built layer: from its input and the values so far to its output."""

Shard = tuple[tuple[Count, ...], ...]


class Site(Protocol):
    """A layer's place in a network that is being built. Its tensors have shapes but no values."""

    @property
    def input(self) -> Tensor:
        """What the layer reads."""

    @property
    def vocab(self) -> int | None:
        """How many ids the input can hold, if the data says."""

    @property
    def target_width(self) -> int | None:
        """How many outputs the target needs, if there is one."""

    def find(self, name: str, *key: str | int) -> tuple[str, Tensor]:
        """Look up a field or an earlier layer that `key` names: its name in `Values`, and its tensor."""

    def error(self, problem: str, *key: str | int) -> LayerError:
        """The error to raise for a key that lies deeper than the layer's own."""

    def own(self, module: Module) -> None:
        """Make `module`'s parameters the layer's."""

    def nest(
        self, layers: Sequence["Layer"], *key: str | int, times: int | None = None, branch: bool = False
    ) -> tuple[Apply, Tensor]:
        """Build the layers under `key` on the same input: what runs them, and their output.

        With `times`, that many numbered copies follow each other. Names made in a `branch` stay in it.
        """


@dataclass(frozen=True, kw_only=True)
class Layer(Component):
    """One step of a network."""

    name: str | None = None
    """Names its parameters and lets later layers read its output. Default: its type and number."""
    input: str | None = None
    """The field or earlier layer that it reads. Default: the layer before it, or else the field `x`."""

    def check(self) -> None:
        if self.name is not None and not re.fullmatch(r"[\w.-]+", self.name):
            raise ArgumentError("name", f"may hold letters, digits, `_`, `-` and `.`, not {self.name!r}")

    def connect(self, site: Site) -> Apply:
        """Build the layer for its place. Raise `ArgumentError` or `ShapeError` if it does not fit."""
        raise NotImplementedError

    def size(self) -> int:
        """How many layers this one stands for, itself included."""
        return 1


@dataclass(frozen=True, kw_only=True)
class ModuleLayer(Layer, abstract=True):
    """A layer that passes its input, as floats, through one module."""

    def build(self, site: Site) -> Module:
        raise NotImplementedError

    def connect(self, site: Site) -> Apply:
        module = self.build(site)
        site.own(module)
        return lambda x, values: module(as_floats(x))


def as_floats(x: Tensor) -> Tensor:
    """Let whole numbers and flags take part in arithmetic."""
    return x if x.dtype.kind == "f" else x.astype(context.default_float)


def require_axes(x: Tensor, layout: str, *, at_least: int, at_most: int | None = None) -> None:
    """Refuse an input whose number of axes does not match `layout`, such as "[rows, features]"."""
    if not at_least <= x.ndim <= (at_most or x.ndim):
        raise ShapeError(
            f"needs an input of shape {layout}, not {list(x.shape)}; a `reshape` layer can change that"
        )


def check_shard(shard: Shard | None, **ranks: int | None) -> None:
    """Check that `shard` has a list of cuts for each operand named in `ranks`, of that length if given."""
    if shard is None:
        return
    if len(shard) != len(ranks):
        raise ArgumentError("shard", f"needs a list of cuts for the {' and one for the '.join(ranks)}")
    for cuts, (operand, rank) in zip(shard, ranks.items(), strict=True):
        if not cuts or min(cuts) < 1 or rank not in (None, len(cuts)):
            raise ArgumentError(
                "shard", f"needs a count of at least 1 for each axis of the {operand}, not {list(cuts)}"
            )

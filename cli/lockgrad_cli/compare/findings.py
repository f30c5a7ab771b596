"""What a comparison finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.train.observer import Chunk

Kind = Literal["start", "step", "grouping"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A tensor that differs by more than rounding, with the element that shows it best."""

    kind: Kind
    """Before any step ran; in a step; or within one side, between a call of many steps and single calls."""
    step: int
    tensor: str
    layer: str | None
    shapes: tuple[tuple[int, ...] | None, ...]
    """On each side; `None` on one that has no such tensor."""
    elements: int = 0
    """How many of them differ. None are counted if the shapes do."""
    index: tuple[int, ...] = ()
    values: tuple[float, ...] = ()
    """Of that element on each side. Under `grouping`, after the one call and after the single calls."""
    expected: float | None = None
    """What the float64 step gives."""
    allowed: float | None = None
    """The distance from `expected` that rounding explains."""
    wrong: tuple[int, ...] = ()
    """The sides that are at fault, by number. None is, if their configs ask for different things."""
    seen_in: str | None = None
    """If `tensor` lies inside the step: the first loss or tensor of the state that it spoils."""

    @classmethod
    def at(
        cls,
        kind: Kind,
        step: int,
        name: str,
        layer: str | None,
        arrays: Sequence[Array],
        place: int,
        count: int,
    ) -> "Difference":
        """With the element at a flat index of two arrays of one shape."""
        return cls(
            kind=kind,
            step=step,
            tensor=shown_name(name),
            layer=layer,
            shapes=tuple(array.shape for array in arrays),
            elements=count,
            index=tuple(map(int, np.unravel_index(place, arrays[0].shape))),
            values=tuple(float(array.flat[place]) for array in arrays),
        )


@dataclass(frozen=True)
class TensorGap:
    """How far apart the sides came in one tensor, at the step where that was furthest."""

    tensor: str
    step: int
    largest: float
    relative: float
    """To the tensor's largest element."""
    differs: bool
    """Whether that is more than rounding explains."""


@dataclass(frozen=True)
class FreeRun:
    """A side's own run from its start, as `trainer run` makes it."""

    chunk: Chunk
    seconds: float

    @property
    def steps_per_second(self) -> float:
        return len(self.chunk) / self.seconds


@dataclass(frozen=True, kw_only=True)
class Comparison:
    name: str
    sides: tuple[str, ...]
    """As the user wrote them."""
    steps: int
    """How many were checked."""
    total_steps: int
    difference: Difference | None
    gaps: list[TensorGap]
    """Those that differ first, and then the widest."""
    runs: tuple[FreeRun, ...]
    diverged: bool
    """Whether the check ended early because the loss was no longer finite on either side."""

    @property
    def agree(self) -> bool:
        return self.difference is None

    @property
    def same_bits(self) -> bool:
        return not any(gap.largest for gap in self.gaps)


def shown_name(name: str) -> str:
    """A parameter goes by its name in the weights' file."""
    return name.removeprefix("model/")

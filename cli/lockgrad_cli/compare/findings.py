"""What a comparison finds."""

from dataclasses import dataclass
from typing import Literal

from lockgrad_cli.train.observer import Chunk

Kind = Literal["start", "step", "grouping"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A tensor that differs by more than rounding, with the element that shows it best."""

    kind: Kind
    """Found before any step; in a step; or on one side, between a many-step call and single ones."""
    step: int
    tensor: str
    layer: str | None
    shapes: tuple[tuple[int, ...] | None, ...]
    """The tensor's shape on each side; `None` on one that lacks it."""
    elements: int = 0
    """How many elements differ. None are counted if the shapes do."""
    index: tuple[int, ...] = ()
    values: tuple[float, ...] = ()
    """The element at `index` on each side. Under `grouping`: after the one call, and after single ones."""
    expected: float | None = None
    """What the float64 step gives."""
    allowed: float | None = None
    """The distance from `expected` that rounding explains."""
    wrong: tuple[int, ...] = ()
    """The sides that are at fault, by number. None is, if their configs ask for different things."""
    seen_in: str | None = None
    """If `tensor` lies inside the step: the first loss or tensor of the state that it spoils."""


@dataclass(frozen=True)
class TensorGap:
    """How far apart the sides came in one tensor, at the step where that was furthest."""

    tensor: str
    step: int
    largest: float
    relative: float
    """`largest` as a share of the tensor's largest element."""
    differs: bool
    """Whether the gap is more than rounding explains."""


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
    """The outcome of comparing the two sides of one case."""

    name: str
    sides: tuple[str, ...]
    """Each side's mode or override, as the user wrote it."""
    steps: int
    """How many steps were checked."""
    total_steps: int
    difference: Difference | None
    gaps: list[TensorGap]
    """One for each tensor: first those that differ, and then the widest."""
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
    """A tensor's name for the user. A parameter goes by its name in the weights' file."""
    return name.removeprefix("model/")

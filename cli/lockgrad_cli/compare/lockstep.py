"""The checks of a comparison: two sides stepped together, and each side's many steps against single ones."""

import bisect
import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.compare.findings import Difference, FreeRun, TensorGap, shown_name
from lockgrad_cli.compare.reference import PLAIN_ROUNDING, Reference, distance, unequal
from lockgrad_cli.compare.sides import RATE, Side, Snapshot, Tensors
from lockgrad_cli.train.observer import Chunk

_RATE_ROUNDING = 1e-12
"""Rates are worked out in float64, and two schedulers may reach the same one by different formulas."""


class Lockstep:
    """Steps two sides together. Each step starts both from the first's state, so chaos cannot pass for a bug.

    `reference` is that of the first side's job. Sides that are not `alike` were asked for different things:
    each keeps its own schedule and the tensors that the other lacks, and neither can be at fault.
    """

    def __init__(self, sides: Sequence[Side], reference: Reference, *, alike: bool = True) -> None:
        self._sides, self._reference, self._alike = sides, reference, alike
        self._starts = self.states = [side.snapshot() for side in sides]
        self.before = self.states
        """What each side started the last step from."""
        self.history: list[Chunk] = []
        """The first side's steps so far, one call each."""
        self.gaps: dict[str, TensorGap] = {}
        self.diverged = False

    def check_start(self) -> Difference | None:
        """Whether the sides hold the same weights, before one is given the other's."""
        tensors = [state.tensors for state in self.states]
        for name in filter(lambda name: name.startswith("model/"), {**tensors[0], **tensors[1]}):
            shapes = tuple(side[name].shape if name in side else None for side in tensors)
            if shapes[0] != shapes[1]:
                layer = shown_name(name).rpartition(".")[0] or None
                return Difference(kind="start", step=1, tensor=shown_name(name), layer=layer, shapes=shapes)
        for name in sorted(_shared(*tensors), key=lambda name: not name.startswith("model/")):
            arrays = [side[name] for side in tensors]
            if (apart := _plainly_apart(*arrays)).any():
                self._measure(1, name, arrays, differs=True)
                return self._reference.describe("start", 1, name, arrays, np.flatnonzero(apart))
        return None

    def step(self) -> Difference | None:
        """Take one step on both sides. Returns what differs first, in the order of computation."""
        self.before = [self.states[0], self._aligned(*self.states)]
        self._sides[1].load(self.before[1])
        chunks = [side.advance(1) for side in self._sides]
        self.states = [side.snapshot() for side in self._sides]
        self.history.append(chunks[0])
        self.diverged = all(
            not all(np.isfinite(values).all() for values in chunk.losses.values()) for chunk in chunks
        )
        results = [
            {RATE: chunk.rates[0, ...], **{name: values[0, ...] for name, values in chunk.losses.items()}}
            | dict(state.tensors)
            for chunk, state in zip(chunks, self.states, strict=True)
        ]
        shared, step = _shared(*results), self.states[0].steps_done
        found = self._differences(step, [{name: each[name] for name in shared} for each in results])
        for name in shared:
            self._measure(step, name, [side[name] for side in results], differs=name in found)
        return next(iter(found.values()), None)

    def run_freely(self, steps: int) -> list[FreeRun]:
        """Each side's own run of so many steps from its start."""
        return [
            _run_freely(side, start, steps) for side, start in zip(self._sides, self._starts, strict=True)
        ]

    def check_grouping(self, runs: Sequence[FreeRun]) -> Difference | None:
        """Whether the free runs just made equal single steps. Both run one code, so every bit must match."""
        stepped = _outcome(Chunk.joined(self.history), self.states[0])
        return self._grouping_difference(0, runs[0], stepped) or self._grouping_difference(1, runs[1], None)

    def _grouping_difference(self, number: int, run: FreeRun, singles: Tensors | None) -> Difference | None:
        side, start = self._sides[number], self._starts[number]
        if not (at_end := _first_mismatch(side, start, run.chunk, singles)):
            return None

        def mismatch_after(steps: int) -> tuple[str, list[Array]] | None:
            return _first_mismatch(side, start, _run_freely(side, start, steps).chunk, None)

        lengths = range(1, len(run.chunk))
        step = 1 + bisect.bisect_left(lengths, True, key=lambda steps: bool(mismatch_after(steps)))
        name, arrays = mismatch_after(step) or at_end  # What comes by chance may not come again.
        places = np.flatnonzero(unequal(*arrays))
        if name not in start.tensors:  # A metric has an element for each step.
            arrays, places = [array[places[0], ...] for array in arrays], np.array([0])
        found = self._reference.describe("grouping", step, name, arrays, places)
        return dataclasses.replace(found, wrong=(number,))

    def _aligned(self, first: Snapshot, second: Snapshot) -> Snapshot:
        """The state that the second side takes its next step from."""
        if self._alike:
            return first
        shared = {name: first.tensors[name] for name in _shared(first.tensors, second.tensors)}
        return dataclasses.replace(second, tensors={**second.tensors, **shared})

    def _differences(self, step: int, results: Sequence[Tensors]) -> dict[str, Difference]:
        rates, found = [side[RATE] for side in results], {}
        if not math.isclose(*map(float, rates), rel_tol=_RATE_ROUNDING):
            found[RATE] = self._reference.describe("step", step, RATE, rates, np.array([0]))
        found |= self._reference.differences(self.before[0], float(rates[0]), results)
        if self._alike:
            return found
        return {
            n: dataclasses.replace(each, expected=None, allowed=None, wrong=()) for n, each in found.items()
        }

    def _measure(self, step: int, name: str, arrays: Sequence[Array], *, differs: bool) -> None:
        largest = relative = 0.0
        if (apart := unequal(*arrays)).any():
            largest = float(distance(*(array[apart] for array in arrays)).max())
            size = max(float(np.abs(array).max(where=np.isfinite(array), initial=0)) for array in arrays)
            relative = largest / size if size else math.inf
        if name not in self.gaps or differs or relative > self.gaps[name].relative:
            self.gaps[name] = TensorGap(shown_name(name), step, largest, relative, differs)


def _shared(first: Tensors, second: Tensors) -> list[str]:
    return [name for name, array in first.items() if name in second and second[name].shape == array.shape]


def _plainly_apart(first: Array, second: Array) -> Array:
    """Where two sides' initial values differ. In two precisions, the first's rounding is allowed."""
    if first.dtype == second.dtype:
        return unequal(first, second)
    allowed = PLAIN_ROUNDING * np.finfo(first.dtype).eps * np.abs(first).max(initial=0)
    return np.asarray(distance(first, second) > allowed)


def _run_freely(side: Side, start: Snapshot, steps: int) -> FreeRun:
    side.load(start)
    began = time.perf_counter()
    chunk = side.advance(steps)
    return FreeRun(chunk, time.perf_counter() - began)


def _outcome(steps: Chunk, end: Snapshot) -> Tensors:
    """Each metric of the steps, and each tensor after them."""
    return {**steps.columns(), **end.tensors}


def _first_mismatch(
    side: Side, start: Snapshot, at_once: Chunk, singles: Tensors | None
) -> tuple[str, list[Array]] | None:
    """A metric or tensor that comes out otherwise if the steps just run at once are run one by one.

    `singles` is the outcome of those single steps, if they have been run already.
    """
    grouped = _outcome(at_once, side.snapshot())
    if singles is None:
        side.load(start)
        singles = _outcome(Chunk.joined([side.advance(1) for _ in range(len(at_once))]), side.snapshot())
    pairs = ((name, [grouped[name], single]) for name, single in singles.items())
    return next((pair for pair in pairs if unequal(*pair[1]).any()), None)

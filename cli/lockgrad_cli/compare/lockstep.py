"""The checks of a comparison: two sides stepped together, and each side's many steps against single ones."""

import bisect
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.compare.findings import Difference, FreeRun, TensorGap, shown_name
from lockgrad_cli.compare.reference import PLAIN_ROUNDING, Reference, distance, unequal
from lockgrad_cli.compare.sides import RATE, Side, Snapshot, Tensors
from lockgrad_cli.train.observer import Chunk

_RATE_ROUNDING = 1e-12
"""Rates are worked out in float64, and two schedulers may reach the same one by different formulas."""


class Lockstep:
    """The first side runs on, and the second is put in its state before each step.

    The referee is that of the first side's job. Sides that are not `alike` were asked for different things:
    each keeps its own schedule and the tensors that the other lacks, and neither can be at fault.
    """

    def __init__(self, sides: Sequence[Side], referee: Reference, *, alike: bool = True) -> None:
        self._sides, self._referee, self._alike = sides, referee, alike
        self.states = [side.snapshot() for side in sides]
        self.before = self.states
        """What each side started the last step from."""
        self.led: list[Chunk] = []
        """The first side's steps, which are a run of single calls from its start."""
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
            first, second = arrays = [side[name] for side in tensors]
            if (apart := _plainly_apart(first, second)).any():
                self._measure(1, name, arrays, differs=True)
                place, layer = int(apart.argmax()), self._referee.layer_of(name)
                return Difference.at("start", 1, name, layer, arrays, place, int(apart.sum()))
        return None

    def step(self) -> Difference | None:
        """Take one step on both sides. Returns what differs first, in the order of computation."""
        self.before = [self.states[0], self._in_line(*self.states)]
        self._sides[1].load(self.before[1])
        chunks = [side.advance(1) for side in self._sides]
        self.states = [side.snapshot() for side in self._sides]
        self.led.append(chunks[0])
        self.diverged = all(
            not all(np.isfinite(values).all() for values in chunk.losses.values()) for chunk in chunks
        )
        results = [
            {RATE: chunk.rates[0, ...], **{name: values[0, ...] for name, values in chunk.losses.items()}}
            | dict(state.tensors)
            for chunk, state in zip(chunks, self.states, strict=True)
        ]
        shared, step = _shared(*results), self.states[0].steps_done
        found = self._differences(
            float(chunks[0].rates[0]), [{n: each[n] for n in shared} for each in results]
        )
        for name in shared:
            self._measure(step, name, [side[name] for side in results], differs=name in found)
        return next(iter(found.values()), None)

    def _in_line(self, first: Snapshot, second: Snapshot) -> Snapshot:
        if self._alike:
            return first
        shared = {name: first.tensors[name] for name in _shared(first.tensors, second.tensors)}
        return dataclasses.replace(second, tensors={**second.tensors, **shared})

    def _differences(self, rate: float, results: Sequence[Tensors]) -> dict[str, Difference]:
        step, found = self.states[0].steps_done, {}
        rates = [side[RATE] for side in results]
        if not math.isclose(*map(float, rates), rel_tol=_RATE_ROUNDING):
            found[RATE] = Difference.at("step", step, RATE, None, rates, 0, 1)
        for name, ruling in self._referee.rule(self.before[0], rate, results).items():
            arrays, layer = [side[name] for side in results], self._referee.layer_of(name)
            found[name] = Difference.at("step", step, name, layer, arrays, ruling.place, ruling.elements)
            if self._alike:
                wrong = tuple(number for number, is_wrong in enumerate(ruling.wrong) if is_wrong)
                found[name] = dataclasses.replace(
                    found[name], expected=ruling.expected, allowed=ruling.allowed, wrong=wrong
                )
        return found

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
    """Where two first values differ. Those of two precisions may differ by the rounding of the first."""
    if first.dtype == second.dtype:
        return unequal(first, second)
    allowed = PLAIN_ROUNDING * np.finfo(first.dtype).eps * np.abs(first).max(initial=0)
    return np.asarray(distance(first, second) > allowed)


def run_freely(side: Side, start: Snapshot, steps: int) -> FreeRun:
    side.load(start)
    began = time.perf_counter()
    chunk = side.advance(steps)
    return FreeRun(chunk, time.perf_counter() - began)


def outcome(steps: Chunk, end: Snapshot) -> Tensors:
    """Each metric of the steps, and each tensor after them."""
    return {**steps.columns(), **end.tensors}


def grouping_difference(
    side: Side, start: Snapshot, run: FreeRun, layer_of: Callable[[str], str | None], singles: Tensors | None
) -> Difference | None:
    """`side` has just made `run` from `start`. One step's code runs either way, so every bit must match.

    `singles` is the outcome of those steps in single calls, if they have been made already.
    """
    if not (at_end := next(_mismatches(side, start, run.chunk, singles), None)):
        return None

    def mismatches_after(steps: int) -> Iterator[tuple[str, list[Array]]]:
        return _mismatches(side, start, run_freely(side, start, steps).chunk)

    lengths = range(1, len(run.chunk))
    step = 1 + bisect.bisect_left(lengths, True, key=lambda steps: any(mismatches_after(steps)))
    name, arrays = next(mismatches_after(step), at_end)  # What comes by chance may not come again.
    apart = unequal(*arrays)
    found = Difference.at(
        "grouping", step, name, layer_of(name), arrays, int(apart.argmax()), int(apart.sum())
    )
    return (
        found if name in start.tensors else dataclasses.replace(found, index=(), shapes=((), ()), elements=1)
    )


def _mismatches(
    side: Side, start: Snapshot, at_once: Chunk, singles: Tensors | None = None
) -> Iterator[tuple[str, list[Array]]]:
    """Each metric and tensor that comes out otherwise if the steps just run are run one by one."""
    grouped = outcome(at_once, side.snapshot())
    if singles is None:
        side.load(start)
        singles = outcome(Chunk.joined([side.advance(1) for _ in range(len(at_once))]), side.snapshot())
    for name, single in singles.items():
        if unequal(grouped[name], single).any():
            yield name, [grouped[name], single]

"""Whether a call of many steps, which is what a run makes, equals as many calls of one step."""

import bisect
import dataclasses
import time
from collections.abc import Callable, Iterator

from lockgrad.core.dtypes import Array
from lockgrad_cli.job.compare.findings import Difference, FreeRun
from lockgrad_cli.job.compare.referee import unequal
from lockgrad_cli.job.compare.sides import Side, Snapshot, Tensors
from lockgrad_cli.job.observer import Chunk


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

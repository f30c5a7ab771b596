"""Packing buffers into one arena, so that those not needed at the same time share memory."""

import bisect
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from lockgrad.compiler.ops import ceil_div
from lockgrad.core.storage import CACHE_LINE

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class ArenaLayout(Generic[Key]):
    offsets: dict[Key, int]
    size: int


def pack(moments: Iterable[Iterable[Key]], sizes: Mapping[Key, int]) -> ArenaLayout[Key]:
    """Place the buffers that `sizes` lists, given those that are in use at each moment.

    No two share a cache line, so threads that write different ones do not slow each other.
    """
    in_use = [[key for key in dict.fromkeys(used) if key in sizes] for used in moments]
    last = {key: moment for moment, used in enumerate(in_use) for key in used}
    taken = {key: max(ceil_div(sizes[key], CACHE_LINE), 1) * CACHE_LINE for key in last}
    space, offsets = _FreeSpace(), {}
    for moment, used in enumerate(in_use):
        for key in sorted(used, key=lambda key: -sizes[key]):
            if key not in offsets:
                offsets[key] = space.take(taken[key])
        for key in used:
            if last[key] == moment:
                space.give_back(offsets[key], taken[key])
    return ArenaLayout(offsets, space.end)


class _FreeSpace:
    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []
        """The start and the stop of each free range, in order."""
        self.end = 0

    def take(self, size: int) -> int:
        """The start of the smallest gap that is large enough; the arena grows if there is none."""
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= size]
        if not fitting:
            start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.end else self.end
            self.end = start + size
            return start
        start, stop = min(fitting, key=lambda gap: gap[1] - gap[0])
        place = self.gaps.index((start, stop))
        self.gaps[place : place + 1] = [(start + size, stop)] if start + size < stop else []
        return start

    def give_back(self, start: int, size: int) -> None:
        stop, place = start + size, bisect.bisect(self.gaps, (start, start))
        if place < len(self.gaps) and self.gaps[place][0] == stop:
            stop = self.gaps.pop(place)[1]
        if place and self.gaps[place - 1][1] == start:
            place -= 1
            start = self.gaps.pop(place)[0]
        self.gaps.insert(place, (start, stop))

"""Packing buffers into one arena, so that those not needed at the same time share memory."""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from lockgrad.core.storage import CACHE_LINE

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class ArenaLayout(Generic[Key]):
    offsets: dict[Key, int]
    size: int


def pack(moments: Iterable[Iterable[Key]], sizes: Mapping[Key, int]) -> ArenaLayout[Key]:
    """`moments` lists the buffers in use at each point in time. Only those in `sizes` are packed."""
    first: dict[Key, int] = {}
    last: dict[Key, int] = {}
    for moment, used in enumerate(moments):
        for key in used:
            if key in sizes:
                first.setdefault(key, moment)
                last[key] = moment
    starting, ending = defaultdict(list), defaultdict(list)
    for key in first:
        starting[first[key]].append(key)
        ending[last[key]].append(key)
    space, offsets = _FreeSpace(), {}
    for moment in sorted(starting.keys() | ending.keys()):
        for key in sorted(starting[moment], key=lambda key: -sizes[key]):
            offsets[key] = space.take(whole_lines(sizes[key]))
        for key in ending[moment]:
            space.give_back(offsets[key], whole_lines(sizes[key]))
    return ArenaLayout(offsets, space.end)


def whole_lines(size: int) -> int:
    """Buffers share no cache line, so threads that write different ones do not slow each other."""
    return max(-(-size // CACHE_LINE), 1) * CACHE_LINE


class _FreeSpace:
    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []
        """(start, stop), in order."""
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

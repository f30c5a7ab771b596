"""Sorting kernels into phases, with as few barriers between them as possible.

Kernels that hand each other data row by row form a chain, which a thread runs from end to end on
its own rows, with no barrier. Kernels too small to share form chains that one thread runs whole.
Any other dependence puts a kernel into a later phase.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from lockgrad.backends.cpu.work import cycles
from lockgrad.compiler.plan import Buffer, Launch, Plan

WORTH_SHARING = 2500  # cycles; a barrier and the traffic between the caches cost about that much
_PHASE_BYTES = 128 << 20  # All of a phase's buffers are live at once, so it may not take on too many.


@dataclass(frozen=True, eq=False)
class Chain:
    launches: list[Launch]
    is_shared: bool
    """Whether its rows are shared out among threads."""

    @cached_property
    def cycles(self) -> float:
        return sum(cycles(launch.kernel) for launch in self.launches)


Phase = list[Chain]
_Needs = dict[Launch, dict[Launch, bool]]
"""For each launch, those that must come before it, and whether row r needs only their row r."""


def make_phases(plan: Plan) -> list[Phase]:
    needs = _dependences(plan.launches)
    row_wise = ((launch, earlier) for launch in needs for earlier, by_row in needs[launch].items() if by_row)
    shared = {
        launch
        for launches in _connected(plan.launches, row_wise)
        if launches[0].kernel.rows > 1 and Chain(launches, True).cycles >= WORTH_SHARING
        for launch in launches
    }
    level = _levels(plan, needs, shared)
    together = (
        (launch, earlier) for launch in needs for earlier in needs[launch] if level[launch] == level[earlier]
    )
    phases: dict[int, Phase] = defaultdict(list)
    for launches in _connected(plan.launches, together):
        phases[level[launches[0]]].append(Chain(launches, launches[0] in shared))
    return [phases[number] for number in sorted(phases)]


def _dependences(launches: list[Launch]) -> _Needs:
    writer: dict[Buffer, Launch] = {}
    readers: dict[Buffer, list[Launch]] = defaultdict(list)
    needs: _Needs = {}
    checks: list[Launch] = []
    for launch in launches:
        needs[launch] = dict.fromkeys(checks if launch.writes_state else (), False)
        for buffer in launch.buffers:
            before = [writer[buffer]] if buffer in writer else []
            if buffer in launch.writes:
                before += readers.pop(buffer, [])
                writer[buffer] = launch
            else:
                readers[buffer].append(launch)
            for earlier in before:
                by_row = (
                    buffer in launch.row_wise & earlier.row_wise and launch.kernel.rows == earlier.kernel.rows
                )
                needs[launch][earlier] = needs[launch].get(earlier, True) and by_row
        if launch.can_fail:
            checks.append(launch)
    return needs


def _levels(plan: Plan, needs: _Needs, shared: set[Launch]) -> dict[Launch, int]:
    """Each launch goes as early as it can, but what can be prepared comes before the batch's first chain."""
    level: dict[Launch, int] = {}

    def earliest(launch: Launch) -> int:
        def follows_at_once(earlier: Launch, by_row: bool) -> bool:
            return by_row or not (launch in shared or earlier in shared)

        return max(
            (level[each] + (not follows_at_once(each, by_row)) for each, by_row in needs[launch].items()),
            default=0,
        )

    for launch in _preparations(plan, needs, shared):
        level[launch] = earliest(launch)
    floor = highest = max(level.values(), default=-1) + 1
    external, taken_on = plan.external, 0
    for launch in plan.launches:
        if launch not in level:
            level[launch] = max(earliest(launch), floor)
            highest = max(highest, level[launch])
            taken_on += sum(buffer.spec.nbytes for buffer in launch.writes - external)
            if taken_on > _PHASE_BYTES:
                floor, taken_on = highest + 1, 0
    return level


def _preparations(plan: Plan, needs: _Needs, shared: set[Launch]) -> list[Launch]:
    """Small kernels that wait for no large one, and copies of the weights in another order."""
    found: dict[Launch, None] = {}
    states = set(plan.graph.states.values())
    for launch in plan.launches:
        if launch in shared:
            if not needs[launch] and states >= set(launch.buffers) - launch.writes and launch.only_copies:
                found[launch] = None
        elif all(earlier in found and earlier not in shared for earlier in needs[launch]):
            found[launch] = None
    return list(found)


def _connected(launches: list[Launch], links: Iterable[tuple[Launch, Launch]]) -> list[list[Launch]]:
    """The sets of launches that the links join, each in the order given."""
    leader = {launch: launch for launch in launches}

    def find(launch: Launch) -> Launch:
        while leader[launch] is not launch:
            leader[launch] = leader[leader[launch]]
            launch = leader[launch]
        return launch

    for first, second in links:
        leader[find(first)] = find(second)
    sets = defaultdict(list)
    for launch in launches:
        sets[find(launch)].append(launch)
    return list(sets.values())

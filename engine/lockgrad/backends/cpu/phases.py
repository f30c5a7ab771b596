"""Sorting launches into phases, which barriers part, and each phase's launches into chains.

Kernels that hand each other data row by row form a chain, which a thread runs from end to end on its own
rows, with no barrier. Kernels too small to share form chains that one thread runs whole. Any other
dependence puts a kernel into a later phase.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from lockgrad.backends.cpu.target import cycles
from lockgrad.compiler.plan import Buffer, Launch, LaunchPlan

WORTH_SHARING = 2500  # cycles; a barrier and the traffic between the caches cost about that much
LONG_SHARE = 1_000_000  # cycles a thread; with fewer, keeping the same rows in cache beats balancing
_PHASE_BYTES = 128 << 20  # All of a phase's buffers are live at once, so it may not take on too many.
_PREPARED_BYTES = 16 << 20  # More copies of weights than that would leave the caches before they are read.


@dataclass(frozen=True, eq=False)
class Chain:
    launches: list[Launch]
    is_shared: bool
    """Whether its rows are shared out among threads."""
    copies: list[Launch] = field(default_factory=list)
    """Small copies of states, which each thread first makes whole in its own scratch memory."""

    @property
    def rows(self) -> int:
        return self.launches[0].kernel.rows

    @cached_property
    def cycles(self) -> float:
        return sum(cycles(launch.kernel) for launch in self.launches)


Phase = list[Chain]
_Needs = dict[Launch, dict[Launch, bool]]
"""For each launch, those that must come before it, and whether row r needs only their row r."""


def sort_into_phases(plan: LaunchPlan, run: list[Launch], read_once: set[Buffer]) -> list[Phase]:
    """The phases of a run of launches with no scan among them. `read_once` has the buffers of one reader."""
    needs = _dependences(run)
    row_wise = ((launch, earlier) for launch in needs for earlier, by_row in needs[launch].items() if by_row)
    shared = {
        launch
        for launches in _connected(run, row_wise)
        if launches[0].kernel.rows > 1 and Chain(launches, True).cycles >= WORTH_SHARING
        for launch in launches
    }
    level = _levels(plan, needs, shared)
    together = ((launch, each) for launch in needs for each in needs[launch] if level[launch] == level[each])
    # In a short step, a thread transposes a small weight sooner than it fetches another thread's copy.
    is_short = Chain(run, True).cycles < LONG_SHARE
    small = (each for each in run if is_short and each not in shared and _copies_state(plan, each))
    readers = {each: _reader_to_wait_for(each, needs, level) for each in small if each.writes <= read_once}
    local = {copy: reader for copy, reader in readers.items() if reader in shared}
    phases: dict[int, Phase] = defaultdict(list)
    for connected in _connected(run, together):
        if launches := [launch for launch in connected if launch not in local]:
            copies = [copy for copy, reader in local.items() if reader in launches]
            phases[level[launches[0]]].append(Chain(launches, launches[0] in shared, copies))
    return [phases[number] for number in sorted(phases)]


def _copies_state(plan: LaunchPlan, launch: Launch) -> bool:
    """Whether a launch only copies a state into another order, as when it transposes a weight."""
    sources = set(launch.arguments) - launch.writes
    return bool(launch.kernel.copied) and sources.issubset(plan.graph.states.values())


def _reader_to_wait_for(copy: Launch, needs: _Needs, level: dict[Launch, int]) -> Launch | None:
    """The launch that reads all of a copy, if the copied state is overwritten only after its phase."""
    waiting = [launch for launch in needs if copy in needs[launch]]
    reader = next((each for each in waiting if copy.writes <= set(each.buffers) - each.row_wise), None)
    overwriters = (each for each in waiting if not each.writes.isdisjoint(copy.buffers))
    return reader if reader and all(level[each] > level[reader] for each in overwriters) else None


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
                same_rows = launch.kernel.rows == earlier.kernel.rows
                by_row = same_rows and buffer in launch.row_wise & earlier.row_wise
                needs[launch][earlier] = needs[launch].get(earlier, True) and by_row
        if launch.check:
            checks.append(launch)
    return needs


def _levels(plan: LaunchPlan, needs: _Needs, shared: set[Launch]) -> dict[Launch, int]:
    """Each launch's earliest phase, but that preparations come before the batch's first chain.

    What is recomputed comes as late as it can, in the chain that reads it. So do the copies of a large
    model's weights, which would otherwise all take memory at once.
    """
    level: dict[Launch, int] = {}

    def barriers(launch: Launch, earlier: Launch) -> int:
        return not needs[launch][earlier] and (launch in shared or earlier in shared)

    def earliest(launch: Launch) -> int:
        return max((level[earlier] + barriers(launch, earlier) for earlier in needs[launch]), default=0)

    for launch in _preparations(plan, needs, shared):
        level[launch] = earliest(launch)
    copies = shared.intersection(level)
    prepared = sum(buffer.spec.nbytes for launch in copies for buffer in launch.writes)
    late = copies if prepared > _PREPARED_BYTES else set()
    floor = highest = max(level.values(), default=-1) + 1
    # A buffer that is only used row by row never leaves its chain, or else outlives its phase in any case.
    whole = {buffer for launch in needs for buffer in launch.buffers if buffer not in launch.row_wise}
    counted, taken_on = whole - plan.external, 0
    for launch in needs:
        if launch not in level:
            level[launch] = max(earliest(launch), floor)
            highest = max(highest, level[launch])
            taken_on += sum(buffer.spec.nbytes for buffer in launch.writes & counted)
            if taken_on > _PHASE_BYTES:
                floor, taken_on = highest + 1, 0
    latest: dict[Launch, int] = {}
    for launch in reversed(needs):
        if launch.role == "recompute" or launch in late:
            level[launch] = latest.get(launch, level[launch])
        for earlier in needs[launch]:
            last = level[launch] - barriers(launch, earlier)
            latest[earlier] = min(latest.get(earlier, last), last)
    return level


def _preparations(plan: LaunchPlan, needs: _Needs, shared: set[Launch]) -> list[Launch]:
    """Small kernels that wait for no large one, and copies of the weights in another order."""
    found: dict[Launch, None] = {}
    for launch in needs:
        if launch.writes_state and sum(bool(earlier.check) for earlier in needs[launch]) > 1:
            continue  # It would tie the work on every field's ids into one chain, for one thread.
        if launch in shared:
            if not needs[launch] and _copies_state(plan, launch):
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

"""Sorting launches into phases, and giving each thread its calls and each buffer its place in the arena.

Kernels that hand each other data row by row form a chain, which a thread runs from end to end on its own
rows, with no barrier. Kernels too small to share form chains that one thread runs whole. Any other
dependence puts a kernel into a later phase, behind a barrier.

A scan has phases of its own. If it has just one, each thread takes its rows through all of the iterations.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import indent

from lockgrad.backends.cpu.codegen import grain
from lockgrad.backends.cpu.overwriting import find_hosts
from lockgrad.backends.cpu.target import Target, cycles
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.memory import pack
from lockgrad.compiler.ops import ceil_div
from lockgrad.compiler.plan import Buffer, Launch, LaunchPlan, ScanLaunch, kernel_launches, scan_launches

_WORTH_SHARING = 2500  # cycles; a barrier and the traffic between the caches cost about that much
_MOVED_IN_A_CYCLE = 16  # bytes, from one core's cache to another's
_PHASE_BYTES = 128 << 20  # All of a phase's buffers are live at once, so it may not take on too many.
_PREPARED_BYTES = 16 << 20  # More copies of weights than that would leave the caches before they are read.
_BLOCK_BYTES = 128 * 1024  # of the widest buffer, so that a chain's data stays in the core's own cache
_FEWEST_MATMUL_ROWS = 128  # each block reads all the weights again
_LONG_SHARE = 1_000_000  # cycles a thread; with fewer, keeping the same rows in cache beats balancing
_TAKEN_OF_REST = 2 / 3  # of a thread's even share of what is left
_SMALLEST_TASK = 1 / 8  # of a thread's even share of the whole phase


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


def _phases(plan: LaunchPlan, run: list[Launch], read_once: set[Buffer]) -> list[Phase]:
    """The phases of a run of launches with no scan among them."""
    needs = _dependences(run)
    row_wise = ((launch, earlier) for launch in needs for earlier, by_row in needs[launch].items() if by_row)
    shared = {
        launch
        for launches in _connected(run, row_wise)
        if launches[0].kernel.rows > 1 and Chain(launches, True).cycles >= _WORTH_SHARING
        for launch in launches
    }
    level = _levels(plan, needs, shared)
    together = ((launch, each) for launch in needs for each in needs[launch] if level[launch] == level[each])
    # In a short step, a thread transposes a small weight sooner than it fetches another thread's copy.
    is_short = Chain(run, True).cycles < _LONG_SHARE
    small = (each for each in run if is_short and each not in shared and _copies_state(plan, each))
    readers = {each: _reader(each, needs, level) for each in small if each.writes <= read_once}
    local = {copy: reader for copy, reader in readers.items() if reader in shared}
    phases: dict[int, Phase] = defaultdict(list)
    for connected in _connected(run, together):
        if launches := [launch for launch in connected if launch not in local]:
            copies = [copy for copy, reader in local.items() if reader in launches]
            phases[level[launches[0]]].append(Chain(launches, launches[0] in shared, copies))
    return [phases[number] for number in sorted(phases)]


def _copies_state(plan: LaunchPlan, launch: Launch) -> bool:
    sources = set(launch.arguments) - launch.writes
    return bool(launch.kernel.copied) and sources.issubset(plan.graph.states.values())


def _reader(copy: Launch, needs: _Needs, level: dict[Launch, int]) -> Launch | None:
    """The launch that reads all of a copy, if the copy can wait for that one's phase."""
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


@dataclass(frozen=True)
class Call:
    launch: Launch
    rows: range
    private: dict[Buffer, int]
    """Buffers that exist only for these rows, with their offsets in the thread's own scratch memory."""
    copied: Container[Buffer] = ()
    """Those of them that hold a whole copy."""

    def scratch_offset(self, buffer: Buffer) -> int:
        """Where a private buffer's first row would lie."""
        start = 0 if buffer in self.copied else self.rows.start
        return self.private[buffer] - buffer.spec.nbytes // self.launch.kernel.rows * start


@dataclass
class Task:
    calls: list[Call] = field(default_factory=list)
    cycles: float = 0


@dataclass(frozen=True, eq=False)
class Repeat:
    """A scan, and the stages that each of its iterations goes through."""

    scan: ScanLaunch
    stages: list["Stage"]

    @property
    def needs_barriers(self) -> bool:
        """Whether threads meet in each iteration. A lone phase's chains share nothing that they write."""
        return len(self.stages) != 1 or isinstance(self.stages[0], Repeat)


Stage = int | Repeat
"""The number of a phase, or a scan."""


class CpuSchedule:
    """Each phase's tasks, and an arena of the buffers that cross a barrier and each thread's scratch."""

    def __init__(self, plan: LaunchPlan, target: Target, threads: int) -> None:
        self.plan, self.target, self.threads = plan, target, threads
        self.launches = list(kernel_launches(plan.launches))
        self._chains: list[Phase] = []
        self._moments: list[list[Buffer]] = []
        scans = list(scan_launches(plan.launches))
        self.rows = [row for scan in scans for row in scan.rows]
        """The buffers that are a scan's present row of another, and so have no memory of their own."""
        in_scans = {buffer for scan in scans for buffer in scan.buffers}
        outside = plan.external | in_scans | set(self.rows)
        uses = Counter(buffer for launch in self.launches for buffer in launch.buffers)
        self._read_once = {buffer for buffer, count in uses.items() if count == 2} - outside
        self.stages = self._stages(plan.launches)
        self._private = _private_buffers(outside, self._chains)
        launches = [[chain.launches for chain in phase] for phase in self._chains]
        self._hosts = find_hosts(launches, self._private, outside)
        """The buffers that lie in another's memory, each with that other."""
        self.scratch_size = 0
        self.phases = [self._tasks(phase) for phase in self._chains]
        written = {each for launch in self.launches for each in launch.writes} | in_scans
        buffers = written - plan.external - self._private - set(self.rows)
        self.shared = pack(map(self.hosted, self._moments), {each: each.spec.nbytes for each in buffers})

    @property
    def workers(self) -> int:
        return max(map(self.threads_for, self.phases), default=1)

    @property
    def arena_size(self) -> int:
        return self.shared.size + self.workers * self.scratch_size

    @property
    def cycles(self) -> float:
        return self._sum(self.stages, lambda tasks: sum(task.cycles for task in tasks), per_iteration=True)

    @property
    def barriers(self) -> int:
        return int(self._sum(self.stages, lambda tasks: len(tasks) > 1, per_iteration=False))

    def hosted(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """The buffers in whose memory these lie."""
        return [self._hosts.get(buffer, buffer) for buffer in buffers]

    def threads_for(self, tasks: list[Task]) -> int:
        """How many threads work on a phase with these tasks."""
        return min(len(tasks), self.threads)

    def _stages(self, launches: list[Launch | ScanLaunch]) -> list[Stage]:
        """Sort launches into phases, and note which buffers are in use at each moment."""
        stages: list[Stage] = []
        for _, run in itertools.groupby(launches, type):
            kernels = []
            for launch in run:
                if isinstance(launch, Launch):
                    kernels.append(launch)
                    continue
                self._moments.append(launch.buffers)
                stages.append(Repeat(launch, self._stages(launch.launches)))
                self._moments.append(launch.buffers)
            for phase in _phases(self.plan, kernels, self._read_once):
                stages.append(len(self._chains))
                self._chains.append(phase)
                used = (each for chain in phase for each in (*chain.copies, *chain.launches))
                self._moments.append([buffer for each in used for buffer in each.buffers])
        return stages

    def _sum(self, stages: list[Stage], measure: Callable[[list[Task]], float], per_iteration: bool) -> float:
        """A measure of phases, summed. A scan without barriers counts once, unless `per_iteration`."""
        total = 0.0
        for stage in stages:
            if isinstance(stage, Repeat):
                times = stage.scan.iterations.length if per_iteration or stage.needs_barriers else 1
                total += times * self._sum(stage.stages, measure, per_iteration)
            else:
                total += measure(self.phases[stage])
        return total

    def _tasks(self, phase: Phase) -> list[Task]:
        total = sum(chain.cycles for chain in phase)
        if self.threads > 1 and total >= self.threads * _LONG_SHARE:
            return list(self._shrinking_tasks(phase, total))
        # To work alone, a thread would first have to fetch the rows that the others hold.
        shared = (launch for chain in phase if chain.is_shared for launch in chain.launches)
        held = {buffer for launch in shared for buffer in launch.row_wise - launch.writes}
        alone = total + sum(buffer.spec.nbytes for buffer in held - self._private) / _MOVED_IN_A_CYCLE
        return self._equal_tasks(phase, min(self.threads, max(int(alone / _WORTH_SHARING), 1)))

    def _shrinking_tasks(self, phase: Phase, total: float) -> Iterator[Task]:
        """Cut a long phase into more tasks than threads, so that a slow or shared core holds up no other."""
        left = total
        for chain in sorted(phase, key=lambda chain: (chain.is_shared, -chain.cycles)):
            rows, step, start = chain.rows, self._grain(chain), 0
            while start < rows:
                wanted = max(left * _TAKEN_OF_REST, total * _SMALLEST_TASK) / self.threads
                length = max(round(rows * wanted / chain.cycles / step), 1) * step
                span = range(start, min(start + length, rows) if chain.is_shared else rows)
                task = Task(self._calls(chain, span, step), chain.cycles * len(span) / rows)
                start, left = span.stop, left - task.cycles
                yield task

    def _equal_tasks(self, phase: Phase, count: int) -> list[Task]:
        tasks = [Task() for _ in range(count)]
        for chain in sorted(phase, key=lambda chain: (not chain.is_shared, -chain.cycles)):
            rows, step = range(chain.rows), self._grain(chain)
            spans = _cut(rows, count if chain.is_shared else 1, step)
            # A thread keeps the same rows from phase to phase where it can, and so keeps them in its cache.
            takers = tasks if len(spans) == count else sorted(tasks, key=lambda task: task.cycles)
            for task, span in zip(takers, spans, strict=False):
                task.calls += self._calls(chain, span, step)
                task.cycles += chain.cycles * len(span) / len(rows)
        return [task for task in tasks if task.calls]

    def _grain(self, chain: Chain) -> int:
        return max(grain(kernel, self.target) for kernel in {launch.kernel for launch in chain.launches})

    def _calls(self, chain: Chain, rows: range, step: int) -> list[Call]:
        if not chain.is_shared:
            return [Call(launch, range(launch.kernel.rows), {}) for launch in chain.launches]
        blocks = _cut(rows, ceil_div(len(rows), _block_rows(chain)), step)
        longest, total = max(map(len, blocks)), chain.rows
        buffers = self._private & {buffer for launch in chain.launches for buffer in launch.writes}
        sizes = {buffer: buffer.spec.nbytes // total * longest for buffer in buffers}
        copied = {buffer: buffer.spec.nbytes for copy in chain.copies for buffer in copy.writes}
        scratch = pack(([*copied, *self.hosted(each.buffers)] for each in chain.launches), sizes | copied)
        self.scratch_size = max(self.scratch_size, scratch.size)
        parts = [(copy, range(copy.kernel.rows)) for copy in chain.copies]
        parts += [(launch, block) for block in blocks for launch in chain.launches]
        return [Call(launch, block, scratch.offsets, copied) for launch, block in parts]

    def __str__(self) -> str:
        summary = f"{len(self.launches)} kernels, {self.barriers} barriers, {self.arena_size} bytes of arena"
        return "\n".join([summary, *map(self._listing, self.stages)]) + "\n"

    def _listing(self, stage: Stage) -> str:
        if isinstance(stage, Repeat):
            body = "\n".join(map(self._listing, stage.stages))
            return f"\n{stage.scan.listing().strip()}\n{indent(body, '    ')}"
        tasks = self.phases[stage]
        lines = [f"\nphase {stage + 1}, on {self.threads_for(tasks)} of {self.threads} threads"]
        calls = Counter(call.launch for task in tasks for call in task.calls)
        lines += [launch.listing(f"{count} parts" * (count > 1)) for launch, count in calls.items()]
        return "\n".join(lines)


def _cut(rows: range, count: int, step: int) -> list[range]:
    """At most `count` nearly equal ranges, which start on multiples of `step`."""
    inner = (rows.start + round(len(rows) * n / count / step) * step for n in range(count))
    cuts = sorted({min(cut, rows.stop) for cut in inner} | {rows.stop})
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def _block_rows(chain: Chain) -> int:
    rows = chain.rows
    if len(chain.launches) == 1:
        return rows
    widest = max((buffer.spec.nbytes for launch in chain.launches for buffer in launch.row_wise), default=1)
    fewest = 1
    for kernel in (launch.kernel for launch in chain.launches):
        if isinstance(kernel, Loop) and kernel.product and not kernel.block:
            right = kernel.product.right.strides
            # Rows that meet other weights, as Winograd's components do, share no reading of them.
            axes = kernel.kept[:-1] if kernel.split is None or right[kernel.split] else None
            axes = axes or tuple(axis for axis in kernel.kept[:-1] if not right[axis])
            fewest = max(fewest, _FEWEST_MATMUL_ROWS * rows // math.prod(kernel.shape[x] for x in axes))
    return max(_BLOCK_BYTES * rows // widest, fewest)


def _private_buffers(whole: set[Buffer], phases: list[Phase]) -> set[Buffer]:
    """The buffers that one shared chain alone uses, by rows or as its copies, and that each thread keeps.

    Those in `whole` are known outside the phases.
    """
    owner: dict[Buffer, Chain | None] = dict.fromkeys(whole)
    for chain in itertools.chain.from_iterable(phases):
        for launch in chain.launches:
            for buffer in launch.buffers:
                alone = owner.get(buffer, chain) is chain
                owner[buffer] = chain if alone and chain.is_shared and buffer in launch.row_wise else None
        owner |= {buffer: chain for copy in chain.copies for buffer in copy.writes}
    return {buffer for buffer, chain in owner.items() if chain}

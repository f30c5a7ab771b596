"""Giving each thread its calls in each phase, and each buffer its place in the arena.

A scan has phases of its own. If it has just one, each thread takes its rows through all of the iterations.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import indent

from lockgrad.backends.cpu.codegen import grain
from lockgrad.backends.cpu.overwriting import find_hosts
from lockgrad.backends.cpu.phases import LONG_SHARE, WORTH_SHARING, Chain, Phase, sort_into_phases
from lockgrad.backends.cpu.target import Target
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.memory import pack
from lockgrad.compiler.ops import ceil_div
from lockgrad.compiler.plan import Buffer, Launch, LaunchPlan, ScanLaunch, kernel_launches, scan_launches

_MOVED_IN_A_CYCLE = 16  # bytes, from one core's cache to another's
_BLOCK_BYTES = 128 * 1024  # of the widest buffer, so that a chain's data stays in the core's own cache
_FEWEST_MATMUL_ROWS = 128  # each block reads all the weights again
_TAKEN_OF_REST = 2 / 3  # of a thread's even share of what is left
_SMALLEST_TASK = 1 / 8  # of a thread's even share of the whole phase


@dataclass(frozen=True)
class Call:
    launch: Launch
    rows: range
    private: dict[Buffer, int]
    """Buffers that exist only for these rows, with their offsets in the thread's own scratch memory."""
    copied: Container[Buffer] = ()
    """The private buffers that hold a whole copy of a state, and not just these rows."""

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
        """The buffers that one launch writes and one other reads."""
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
            for phase in sort_into_phases(self.plan, kernels, self._read_once):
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
        if self.threads > 1 and total >= self.threads * LONG_SHARE:
            return list(self._shrinking_tasks(phase, total))
        # To work alone, a thread would first have to fetch the rows that the others hold.
        shared = (launch for chain in phase if chain.is_shared for launch in chain.launches)
        held = {buffer for launch in shared for buffer in launch.row_wise - launch.writes}
        alone = total + sum(buffer.spec.nbytes for buffer in held - self._private) / _MOVED_IN_A_CYCLE
        return self._equal_tasks(phase, min(self.threads, max(int(alone / WORTH_SHARING), 1)))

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


def _private_buffers(outside: set[Buffer], phases: list[Phase]) -> set[Buffer]:
    """The buffers that can lie in each thread's scratch memory, since one shared chain alone uses them.

    It must use them row by row, or make them as its copies. Those in `outside` are known outside the phases.
    """
    owner: dict[Buffer, Chain | None] = dict.fromkeys(outside)
    for chain in itertools.chain.from_iterable(phases):
        for launch in chain.launches:
            for buffer in launch.buffers:
                alone = owner.get(buffer, chain) is chain
                owner[buffer] = chain if alone and chain.is_shared and buffer in launch.row_wise else None
        owner |= {buffer: chain for copy in chain.copies for buffer in copy.writes}
    return {buffer for buffer, chain in owner.items() if chain}

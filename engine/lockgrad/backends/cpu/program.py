"""Static mode on a CPU: a scheduled step, written into the tables that native code walks."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.native import kernel_addresses, runtime_function
from lockgrad.backends.cpu.schedule import Call, CpuSchedule, Repeat, Stage
from lockgrad.backends.cpu.threads import ThreadTuner, pool
from lockgrad.compiler.kernel import bytes_moved, matmul_operations, title
from lockgrad.compiler.plan import Buffer, Launch, ScanLaunch, scan_launches
from lockgrad.core.storage import Arena, allocate
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import INT64, UINT8, Array, Spec
from lockgrad.runtime import Indexed, Program

_WORD = 8
_SHORT_STEP = 400_000  # cycles; a longer one always gains from threads
_ALWAYS = np.ones(1, UINT8)  # the guard of a call that is in no branch


@dataclass(frozen=True)
class KernelTime:
    """One kernel's work in all the steps that were profiled."""

    title: str
    layer: str
    seconds: float
    """The time that it took, summed over the threads."""
    operations: float
    """The floating-point operations of its matrix product, if it has one."""
    bytes: float


class CpuProgram(Program):
    def __init__(self, schedule: CpuSchedule, arena: Arena, may_use_fewer_threads: bool) -> None:
        self.schedule = schedule
        self.graph = graph = schedule.plan.graph
        moving = [*graph.inputs.values(), *graph.outputs.values(), *schedule.rows]
        self._columns = {buffer: column for column, buffer in enumerate(moving, table.FIRST_MOVING)}
        arena.reserve(schedule.arena_size)
        self._arena = arena
        self._arena_address = 0
        self._arena_words: list[int] = []
        self._control = allocate(Spec((table.CONTROL_LENGTH,), INT64))
        self._control.fill(0)
        self._control_address: int = self._control.ctypes.data
        self._control[table.COLUMN_COUNT] = table.FIRST_MOVING + len(moving)
        self._control[table.FIRST_SCRATCH] = schedule.shared.size
        self._control[table.SCRATCH_SIZE] = schedule.scratch_size
        self._records: dict[int, Launch] = {}
        """The launch of each call, by the index of its record in the table."""
        self._state_words: dict[Buffer, list[int]] = defaultdict(list)
        self._bound: dict[Tensor, Array] = {}
        self._phase_lists: list[Array] = []
        self._words, self._phases_address = self._write_tables()
        self._threads = schedule.workers
        is_short = schedule.cycles < _SHORT_STEP and self._threads > 1
        self._tuner = ThreadTuner(schedule.cycles / 1e9) if is_short and may_use_fewer_threads else None
        runtime_function("serve", 1)
        self._bind_states()

    def claim_memory(self) -> None:
        with self._arena.lock:  # Another thread may have got ahead, and be running a step already.
            self._arena.memory[: self.schedule.arena_size].fill(0)

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        bases = np.zeros((count, self._control[table.COLUMN_COUNT]), INT64)
        bases[:, table.CONTROL] = self._control_address
        arrays = {name: np.ascontiguousarray(inputs[name].array) for name in self.graph.inputs}
        outputs = {name: np.empty((count, *x.shape), x.dtype) for name, x in self.graph.outputs.items()}
        series = [(node, arrays[name], inputs[name].order) for name, node in self.graph.inputs.items()]
        series += [(node, outputs[name], np.arange(count)) for name, node in self.graph.outputs.items()]
        for node, array, order in series:
            offsets = order.astype(INT64, copy=False) * node.spec.nbytes
            bases[:, self._columns[node]] = array.ctypes.data + offsets
        self._execute(bases)
        return outputs

    def run_once(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """As `run`, but without its array arithmetic, which takes longer than a small step."""
        arrays = [np.ascontiguousarray(inputs[name]) for name in self.graph.inputs]
        outputs = {name: np.empty(node.shape, node.dtype) for name, node in self.graph.outputs.items()}
        addresses = [0] * table.FIRST_MOVING + [each.ctypes.data for each in (*arrays, *outputs.values())]
        addresses += [0] * len(self.schedule.rows)
        addresses[table.CONTROL] = self._control_address
        self._execute(np.array([addresses], INT64))
        return outputs

    def _execute(self, bases: Array) -> None:
        with self._arena.lock:
            self._bind_arena()
            self._bind_states()
            self._run_steps(bases)
            if self._control[table.FAULT_CALL]:
                self._raise_fault()

    def _run_steps(self, bases: Array) -> None:
        if self._tuner is None:
            pool.run(self._phases_address, bases, self._threads)
        while self._tuner and len(bases):
            count = min(self._tuner.steps_until_review(), len(bases))
            started = time.perf_counter()
            pool.run(self._phases_address, bases[:count], self._threads if self._tuner.together else 1)
            self._tuner.record(count, time.perf_counter() - started)
            bases = bases[count:]

    def start_profile(self) -> None:
        self._control[table.PROFILING] = 1

    def profile(self) -> list[KernelTime]:
        """What each kernel has done since `start_profile`."""
        nanoseconds, rows = Counter[Launch](), Counter[Launch]()
        for place, launch in self._records.items():
            nanoseconds[launch] += int(self._words[place + table.NANOSECONDS])
            rows[launch] += int(self._words[place + table.ROWS_DONE])
        times = []
        for launch, elapsed in nanoseconds.items():
            kernel, runs = launch.kernel, rows[launch] / launch.kernel.rows
            work = runs * matmul_operations(kernel), runs * bytes_moved(kernel)
            times.append(KernelTime(title(kernel), launch.scope, elapsed / 1e9, *work))
        return times

    def _write_tables(self) -> tuple[Array, int]:
        """The records of the calls and the scans, and the address of the step's list of phases."""
        schedule = self.schedule
        launches = schedule.launches
        addresses = kernel_addresses((each.kernel for each in launches), schedule.target, schedule.threads)
        code = {launch: addresses[launch.kernel] for launch in launches}  # A kernel is slow to hash.
        words: list[int] = []
        starts: list[list[int]] = []
        for tasks in schedule.phases:
            starts.append([])
            for task in tasks:
                starts[-1].append(len(words))
                for call in task.calls:
                    self._write_call(words, call, code[call.launch])
                words += [0] * 8  # the end, and a cache line between the threads' records
        scans = {scan: self._write_scan(words, scan) for scan in scan_launches(schedule.plan.launches)}
        records = np.array(words, INT64)

        def address(word: int) -> int:
            return int(records.ctypes.data + _WORD * word)

        def phase(stage: Stage, scan: int = 0) -> list[int]:
            if not isinstance(stage, Repeat):
                tasks = schedule.phases[stage]
                return [schedule.threads_for(tasks), len(tasks), scan, 0, *map(address, starts[stage])]
            scan = address(scans[stage.scan])
            return (
                [1, 0, scan, listed(stage.stages)] if stage.needs_barriers else phase(stage.stages[0], scan)
            )

        def listed(stages: list[Stage]) -> int:
            phases = np.array([*(word for stage in stages for word in phase(stage)), 0, 0], INT64)
            self._phase_lists.append(phases)
            return int(phases.ctypes.data)

        return records, listed(schedule.stages)

    def _write_call(self, words: list[int], call: Call, kernel: int) -> None:
        launch = call.launch
        self._records[len(words)] = launch
        words += [kernel, table.ARGUMENTS + 2 * len(launch.arguments), call.rows.start, call.rows.stop, 0, 0]
        for buffer in (launch.guard, *self.schedule.hosted(launch.arguments)):
            if buffer in call.private:
                words += [table.SCRATCH, call.scratch_offset(buffer)]
            else:
                self._write_address(words, buffer)

    def _write_scan(self, words: list[int], scan: ScanLaunch) -> int:
        """Returns the index of the record."""
        start, order = len(words), scan.iterations.order
        words.append(len(order))
        self._write_address(words, scan.guard)
        words.append(len(scan.rows))
        for row, whole in scan.rows.items():
            words.append(self._columns[row])
            self._write_address(words, whole)
            words += [order.start * row.spec.nbytes, order.step * row.spec.nbytes]
        return start

    def _write_address(self, words: list[int], buffer: Buffer | None) -> None:
        if buffer is None:
            words += [table.ABSOLUTE, _ALWAYS.ctypes.data]
        elif buffer in self._columns:
            words += [self._columns[buffer], 0]
        elif (offset := self.schedule.shared.offsets.get(buffer)) is not None:
            words += [table.ABSOLUTE, offset]
            self._arena_words.append(len(words) - 1)
        else:
            words += [table.ABSOLUTE, 0]
            self._state_words[buffer].append(len(words) - 1)

    def _bind_arena(self) -> None:
        """Point the calls at the arena, which moves when another program needs a larger one."""
        if shift := self._arena.address - self._arena_address:
            self._words[self._arena_words] += shift
            self._control[table.FIRST_SCRATCH] += shift
            self._arena_address += shift

    def _bind_states(self) -> None:
        """Point the calls at each state's memory, which is new once it was assigned or shared outside."""
        updates = self.graph.updates
        for tensor, buffer in self.graph.states.items():
            if self._bound.get(tensor) is not tensor.value or (not tensor.owned and tensor in updates):
                borrowed = tensor not in updates and tensor.array.flags.c_contiguous
                array = self._bound[tensor] = tensor.array if borrowed else tensor.writable_array()
                self._words[self._state_words[buffer]] = array.ctypes.data

    def _raise_fault(self) -> None:
        address, value = (int(self._control[word]) for word in (table.FAULT_CALL, table.FAULT_VALUE))
        self._control[table.FAULT_CALL] = 0
        check = self._records[(address - self._words.ctypes.data) // _WORD].check
        assert check
        raise check.error(value)

"""Static mode on a GPU: the step is captured once as a CUDA graph, and replayed."""

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from lockgrad.backends.cpu import CpuBackend
from lockgrad.backends.cuda.codegen import MOVE, KernelSource, source_of
from lockgrad.backends.cuda.codegen.builder import THREADS
from lockgrad.backends.cuda.driver import Driver
from lockgrad.backends.cuda.gpu import Allocation, Gpu, GpuArray
from lockgrad.backends.cuda.schedule import BlasCall, Call, CudaSchedule, HostStage
from lockgrad.compiler.kernel import Loop
from lockgrad.compiler.ops import ceil_div
from lockgrad.compiler.plan import Buffer, Launch, LaunchPlan
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import INT64, UINT8, Array, Spec
from lockgrad.ir.graph import Graph
from lockgrad.runtime import Indexed, Program

_WORD = 8
_BYTES_PER_THREAD = 16


class Dispatcher:
    """Hands a schedule's calls to the GPU, and raises for the bad ids that they find."""

    def __init__(self, gpu: Gpu, schedule: CudaSchedule, *also: KernelSource, tf32: bool) -> None:
        self._gpu, self._tf32 = gpu, tf32
        self.functions = gpu.functions([*schedule.sources, *also])
        launches = [call for call in schedule.calls if isinstance(call, Launch)]
        self._sources = {launch: source_of(launch.kernel) for launch in launches}
        self._checks = {launch: launch.check for launch in launches if launch.check}
        # The number of the check that failed, counted from 1, and the bad id.
        self._fault = gpu.upload(np.zeros(2, INT64)) if self._checks else None
        if len(launches) < len(schedule.calls):
            gpu.start_blas()

    def send(self, calls: Iterable[Call], addresses: Mapping[Buffer, int]) -> None:
        """Queue the calls on the GPU's stream, without waiting for them."""
        for call in calls:
            if isinstance(call, BlasCall):
                right, left = (addresses[buffer] + offset for buffer, offset in (call.right, call.left))
                self._gpu.driver.multiply(call.shape, right, left, addresses[call.result], tf32=self._tf32)
            else:
                self._launch(call, addresses)

    def raise_any_fault(self) -> None:
        """Raise if a check of ids has failed. No state has changed since, in that step or in later ones."""
        if self._fault is None:
            return
        number, value = self._fault.fetch().tolist()
        if number:
            self._gpu.driver.upload(self._fault.memory.address, np.zeros(2, INT64))
            raise [*self._checks.values()][number - 1].error(value)

    def _launch(self, launch: Launch, addresses: Mapping[Buffer, int]) -> None:
        kernel, source = launch.kernel, self._sources[launch]
        fault = self._fault.memory.address if self._fault else 0
        taken = max(each.argument for each in kernel.addresses()) + 1 if isinstance(kernel, Loop) else None
        arguments = [addresses[launch.guard] if launch.guard else 0, fault if launch.writes_state else 0]
        arguments += [addresses[buffer] for buffer in launch.arguments[:taken]]
        if launch.check:
            arguments += [fault, [*self._checks].index(launch) + 1]
        self._gpu.driver.launch(self.functions[source.name], (source.blocks, 1), arguments)


class StepFeeder:
    """Moves the inputs and outputs of a series of steps, since a CUDA graph holds fixed addresses.

    The graph's first kernel moves a step's inputs to their places, and its last moves the outputs away, as a
    table on the GPU says. The host writes that table once for the whole series.
    """

    def __init__(self, gpu: Gpu, graph: Graph, addresses: Mapping[Buffer, int]) -> None:
        self._gpu, self._graph, self._addresses = gpu, graph, addresses
        self._cursors = gpu.allocate(2 * _WORD)
        self._sent = self._returned = gpu.allocate(0)
        self._outputs: dict[str, tuple[int, Spec]] = {}
        """Where each output lies among the returned bytes, for all steps."""

    def launch_move(self, function: object, *, outputs: bool) -> None:
        buffers = (self._graph.outputs if outputs else self._graph.inputs).values()
        largest = max((buffer.spec.nbytes for buffer in buffers), default=0)
        blocks = min(max(ceil_div(largest, _BYTES_PER_THREAD * THREADS), 1), MOVE.blocks)
        cursors = [self._cursors.address, self._cursors.address + _WORD]
        grid = (blocks, max(len(buffers), 1))
        self._gpu.driver.launch(function, grid, cursors[::-1] if outputs else cursors)

    def send(self, inputs: Mapping[str, Indexed], count: int) -> None:
        graph, steps = self._graph, np.arange(count)
        first_output = max(len(graph.inputs), 1)
        table = np.zeros((count, first_output + max(len(graph.outputs), 1), 3), INT64)
        fresh = {name: inputs[name].array for name in graph.inputs if not inputs[name].lasting}
        places, size = _laid_out({name: array.nbytes for name, array in fresh.items()}, table.nbytes)
        self._sent = self._at_least(self._sent, size)
        for row, (name, buffer) in enumerate(graph.inputs.items()):
            start = self._sent.address + places[name] if name in fresh else self._kept(inputs[name].array)
            table[:, row] = 0, self._addresses[buffer], buffer.spec.nbytes
            table[:, row, 0] = start + inputs[name].order.astype(INT64) * buffer.spec.nbytes
        self._lay_out_outputs(count)
        for row, (name, buffer) in enumerate(graph.outputs.items(), first_output):
            table[:, row] = self._addresses[buffer], 0, buffer.spec.nbytes
            table[:, row, 1] = self._returned.address + self._outputs[name][0] + steps * buffer.spec.nbytes
        parcel = np.empty(size, UINT8)
        for start, array in ((0, table), *((places[name], array) for name, array in fresh.items())):
            _view(parcel, start, Spec(array.shape, array.dtype))[...] = array
        self._gpu.driver.upload(self._sent.address, parcel)
        self._gpu.driver.upload(self._cursors.address, np.array([self._sent.address], INT64))

    def receive(self) -> dict[str, Array]:
        """The outputs of all the steps, once the last has run."""
        size = max((start + spec.nbytes for start, spec in self._outputs.values()), default=0)
        parcel = np.empty(size, UINT8)
        self._gpu.driver.download(parcel, self._returned.address)
        return {name: _view(parcel, *place) for name, place in self._outputs.items()}

    def _lay_out_outputs(self, count: int) -> None:
        specs = {name: Spec((count, *each.shape), each.dtype) for name, each in self._graph.outputs.items()}
        places, size = _laid_out({name: spec.nbytes for name, spec in specs.items()}, 0)
        self._outputs = {name: (places[name], spec) for name, spec in specs.items()}
        self._returned = self._at_least(self._returned, size)

    def _kept(self, array: Array) -> int:
        return self._gpu.kept_for(array, functools.partial(self._gpu.upload, array)).memory.address

    def _at_least(self, memory: Allocation, size: int) -> Allocation:
        return memory if size <= memory.size else self._gpu.allocate(max(size, 2 * memory.size))


def _laid_out(sizes: Mapping[str, int], start: int) -> tuple[dict[str, int], int]:
    """The offsets of blocks of these sizes, laid one after the other from `start`, and their end."""
    places = {}
    for name, size in sizes.items():
        places[name] = start
        start += ceil_div(size, _WORD) * _WORD
    return places, start


def _view(parcel: Array, start: int, spec: Spec) -> Array:
    return parcel[start : start + spec.nbytes].view(spec.dtype).reshape(spec.shape)


class HostProgram:
    """A host stage, compiled for the CPU. It uses tables where they lie, and copies of the GPU's buffers."""

    def __init__(self, stage: HostStage, graph: Graph, threads: int | None) -> None:
        tables = {buffer: tensor for tensor, buffer in graph.states.items() if tensor.on_host}
        copied = (buffer for buffer in stage.shared if buffer not in tables)
        self._copies = {buffer: Tensor(Deferred.filled(buffer.spec, 0)) for buffer in copied}
        self._written = {buffer for launch in stage.launches for buffer in launch.writes}
        states = {(self._copies | tables)[buffer]: buffer for buffer in stage.shared}
        updates = {tensor: buffer for tensor, buffer in states.items() if buffer in self._written}
        plan = LaunchPlan(Graph([], {}, states, updates, {}), [*stage.launches])
        self._program = CpuBackend(plan, "native", threads).build()
        self._program.claim_memory()

    def run(self, driver: Driver, addresses: Mapping[Buffer, int]) -> None:
        driver.wait()
        for buffer, copy in self._copies.items():  # Also those to be written: a branch may leave them alone.
            driver.download(copy.array, addresses[buffer])
        self._program.run({}, 1)
        for buffer, copy in self._copies.items():
            if buffer in self._written:
                driver.upload(addresses[buffer], copy.array)


class CudaProgram(Program):
    def __init__(self, gpu: Gpu, schedule: CudaSchedule, threads: int | None, *, tf32: bool) -> None:
        self._gpu, self._schedule, self._graph = gpu, schedule, schedule.plan.graph
        gpu.tidy()
        self._dispatcher = Dispatcher(gpu, schedule, MOVE, tf32=tf32)
        self._arena = gpu.allocate(schedule.arena.size)
        self._homes = {tensor: _home(gpu, tensor) for tensor in self._graph.states}
        self._addresses = {buffer: self._arena.address + at for buffer, at in schedule.arena.offsets.items()}
        self._addresses |= {self._graph.states[x]: home.memory.address for x, home in self._homes.items()}
        self._addresses = schedule.with_rows(self._addresses)
        self._feeder = StepFeeder(gpu, self._graph, self._addresses)
        self._bring_states()
        self._host_programs = [HostProgram(stage, self._graph, threads) for stage in schedule.host_stages]
        # cuBLAS loads its kernels when they are first used, which must not happen during a capture.
        self._dispatcher.send((x for x in schedule.calls if isinstance(x, BlasCall)), self._addresses)
        self._stages = [
            gpu.capture(self, functools.partial(self._send_stage, number))
            for number in range(len(schedule.stages))
        ]

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        with self._gpu.lock:
            self._bring_states()
            for tensor in self._graph.updates:
                if not tensor.on_host:
                    self._homes[tensor].original = None
            self._feeder.send(inputs, count)
            if self._host_programs:
                for _ in range(count):
                    self._step_with_host()
            else:
                self._gpu.driver.replay(self._stages[0], count)
            outputs = self._feeder.receive()
            self._dispatcher.raise_any_fault()
        return outputs

    def _step_with_host(self) -> None:
        driver = self._gpu.driver
        driver.replay(self._stages[0], 1)
        for program, stage in zip(self._host_programs, self._stages[1:], strict=True):
            self._dispatcher.raise_any_fault()
            program.run(driver, self._addresses)
            driver.replay(stage, 1)

    def _send_stage(self, number: int) -> None:
        move, stages = self._dispatcher.functions[MOVE.name], self._schedule.stages
        if number == 0:
            self._feeder.launch_move(move, outputs=False)
        self._dispatcher.send(stages[number], self._addresses)
        if number == len(stages) - 1:
            self._feeder.launch_move(move, outputs=True)

    def _bring_states(self) -> None:
        """Move each state back to its home, which it leaves when it is read or assigned outside a step."""
        for tensor, home in self._homes.items():
            if tensor.on_host:
                assert home.original is not None
                if tensor.value is not home.original:
                    home.original[...] = tensor.array
                    tensor.move_into(home.original)
            elif tensor.value is not home:
                self._gpu.driver.upload(home.memory.address, tensor.array)
                home.original = tensor.array
                tensor.move_into(home)


def _home(gpu: Gpu, tensor: Tensor) -> GpuArray:
    """Where all programs expect a tensor. One on the host has its `original` in memory that kernels reach."""

    def on_host() -> GpuArray:
        memory = gpu.allocate_on_host(tensor.spec.nbytes)
        assert memory.on_host is not None
        return GpuArray(gpu, tensor.spec, memory, memory.on_host.view(tensor.dtype).reshape(tensor.shape))

    return gpu.kept_for(tensor, on_host if tensor.on_host else lambda: gpu.empty(tensor.spec))

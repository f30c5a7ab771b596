"""Static mode on a GPU: the step is captured once as a CUDA graph, and replayed."""

import functools
from collections.abc import Mapping

from lockgrad.backends.cuda.blas import BlasCall
from lockgrad.backends.cuda.calls import Caller
from lockgrad.backends.cuda.codegen import MOVE
from lockgrad.backends.cuda.gpu import Gpu, GpuArray
from lockgrad.backends.cuda.host import HostProgram
from lockgrad.backends.cuda.schedule import Schedule
from lockgrad.backends.cuda.series import Series
from lockgrad.core.dtypes import Array
from lockgrad.core.tensor import Tensor
from lockgrad.graph.program import Indexed, Program


class CudaProgram(Program):
    def __init__(self, gpu: Gpu, schedule: Schedule, threads: int | None, *, tf32: bool) -> None:
        self._gpu, self._schedule, self._graph = gpu, schedule, schedule.plan.graph
        gpu.tidy()
        self._caller = Caller(gpu, schedule, MOVE, tf32=tf32)
        self._arena = gpu.allocate(schedule.arena.size)
        self._homes = {tensor: _home(gpu, tensor) for tensor in self._graph.states}
        self._addresses = {buffer: self._arena.address + at for buffer, at in schedule.arena.offsets.items()}
        self._addresses |= {
            self._graph.states[each]: home.memory.address for each, home in self._homes.items()
        }
        self._series = Series(gpu, self._graph, self._addresses)
        self._bring_states()
        self._host_programs = [HostProgram(part, self._graph, threads) for part in schedule.host_parts]
        # cuBLAS loads its kernels when they are first used, which must not happen during a capture.
        self._caller.send((call for call in schedule.calls if isinstance(call, BlasCall)), self._addresses)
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
            self._series.send(inputs, count)
            if self._host_programs:
                for _ in range(count):
                    self._step_with_host()
            else:
                self._gpu.driver.replay(self._stages[0], count)
            outputs = self._series.receive()
            self._caller.raise_any_fault()
        return outputs

    def _step_with_host(self) -> None:
        driver = self._gpu.driver
        driver.replay(self._stages[0], 1)
        for program, stage in zip(self._host_programs, self._stages[1:], strict=True):
            self._caller.raise_any_fault()
            program.run(driver, self._addresses)
            driver.replay(stage, 1)

    def _send_stage(self, number: int) -> None:
        move, stages = self._caller.functions[MOVE.name], self._schedule.stages
        if number == 0:
            self._series.launch_move(move, outputs=False)
        self._caller.send(stages[number], self._addresses)
        if number == len(stages) - 1:
            self._series.launch_move(move, outputs=True)

    def _bring_states(self) -> None:
        """A tensor leaves its home when it is read or assigned outside a step."""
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

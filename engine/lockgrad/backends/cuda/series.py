"""The inputs and outputs of a series of steps.

A graph holds fixed addresses. So its first kernel moves a step's inputs to their places, and its last
moves the outputs away, as a table on the GPU says. The host writes that table once for the whole series.
"""

import functools
from collections.abc import Mapping

import numpy as np

from lockgrad.backends.cuda.codegen import MOVE
from lockgrad.backends.cuda.codegen.code import THREADS, parts
from lockgrad.backends.cuda.gpu import Allocation, Gpu
from lockgrad.compiler.plan import Buffer
from lockgrad.core.dtypes import INT64, UINT8, Array, Spec
from lockgrad.graph.graph import Graph
from lockgrad.graph.program import Indexed

_WORD = 8
_BYTES_PER_THREAD = 16


class Series:
    def __init__(self, gpu: Gpu, graph: Graph, addresses: Mapping[Buffer, int]) -> None:
        self._gpu, self._graph, self._addresses = gpu, graph, addresses
        self._cursors = gpu.allocate(2 * _WORD)
        self._sent = self._returned = gpu.allocate(0)
        self._outputs: dict[str, tuple[int, Spec]] = {}
        """Where each lies among the returned bytes, for all steps."""

    def launch_move(self, function: object, *, outputs: bool) -> None:
        buffers = (self._graph.outputs if outputs else self._graph.inputs).values()
        largest = max((buffer.spec.nbytes for buffer in buffers), default=0)
        blocks = min(max(parts(largest, _BYTES_PER_THREAD * THREADS), 1), MOVE.blocks)
        cursors = [self._cursors.address, self._cursors.address + _WORD]
        self._gpu.driver.launch(
            function, (blocks, max(len(buffers), 1)), cursors[::-1] if outputs else cursors
        )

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
        """Waits for the last step."""
        parcel = np.empty(
            max((start + spec.nbytes for start, spec in self._outputs.values()), default=0), UINT8
        )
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
    """The offset of each, one after the other, and their end."""
    places = {}
    for name, size in sizes.items():
        places[name] = start
        start += parts(size, _WORD) * _WORD
    return places, start


def _view(parcel: Array, start: int, spec: Spec) -> Array:
    return parcel[start : start + spec.nbytes].view(spec.dtype).reshape(spec.shape)

"""Eager and graph mode on a GPU. Each op is compiled alone, by the same compiler as a whole step."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from lockgrad.backends.cuda.gpu import Gpu, GpuArray, open_gpu
from lockgrad.backends.cuda.program import Dispatcher
from lockgrad.backends.cuda.schedule import CudaSchedule
from lockgrad.compiler.plan import make_plan
from lockgrad.core.context import changed, context, no_grad
from lockgrad.core.functions import zeros
from lockgrad.core.storage import DeviceValue, EagerDevice
from lockgrad.core.tensor import Tensor, take
from lockgrad.core.tracing import StepFunction
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.op import Constant, Op, State
from lockgrad.ir.ops.rows import Scatter
from lockgrad.ir.ops.views import Reshape
from lockgrad.ir.scan import Scan
from lockgrad.runtime import EagerProgram, Indexed

_IN_PLACE = Scatter(in_place=True)
_SKIPPED = Tensor(0)


@dataclass(frozen=True)
class GpuOps(EagerDevice):
    gpu: Gpu
    tf32: bool

    def holds(self, value: object) -> bool:
        return isinstance(value, GpuArray) and value.gpu is self.gpu

    def place(self, array: Array) -> DeviceValue:
        copy = self.gpu.upload(array)
        copy.original = array
        return copy

    def compute(self, op: Op, *inputs: GpuArray) -> DeviceValue:  # type: ignore[override]
        specs = tuple(each.spec for each in inputs)
        if isinstance(op, Constant):
            return self.place(op.compute())
        if isinstance(op, Scan):
            results = _scan(op, [*map(Tensor.wrap, inputs)])
            return cast(DeviceValue, tuple(each.value for each in results))
        if isinstance(op, Reshape):
            return GpuArray(self.gpu, op.spec(*specs), inputs[0].memory)
        schedule, dispatcher = _compiled(self, op, specs)
        graph = schedule.plan.graph
        result = inputs[0] if op == _IN_PLACE else self.gpu.empty(op.spec(*specs))
        result.original = None
        arena = self.gpu.allocate(schedule.arena.size)
        addresses = {buffer: arena.address + offset for buffer, offset in schedule.arena.offsets.items()}
        addresses |= {buffer: inputs[position].memory.address for position, buffer in graph.states.items()}
        addresses |= dict.fromkeys(graph.outputs.values(), result.memory.address)
        dispatcher.send(schedule.calls, addresses)
        dispatcher.raise_any_fault()
        return result


@functools.lru_cache(maxsize=4096)
def _compiled(ops: GpuOps, op: Op, specs: tuple[Spec, ...]) -> tuple[CudaSchedule, Dispatcher]:
    """A step of this one op. Its operands are states, each keyed by its position."""
    states = {position: Node(State(position, spec), (), spec) for position, spec in enumerate(specs)}
    node = Node(op, tuple(states.values()), op.spec(*specs))
    updates, outputs = ({0: node}, {}) if op == _IN_PLACE else ({}, {"result": node})
    schedule = CudaSchedule(make_plan(Graph([*node.inputs, node], {}, states, updates, outputs)))
    return schedule, Dispatcher(ops.gpu, schedule, tf32=ops.tf32)


class GpuEagerProgram(EagerProgram):
    """Eager mode on a GPU for a function, and graph mode for a function's trace."""

    def __init__(self, step: StepFunction | Graph, number: int, *, tf32: bool) -> None:
        super().__init__(_as_function(step) if isinstance(step, Graph) else step)
        self._ops = GpuOps(open_gpu(number), tf32)

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        with self._ops.gpu.lock, changed(context, device=self._ops):
            return super().run(inputs, count)


def _as_function(graph: Graph) -> StepFunction:
    """The traced step as eager ops again, so that graph mode has eager mode's kernels and its bits."""

    def step(**inputs: Tensor) -> dict[str, Tensor]:
        given = {node: inputs[name] for name, node in graph.inputs.items()}
        values = _evaluate(graph, given | {node: tensor for tensor, node in graph.states.items()})
        # A result may be the old value of a state that is assigned first.
        results = {node: Tensor(values[node].value) for node in graph.results}
        for tensor, node in graph.updates.items():
            if values[node] is not tensor:
                tensor.assign(results[node])
        return {name: results[node] for name, node in graph.outputs.items()}

    return step


def _evaluate(graph: Graph, given: Mapping[Node, Any]) -> Mapping[Node, Any]:
    def apply(node: Node, operands: list[Any]) -> Any:
        with changed(context, scope=node.scope, placement=node.placement):
            return _apply(node.op, operands)

    with no_grad():
        return graph.evaluate(given, apply)


def _apply(op: Op, operands: list[Any]) -> Any:
    if isinstance(op, Merge | TupleItem):  # These only pick one of their operands.
        return op.compute(*operands)
    if not operands:
        return Tensor.generate(op)
    # A collective waits for the one before it, which may lie in a branch that did not run.
    first, *others = (_SKIPPED if each is None else each for each in operands)
    if isinstance(op, Scan):
        return _scan(op, [first, *others])
    if op == _IN_PLACE:
        first.assign_rows(*others)
        return first
    return first.apply(op, *others)


def _scan(op: Scan, inputs: list[Tensor]) -> list[Tensor]:
    carries, stacks = (
        [x.detach() for x in inputs[: op.carried]],
        [zeros(*x) for x in op.specs()[op.carried :]],
    )
    for row in map(Tensor, op.iterations.order):
        rows = [take(each, row) for each in inputs[op.carried : op.first_shared]]
        given = zip(op.body.inputs.values(), (*carries, *rows, *inputs[op.first_shared :]), strict=True)
        results = [*map(_evaluate(op.body, dict(given)).__getitem__, op.body.outputs.values())]
        carries = results[: op.carried]
        for stack, value in zip(stacks, results[op.carried :], strict=True):
            stack.assign_rows(row[None], value[None])
    return [*carries, *stacks]

"""Finds the op that first gave a NaN or an infinity, by running one step op by op."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np

from lockgrad.core.context import Trace
from lockgrad.core.tracing import StepFunction, trace_step
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.node import Node, TupleItem, TupleOp
from lockgrad.ir.ops.elementwise import Elementwise
from lockgrad.ir.ops.op import Op
from lockgrad.ir.scan import Scan
from lockgrad.runtime import Interpreter


@dataclass(frozen=True, kw_only=True)
class OpLocation:
    """Where an op stands in the user's model."""

    op: str
    scope: str
    line: tuple[str, int] | None
    """The file and the line of the user's code that called it, if any did."""
    is_gradient: bool = False
    """Whether the NaN or infinity arose in this op's gradient, and not in the op itself."""


@dataclass(frozen=True, kw_only=True)
class NonFiniteOp:
    """The first op of a step whose result is NaN or infinite."""

    place: OpLocation
    value: float
    operands: tuple[float, ...]
    """The operands that gave `value`, if the op works element by element."""
    reaches_output: bool = False
    """Whether it spoiled a result of the step, and not only the state that the step leaves."""

    @property
    def overflows(self) -> bool:
        """Whether a number grew too large. Otherwise the op met a pole, as 1/0 does, or left its domain."""
        return bool(np.isinf(self.value)) and not any(abs(operand) in (0, 1) for operand in self.operands)


def find_non_finite(function: StepFunction, inputs: Mapping[str, Array]) -> NonFiniteOp | None:
    """Run one step, and find the op behind any NaN or infinity in its outputs or its new state.

    A NaN that the step discards, as `where` may, is no fault. Nor is an infinity that it is given: a mask.
    Only sparse updates are made, in place, so the state is not fit for further training.
    """
    trace = _LocatingTrace()
    graph = trace_step(function, {name: Spec(each.shape, each.dtype) for name, each in inputs.items()}, trace)
    faults: dict[Node, NonFiniteOp] = {}

    def watch(node: Node, values: Mapping[Node, Array]) -> None:
        if fault := _fault_of(node, trace.places[node], values, faults):
            faults[node] = fault

    Interpreter(graph).evaluate(inputs, watch)
    spoiled = [node for node in graph.results if node in faults]
    return next((replace(faults[x], reaches_output=x in graph.outputs.values()) for x in spoiled), None)


def _fault_of(
    node: Node, place: OpLocation, values: Mapping[Node, Array], faults: Mapping[Node, NonFiniteOp]
) -> NonFiniteOp | None:
    """The fault that the node's value inherits from an input, or else its own. None if it is finite."""
    is_tuple = isinstance(node.op, TupleOp)
    result = np.concatenate(values[node], axis=None) if is_tuple else np.asarray(values[node])
    if result.dtype.kind != "f" or np.isfinite(result).all():
        return None
    if isinstance(node.op, TupleItem):
        return faults.get(node.inputs[0])
    inputs = {each: np.asarray(values[each]) for each in node.inputs if each in values}
    has_nan = np.isnan(result).any()
    where = np.unravel_index((np.isnan(result) if has_nan else np.isinf(result)).argmax(), result.shape)
    operands: tuple[float, ...] = ()
    if isinstance(node.op, Elementwise):
        inputs = {each: np.broadcast_to(value, result.shape)[where] for each, value in inputs.items()}
        operands = tuple(float(inputs[each]) for each in node.inputs)
    spoiled = [each for each, value in inputs.items() if not np.isfinite(value).all()]
    if inherited := next((faults[each] for each in spoiled if each in faults), None):
        return inherited
    if not has_nan and (spoiled or not inputs):
        return None
    if isinstance(node.op, Scan) and (
        inner := _fault_in_body(node.op, place, [*map(values.get, node.inputs)])
    ):
        return inner
    # A sum of finite terms is NaN only if it overflowed both ways.
    value = float(result[where]) if operands or spoiled or not inputs else np.inf
    return NonFiniteOp(place=place, value=value, operands=operands)


def _fault_in_body(scan: Scan, place: OpLocation, inputs: list[Any]) -> NonFiniteOp | None:
    """The fault behind the first value that an iteration hands on. Its line is that of the whole scan."""
    faults: dict[Node, NonFiniteOp] = {}
    handed_on: list[NonFiniteOp] = []

    def compute(node: Node, operands: list[Any]) -> Any:
        values = {
            source: each for source, each in zip(node.inputs, operands, strict=True) if each is not None
        }
        values[node] = node.op.compute(*operands)
        faults.pop(node, None)
        if fault := _fault_of(node, replace(place, op=str(node.op).partition("<")[0]), values, faults):
            faults[node] = fault
            handed_on.extend([fault] * (node in scan.body.results))
        return values[node]

    scan.run(inputs, compute)
    return next(iter(handed_on), None)


class _LocatingTrace(Trace):
    """A trace that notes the place of each node."""

    unrolls = True

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Node, OpLocation] = {}

    def record(self, op: Op, *inputs: Node) -> Node:
        node = super().record(op, *inputs)
        if node not in self.places:
            if self.differentiating:
                place = replace(self.places[self.differentiating], is_gradient=True)
            else:
                place = OpLocation(op=str(op).partition("<")[0], scope=node.scope, line=_users_line())
            self.places[node] = place
        return node


def _users_line() -> tuple[str, int] | None:
    """The innermost caller within `find_non_finite` that is part of neither lockgrad, NumPy nor Python."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not find_non_finite.__code__:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("lockgrad", "lockgrad_cli", "numpy", *sys.stdlib_module_names):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None

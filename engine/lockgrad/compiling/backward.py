"""Gradients through a compiled function that is differentiated outside it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lockgrad.core.autograd import dense, history, parts_of, record_op, vjp, with_parts
from lockgrad.core.context import Trace, context, enable_grad
from lockgrad.core.functions import zeros
from lockgrad.core.mutable_array import ArrayValue
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Gradient, Tensor, placeholder
from lockgrad.errors import GradientError, user_line
from lockgrad.ir.dtypes import Array
from lockgrad.ir.graph import Graph
from lockgrad.runtime import Program


def history_in_trace(result: Tensor) -> tuple[list[Tensor], set[Tensor]]:
    """The history of a traced tensor, in which a tensor that was computed before the trace is a leaf."""
    return history(result, _is_from_outside)


def _is_from_outside(tensor: Tensor) -> bool:
    return not tensor.traced


@dataclass(frozen=True)
class SavedCall:
    """All that a result of one call depends on, as it was at that call."""

    inputs: Mapping[str, Array]
    states: Mapping[Tensor, ArrayValue]


class BackwardStep:
    """From the gradient of one result to those of its leaves. It computes the forward pass again.

    It is traced and compiled when it is first needed, which for most results is never.
    """

    def __init__(
        self, trace: Trace, result: Tensor, leaves: Sequence[Tensor], build: Callable[[Graph], Program]
    ) -> None:
        self._trace, self._result, self._leaves, self._build = trace, result, leaves, build
        needed = Graph(trace.nodes, trace.inputs, trace.states, {}, {"result": result.node}).pruned()
        self._inputs = [*needed.inputs]
        self._copies = {state: Tensor(Deferred.filled(state.spec, 0)) for state in needed.states}
        """The tensors that the step reads in place of the states, which may have changed since the call."""
        self._gradient_name = f"result gradient {len(trace.inputs)}"
        self._gradient = placeholder(trace, self._gradient_name, *result.spec)
        self._gradient.requires_grad = True

    def before_call(self, inputs: Mapping[str, Array]) -> SavedCall:
        kept = {name: inputs[name].copy() for name in self._inputs}
        return SavedCall(kept, {state: state.snapshot() for state in self._copies})

    def record(self, result: Tensor, leaves: tuple[Tensor, ...], call: SavedCall) -> None:
        """Let gradients flow from a call's result to the tensors that were its leaves."""
        last: dict[Tensor, list[Gradient]] = {}  # One run gives the gradients of all the leaves.

        def rule(position: int, gradient: Tensor) -> Gradient:
            if context.trace is not None:
                raise GradientError(
                    f"{user_line()}: a gradient inside a compiled function cannot go on through the result "
                    "of an earlier compiled call; make that call inside, or detach its result"
                )
            saved = SavedCall({**call.inputs, self._gradient_name: gradient.array}, call.states)
            if gradient not in last:
                last.clear()
                last[gradient] = self._run(saved)
            if not context.records_gradients:
                return last[gradient][position]
            share: Tensor = dense(last[gradient][position]).detach()
            self._next_order[position].record(share, (*leaves, gradient), saved)
            return share

        record_op(result, rule, leaves, [])

    def _run(self, call: SavedCall) -> list[Gradient]:
        program, gradients, names = self._compiled
        for state, copy in self._copies.items():
            copy.value = call.states[state]
        outputs = program.run_once(call.inputs)
        return [with_parts(each, lambda part: Tensor.wrap(outputs[names[part]])) for each in gradients]

    def _traced_gradients(self, create_graph: bool) -> list[Gradient]:
        found = vjp(self._result, self._gradient, self._leaves, create_graph, _is_from_outside)
        return [found[leaf] if leaf in found else zeros(*leaf.spec) for leaf in self._leaves]

    @functools.cached_property
    def _compiled(self) -> tuple[Program, list[Gradient], dict[Tensor, str]]:
        with self._trace as trace:
            gradients = self._traced_gradients(create_graph=False)
            parts = [part for gradient in gradients for part in parts_of(gradient)]
            names = {part: f"gradient {number}" for number, part in enumerate(parts)}
            outputs = {name: part.node for part, name in names.items()}
        states = {self._copies.get(state, state): node for state, node in trace.states.items()}
        return self._build(Graph(trace.nodes, trace.inputs, states, {}, outputs).pruned()), gradients, names

    @functools.cached_property
    def _next_order(self) -> list["BackwardStep"]:
        """For each leaf, the step that differentiates its gradient. The result's gradient is a leaf there."""
        with self._trace as trace, enable_grad():
            gradients, leaves = self._traced_gradients(create_graph=True), [*self._leaves, self._gradient]
            steps = [BackwardStep(trace, dense(each), leaves, self._build) for each in gradients]
        for step in steps:
            step._copies = self._copies
        return steps

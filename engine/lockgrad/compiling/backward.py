"""Gradients through a compiled function whose `backward` is called outside it."""

import functools
from collections.abc import Callable, Mapping, Sequence

from lockgrad.core.autograd import CustomRule, parts_of, vjp, with_parts
from lockgrad.core.context import Trace, context
from lockgrad.core.mutable_array import ArrayValue
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Gradient, Tensor, placeholder
from lockgrad.errors import GradientError, user_line
from lockgrad.ir.dtypes import Array
from lockgrad.ir.graph import Graph
from lockgrad.runtime import Program

_RESULT_GRADIENT = "result gradient"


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

    def before_call(self, inputs: Mapping[str, Array]) -> CustomRule:
        """The gradient rule of a call that is about to run. It keeps all that the result depends on."""
        kept = {name: inputs[name].copy() for name in self._inputs}
        states = {copy: state.snapshot() for state, copy in self._copies.items()}
        last: dict[Tensor, list[Gradient]] = {}  # One run gives the gradients of all the leaves.

        def rule(position: int, gradient: Tensor) -> Gradient:
            if context.trace is not None:
                raise GradientError(
                    f"{user_line()}: `backward` inside a compiled function cannot go on through the result "
                    "of an earlier compiled call; make that call inside, or detach its result"
                )
            if gradient not in last:
                last.clear()
                last[gradient] = self._run({**kept, _RESULT_GRADIENT: gradient.array}, states)
            return last[gradient][position]

        return rule

    def _run(self, inputs: Mapping[str, Array], states: Mapping[Tensor, ArrayValue]) -> list[Gradient]:
        program, gradients, names = self._compiled
        for copy, value in states.items():
            copy.value = value
        outputs = program.run_once(inputs)
        return [with_parts(each, lambda part: Tensor.wrap(outputs[names[part]])) for each in gradients]

    @functools.cached_property
    def _compiled(self) -> tuple[Program, list[Gradient], dict[Tensor, str]]:
        with self._trace as trace:
            found = vjp(self._result, placeholder(trace, _RESULT_GRADIENT, *self._result.spec))
            gradients = [found[leaf] for leaf in self._leaves]
            parts = [part for gradient in gradients for part in parts_of(gradient)]
            names = {part: f"gradient {number}" for number, part in enumerate(parts)}
            outputs = {name: part.node for part, name in names.items()}
        states = {self._copies.get(state, state): node for state, node in trace.states.items()}
        return self._build(Graph(trace.nodes, trace.inputs, states, {}, outputs).pruned()), gradients, names

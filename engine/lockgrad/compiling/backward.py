"""Gradients through a compiled function whose `backward` is called outside it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lockgrad.core.autograd import vjp
from lockgrad.core.context import Trace, context
from lockgrad.core.gradients import CustomGradient
from lockgrad.core.mutable_array import ArrayValue
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Gradient, Tensor, placeholder
from lockgrad.core.trees import members, tensors_in, with_members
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
        self.leaves, self._trace, self._result, self._build = leaves, trace, result, build
        needed = Graph(trace.nodes, trace.inputs, trace.states, {}, {"result": result.node}).pruned()
        self._inputs, self._states = [*needed.inputs], [*needed.states]

    def before_call(self, inputs: Mapping[str, Array]) -> "CompiledCall":
        """The op for a call that is about to run, which keeps all that the result depends on as it is now."""
        kept = {name: inputs[name].copy() for name in self._inputs}
        return CompiledCall(self, kept, [state.snapshot() for state in self._states])

    def run(
        self, gradient: Tensor, inputs: Mapping[str, Array], states: Sequence[ArrayValue]
    ) -> list[Gradient]:
        program, copies, gradients, names = self._compiled
        for copy, value in zip(copies, states, strict=True):
            copy.value = value
        outputs = program.run_once({**inputs, _RESULT_GRADIENT: gradient.array})

        def filled(part: Any) -> Any:
            if isinstance(part, Tensor):
                return Tensor(outputs[names[part]], copy=False)
            parts = members(part)
            return (
                part
                if parts is None
                else with_members(part, {key: filled(each) for key, each in parts.items()})
            )

        return [*map(filled, gradients)]

    @functools.cached_property
    def _compiled(self) -> tuple[Program, list[Tensor], list[Gradient], dict[Tensor, str]]:
        trace, result = self._trace, self._result
        with trace:
            found = vjp(result, placeholder(trace, _RESULT_GRADIENT, *result.spec))
            gradients = [found[leaf] for leaf in self.leaves]
            names = {tensor: f"gradient {number}" for number, tensor in enumerate(tensors_in(gradients))}
            outputs = {name: tensor.node for tensor, name in names.items()}
        copies = {state: Tensor(Deferred.filled(state.spec, 0)) for state in self._states}
        states = {copies.get(state, state): node for state, node in trace.states.items()}
        program = self._build(Graph(trace.nodes, trace.inputs, states, {}, outputs).pruned())
        return program, [*copies.values()], gradients, names


@dataclass(frozen=True, eq=False)
class CompiledCall(CustomGradient):
    """One call of a compiled function, as the op that made one of its results from that result's leaves."""

    step: BackwardStep
    inputs: Mapping[str, Array]
    states: Sequence[ArrayValue]
    last: list[Any] = field(default_factory=list)
    """The last gradient of the result, and those of all the leaves, which one run gives together."""

    def gradient(self, position: int, gradient: Tensor) -> Gradient:
        if context.trace is not None:
            raise GradientError(
                f"{user_line()}: `backward` inside a compiled function cannot go on through the result of an "
                "earlier compiled call; make that call inside, or detach its result"
            )
        if not self.last or self.last[0] is not gradient:
            self.last[:] = gradient, self.step.run(gradient, self.inputs, self.states)
        found: Gradient = self.last[1][position]
        return found

"""The trace of one call of a compiled function, in which arguments and earlier gradients are inputs."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lockgrad.compiling.arguments import Call
from lockgrad.core.sparse import Gradient, RowGradient
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Node, Trace
from lockgrad.core.variable import as_gradient


class CallTrace(Trace):
    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        super().__init__()
        self.arguments: dict[Tensor, Node] = {}
        """The caller's tensors that the function gets as they are, each with the input that it stands for."""
        self.required_grad: dict[Tensor, bool] = {}
        """The `requires_grad` that each of those had before the call."""
        self.first_gradients: dict[Tensor, Gradient | None] = {}
        """The `grad` from before the call, of each tensor whose `grad` was read before it was set."""
        self.gradient_inputs: dict[Tensor, list[str]] = {}
        names = call.names(inspect.signature(function))
        self.values = [self._argument(call, place, name) for place, name in enumerate(names)]
        """What the function gets for each of the call's inputs."""

    def _argument(self, call: Call, place: int, name: str) -> Tensor:
        given, array = call.inputs[place], call.arrays[place]
        placeholder = self.placeholder(input_name(place), array.shape, array.dtype)
        node = self.inputs[input_name(place)]
        if not isinstance(given, Tensor):
            return call.stand_in(place, node, name)
        if given.origin is None:
            # The function may reach the same tensor in another way, and must find one value there.
            self.arguments[given], self.required_grad[given] = node, given.requires_grad
            return given
        placeholder.name, placeholder.requires_grad, placeholder.no_gradient = name, True, given.no_gradient
        return placeholder  # Its history lies outside the trace, and differs from call to call.

    def read(self, tensor: Tensor) -> Node:
        if tensor in self.arguments:
            return self.updates.get(tensor) or self.arguments[tensor]
        return super().read(tensor)

    def first_gradient(self, tensor: Tensor) -> Gradient | None:
        if tensor not in self.first_gradients:
            gradient = tensor.lasting_grad
            prefix = f"gradient {len(self.first_gradients)}"
            parts = [
                self.placeholder(f"{prefix}.{at}", *each.spec) for at, each in enumerate(parts_of(gradient))
            ]
            self.gradient_inputs[tensor] = [str(each.name) for each in parts]
            if isinstance(gradient, RowGradient):
                gradient = replace(gradient, ids=parts[0], rows=as_gradient(parts[1]))
            self.first_gradients[tensor] = as_gradient(parts[0]) if len(parts) == 1 else gradient
        return self.first_gradients[tensor]


def input_name(place: int) -> str:
    return f"input {place}"


def parts_of(gradient: Gradient | None) -> list[Tensor]:
    if isinstance(gradient, RowGradient):
        return [gradient.ids, gradient.rows]
    return [] if gradient is None else [gradient]

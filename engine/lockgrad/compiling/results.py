"""What a traced call hands back or stores, as templates that each later call fills with its own tensors."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockgrad.compiling.arguments import Call
from lockgrad.core.slots import IMMUTABLE, content
from lockgrad.core.tensor import Tensor
from lockgrad.core.trees import members, tensors_in, with_members

Template = Callable[[Call, Mapping[str, Tensor]], Any]
"""Makes a value for one call, from its arguments and from the step's outputs."""


@dataclass
class Templates:
    """Makes the templates of one trace, and collects the tensors that they need as outputs."""

    inputs: dict[Tensor, int]
    """The tensors that the function got for the call's inputs, with their places."""
    made_by_call: Callable[[Tensor], bool]
    earlier: Container[int]
    """The ids of the objects from before the trace."""
    outputs: dict[Tensor, str]
    constants: list[object]
    """The objects from before the trace that the templates hand out."""

    def of(self, value: Any) -> Template:
        if isinstance(value, Tensor):
            return self._of_tensor(value)
        if id(value) in self.earlier:
            self.constants.append(value)
            return lambda call, outputs: value
        if isinstance(value, np.ndarray):
            array = value.copy()
            return lambda call, outputs: array.copy()
        parts = members(value)
        if parts is None or not (isinstance(value, tuple | list | dict) or self.holds_tensors(value)):
            return lambda call, outputs: value
        templates = {key: self.of(part) for key, part in parts.items()}
        return lambda call, outputs: with_members(
            value, {key: template(call, outputs) for key, template in templates.items()}
        )

    def holds_tensors(self, value: object) -> bool:
        """Whether a value holds tensors that differ from call to call."""
        return any(each in self.inputs or self.made_by_call(each) for each in tensors_in(value))

    def hands_out(self, tensor: Tensor) -> bool:
        """Whether the caller has, or gets, a tensor for this one at each call."""
        return tensor in self.inputs or tensor in self.outputs

    def _of_tensor(self, tensor: Tensor) -> Template:
        if tensor in self.inputs:
            place = self.inputs[tensor]
            return lambda call, outputs: call.inputs[place]
        # What was computed in a branch has no value outside it, and says so when it is read.
        if not self.made_by_call(tensor) or tensor.node.guard is not None:
            self.constants.append(tensor)
            return lambda call, outputs: tensor
        name = self.outputs.setdefault(tensor, f"output {len(self.outputs)}")
        return lambda call, outputs: outputs[name]


def outline(value: Any, *, with_shapes: bool) -> object:
    """All of a stored value but its tensors' numbers, by which a guard tells that only those have changed."""
    if isinstance(value, Tensor):
        return value.spec if with_shapes else Tensor
    if isinstance(value, np.ndarray):
        return content(value)
    parts = members(value)
    if parts is not None and (isinstance(value, tuple | list | dict) or tensors_in(value)):
        return type(value), *parts, *(outline(part, with_shapes=with_shapes) for part in parts.values())
    return (type(value), value) if isinstance(value, IMMUTABLE) else id(value)

"""A compiled function as it was traced for one kind of call: when it holds, and how it is run."""

import functools
import inspect
import operator
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from lockgrad.compiling.arguments import Arguments, stand_in
from lockgrad.compiling.backward import BackwardStep, history_in_trace
from lockgrad.core.autograd import as_grad, parts_of, with_parts
from lockgrad.core.context import Trace, context
from lockgrad.core.side_effects import SideEffects
from lockgrad.core.slots import IMMUTABLE, Guards, Slot, content, summary_slot
from lockgrad.core.storage import Arena, Deferred
from lockgrad.core.tensor import Gradient, Tensor, placeholder
from lockgrad.core.tracing import every_path
from lockgrad.core.trees import members, set_members, tensors_in, with_members
from lockgrad.errors import GradientError, TraceError, user_line
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.node import Node
from lockgrad.step import Settings, program_of


class CallTrace(Trace):
    """The trace of one call, in which the arguments and the gradients from before the call are inputs."""

    def __init__(self, function: Callable[..., Any], call: Arguments) -> None:
        super().__init__()
        self.arguments: dict[Tensor, Node] = {}
        """The caller's tensors that the function gets as they are, each with the input that it stands for."""
        self.required_grad: dict[Tensor, bool] = {}
        """The `requires_grad` that each of those had before the call."""
        self.first_gradients: dict[Tensor, Gradient | None] = {}
        """The `grad` from before the call, of each tensor whose `grad` was read before it was set."""
        names = call.names(inspect.signature(function))
        self.values = [self._argument(call, place, name) for place, name in enumerate(names)]
        """What the function gets for each of the call's inputs."""

    def _argument(self, call: Arguments, place: int, name: str) -> Tensor:
        given, array = call.inputs[place], call.arrays[place]
        new = self._new_input(Spec(array.shape, array.dtype))
        if not isinstance(given, Tensor):
            return stand_in(given, new.value, name)
        if given.grad_fn is None:
            # The function may reach the same tensor in another way, and must find one value there.
            self.arguments[given], self.required_grad[given] = cast(Node, new.value), given.requires_grad
            return given
        new.name, new.requires_grad, new.no_gradient = name, True, given.no_gradient
        self.computed_outside.add(new)  # Its history differs from call to call.
        return new

    def read(self, tensor: Tensor) -> Node:
        if tensor in self.arguments:
            return self.updates.get(tensor) or self.arguments[tensor]
        return super().read(tensor)

    def first_gradient(self, tensor: Tensor) -> Gradient | None:
        if tensor not in self.first_gradients:
            gradient = tensor.lasting_grad
            if gradient is not None:
                gradient = as_grad(with_parts(gradient, lambda part: self._new_input(part.spec)))
            self.first_gradients[tensor] = gradient
        return self.first_gradients[tensor]

    def _new_input(self, spec: Spec) -> Tensor:
        return placeholder(self, f"input {len(self.inputs)}", *spec)


Template = Callable[[Arguments, Mapping[str, Tensor]], Any]
"""Makes a value for one call, from its arguments and from the step's outputs."""


@dataclass
class Templates:
    """Makes the templates of one trace, and collects the tensors that they need as outputs."""

    inputs: dict[Tensor, int]
    """The tensors that the function got for the call's inputs, with their places."""
    earlier: Container[int]
    """The ids of the objects from before the trace."""
    temporaries: Container[Tensor]
    outputs: dict[Tensor, str] = field(default_factory=dict)
    constants: list[object] = field(default_factory=list)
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

    def made_by_call(self, tensor: Tensor) -> bool:
        return id(tensor) not in self.earlier and (tensor.traced or tensor in self.temporaries)

    def is_discarded(self, tensor: Tensor) -> bool:
        """Whether each call makes this tensor anew, and its caller never gets it."""
        return self.made_by_call(tensor) and tensor not in self.inputs and tensor not in self.outputs

    def holds_tensors(self, value: object) -> bool:
        """Whether a value holds tensors that differ from call to call."""
        return any(each in self.inputs or self.made_by_call(each) for each in tensors_in(value))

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


Action = Callable[[Arguments, Mapping[str, Tensor]], object]
"""Something that the function did besides returning, done again with a call's own tensors."""

_SPEC = operator.attrgetter("spec")
_AFTER_UPDATE = (
    "it comes from a compiled step that has since updated its parameters; call `backward` inside that step"
)


class Variant:
    """One trace of a function: its program, the guards under which it holds, and its side effects."""

    def __init__(
        self, function: Callable[..., Any], call: Arguments, settings: Settings, arena: Arena
    ) -> None:
        self._build = functools.partial(program_of, settings=settings, arena=arena)
        self._actions: list[Action] = []
        with CallTrace(function, call) as trace:
            self._trace = trace
            with SideEffects(function, call.fixed).recording(trace) as effects:
                result, containers = every_path(lambda: call.pass_to(function, trace.values))
            given = {each: at for at, each in enumerate(trace.values) if isinstance(call.inputs[at], Tensor)}
            self._templates = Templates(given, effects.state.reached, trace.temporaries)
            self._result = self._templates.of(result)
            self._repeat_changes(call, containers, effects)
            self._repeat_side_effects(effects)
            self._repeat_gradients(dict(context.gradients or {}))
            self._repeat_argument_updates()
            self._outputs = {name: tensor for tensor, name in self._templates.outputs.items()}
            self._histories = {
                name: found for name, tensor in self._outputs.items() if (found := self._history_of(tensor))
            }
            nodes = {name: tensor.node for name, tensor in self._outputs.items()}
        self._program = self._build(trace.graph(nodes))
        self._input_names = [*trace.inputs][: len(call.inputs)]
        self.is_reusable = not effects.initializes
        self.guards = Guards(self._guard(slot, effects) for slot in effects.state.slots)
        self._reached = effects.state.reached | {id(each): each for each in trace.states}
        self._aliases = self._aliases_of(call)
        self._gradient_sources = [
            (self._templates.of(tensor), parts_of(gradient))
            for tensor, gradient in trace.first_gradients.items()
            if not tensor.traced
        ]
        """Each tensor whose earlier `grad` the function reads, with the placeholders for that."""

    def serves(self, call: Arguments) -> bool:
        """Whether the function would do the same for this call, which has the key of the traced one."""
        if not self.guards.hold() or self._aliases_of(call) != self._aliases:
            return False
        return all(
            [*map(_SPEC, parts_of(owner(call, {}).lasting_grad))] == [*map(_SPEC, placeholders)]
            for owner, placeholders in self._gradient_sources
        )

    def run(self, call: Arguments) -> Any:
        inputs = dict(zip(self._input_names, call.arrays, strict=True))
        for owner, placeholders in self._gradient_sources:
            if placeholders:
                pairs = zip(placeholders, parts_of(owner(call, {}).grad), strict=True)
                inputs.update((each.name, part.array) for each, part in pairs)
        calls = {name: step.before_call(inputs) for name, (step, _, _) in self._histories.items()}
        outputs = {name: self._output(name, array) for name, array in self._program.run_once(inputs).items()}
        for name, (step, leaves, skipped) in self._histories.items():
            step.record(outputs[name], tuple(leaf(call, outputs) for leaf in leaves), calls[name])
            if grad_fn := outputs[name].grad_fn:
                grad_fn.skipped = [outputs[other] for other in skipped]
        for action in self._actions:
            action(call, outputs)
        return self._result(call, outputs)

    def _aliases_of(self, call: Arguments) -> list[tuple[int, int]]:
        """The inputs that the function also reaches by a name of its own."""
        return [(place, id(each)) for place, each in enumerate(call.inputs) if id(each) in self._reached]

    def _repeat_changes(self, call: Arguments, containers: dict[int, Any], effects: SideEffects) -> None:
        for place, container in enumerate(call.containers):
            is_changed = place in containers or any(slot.holder is container for slot in effects.writes)
            if is_changed and id(container) in effects.state.reached:
                raise TraceError(
                    f"{user_line()}: the function changes a {type(container).__name__} that it gets as an "
                    "argument and also reaches by another name; use it under one name alone"
                )
        # An array that is still in the container stays the caller's array.
        inputs = {tensor: place for place, tensor in enumerate(self._trace.values)}
        templates = replace(self._templates, inputs=inputs)
        for place, entries in containers.items():
            refill = templates.of(entries)
            self._then(refill, lambda call, new, at=place: set_members(call.containers[at], new))

    def _repeat_side_effects(self, effects: SideEffects) -> None:
        for slot, value in effects.writes.items():
            if not effects.initializes or self._templates.holds_tensors(value):
                self._then(self._templates.of(value), lambda call, new, write=slot.write: write(new))
        if text := effects.printed.getvalue():
            if len(self._trace.implied) > 1:
                raise TraceError(
                    f"{user_line()}: a compiled function cannot both `print` and have an `if` on a tensor, "
                    'since it is traced once for each branch; `mode="eager"` can'
                )
            self._actions.append(lambda call, outputs: print(text, end=""))

    def _repeat_gradients(self, gradients: dict[Tensor, Gradient | None]) -> None:
        trace = self._trace
        for tensor, gradient in (trace.first_gradients | gradients).items():
            if tensor in self._templates.inputs and tensor.traced:
                raise GradientError(
                    f"{user_line()}: `backward` inside a compiled function cannot go on through "
                    f"`{tensor.name}`, which was computed outside it; compute it inside, or detach it"
                )
            before = [trace.inputs[part.name] for part in parts_of(trace.first_gradients.get(tensor))]
            is_unchanged = [part.node for part in parts_of(gradient)] == before
            if (tensor in trace.first_gradients and is_unchanged) or self._templates.is_discarded(tensor):
                continue
            owner = self._templates.of(tensor)
            if isinstance(gradient, Tensor) and tensor not in trace.arguments and not tensor.traced:
                if tensor.grad_buffer is None:
                    tensor.grad_buffer = Tensor(Deferred.filled(tensor.spec, 0))
                gradient = tensor.grad_buffer.assign(gradient)
            self._actions.append(functools.partial(_set_grad, owner, self._templates.of(gradient)))

    def _repeat_argument_updates(self) -> None:
        trace = self._trace
        for tensor, required_grad in trace.required_grad.items():
            owner = self._templates.of(tensor)
            if tensor in trace.updates:
                new = self._templates.of(Tensor(trace.updates.pop(tensor)))
                self._then(new, lambda call, value, owner=owner: owner(call, {}).assign(value))
            if (wanted := tensor.requires_grad) != required_grad:
                self._then(owner, lambda call, given, to=wanted: setattr(given, "requires_grad", to))

    def _then(self, template: Template, store: Callable[..., object]) -> None:
        self._actions.append(lambda call, outputs: store(call, template(call, outputs)))

    def _history_of(self, traced: Tensor) -> tuple[BackwardStep, list[Template], list[str]] | None:
        """How gradients flow from an output to the leaves that outlast the call, and past which outputs."""
        made, found = history_in_trace(traced) if traced.requires_grad else ([], set())
        if not found.isdisjoint(self._trace.updates):
            traced.no_gradient = _AFTER_UPDATE
            return None
        leaves = [each for each in found if not self._templates.is_discarded(each)]
        if not made or not leaves:
            return None
        step, names = BackwardStep(self._trace, traced, leaves, self._build), self._templates.outputs
        skipped = [names[each] for each in made[:-1] if each in names]
        return step, [*map(self._templates.of, leaves)], skipped

    def _output(self, name: str, array: Array) -> Tensor:
        traced, tensor = self._outputs[name], Tensor(array, copy=False)
        tensor = type(traced)(tensor) if traced.is_state else tensor
        tensor.requires_grad = traced.requires_grad and not (traced.grad_fn or traced in self._trace.updates)
        tensor.no_gradient, tensor.is_stored = traced.no_gradient, traced.is_stored
        return tensor

    def _guard(self, slot: Slot, effects: SideEffects) -> Slot:
        """A slot that the function only fills with new tensors may hold any earlier call's."""
        old, new = slot.value, effects.writes.get(slot)
        if slot not in effects.writes or outline(old, with_shapes=False) != outline(new, with_shapes=False):
            return slot
        used = {*self._trace.arguments, *tensors_in(self._templates.constants)}
        if not all(map(self._templates.holds_tensors, tensors_in(new))) or used.intersection(tensors_in(old)):
            return slot
        guard = summary_slot(slot.label, lambda: outline(slot.read(), with_shapes=True))
        guard.first_summary = outline(old, with_shapes=True)
        return guard


def _set_grad(owner: Template, gradient: Template, call: Arguments, outputs: Mapping[str, Tensor]) -> None:
    owner(call, outputs).lasting_grad = gradient(call, outputs)

"""The arguments of one call of a compiled function: which are inputs of the step, and which are fixed."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from lockgrad.core.context import context
from lockgrad.core.mutable_array import ArrayValue, as_array
from lockgrad.core.slots import IMMUTABLE
from lockgrad.core.tensor import Tensor
from lockgrad.core.trees import members, with_members
from lockgrad.errors import TraceError, is_library, user_line
from lockgrad.ir.dtypes import Array

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OTHER_OPERATORS = ("neg", "abs", "lt", "le", "gt", "ge", "eq")


def _posing_as(kind: type) -> Any:
    """A `__class__` by which `isinstance` in the user's code, but not in the engine's, finds `kind` too."""

    def class_of(self: Tensor) -> type:
        return type(self) if is_library(sys._getframe(1).f_globals.get("__name__", "")) else kind

    return property(class_of)


class ArrayStandIn(Tensor):
    """Stands for a NumPy array, and refuses the operators that would write to that array."""

    __slots__ = ()
    __class__ = _posing_as(np.ndarray)

    def _update(self, symbol: str, combine: Callable[[Any, Any], Any], other: Any) -> Any:
        raise TraceError(
            f"{user_line()}: `{symbol}` would change the caller's NumPy array, which a compiled function "
            f"cannot do; write `a = a {symbol[:-1]} b`, or pass an `nn.Buffer`"
        )


class FloatStandIn(Tensor):
    """Stands for a float: it computes with other numbers in float64, and takes the type of any tensor."""

    __slots__ = ()
    __class__ = _posing_as(float)
    is_number = True


def _among_numbers(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(*operands: Any) -> Tensor:
        if not all(isinstance(each, FloatStandIn | int | float | np.number) for each in operands):
            return operator(*operands)
        result = operator(*(each.detach() if isinstance(each, Tensor) else each for each in operands))
        return FloatStandIn(result) if result.dtype.kind == "f" else result

    return method


for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_OPERATORS):
    setattr(FloatStandIn, f"__{_name}__", _among_numbers(getattr(Tensor, f"__{_name}__")))


InputValue = Tensor | Array | float

_NUMBERS = (np.ndarray, np.floating, float)


def stand_in(given: Array | float, value: ArrayValue, name: str) -> Tensor:
    """The tensor that the function gets in place of an array or a float."""
    return (ArrayStandIn if isinstance(given, np.ndarray) else FloatStandIn)(value, name=name)


class Arguments:
    """One call's arguments. Calls with equal keys differ only in the numbers of their inputs."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arguments, self.keywords = arguments, keywords
        self.inputs: list[InputValue] = []
        self.arrays: list[Array] = []
        """The numbers of each input."""
        self.containers: list[Any] = []
        """The lists, dicts and records that hold them, which the function may change."""
        self.fixed: list[object] = []
        self.order: list[int] = []
        """The place of each input that the arguments hold, in their order. A tensor may stand twice."""
        self._places: dict[int, int] = {}
        described = (*map(self._describe, arguments), *keywords, *map(self._describe, keywords.values()))
        self.key: object = (context.records_gradients, context.default_float, *described)

    def _describe(self, value: Any) -> object:
        if _is_input(value):
            return self._add_input(value)
        if (parts := _parts(value)) is not None:
            description = type(value), *parts, *map(self._describe, parts.values())
            self.containers.append(value)
            return description
        self.fixed.append(value)
        return _identity(value)

    def _add_input(self, value: InputValue) -> object:
        place = len(self.inputs)
        description: object = float
        if isinstance(value, Tensor):
            place, array = self._places.setdefault(id(value), place), value.array
            description = place, value.spec, value.requires_grad, value.grad_fn is None, value.no_gradient
        elif isinstance(value, np.ndarray):
            array = as_array(value)
            description = array.shape, array.dtype
        else:
            array = np.array(value, np.float64)
        self.order.append(place)
        if place == len(self.inputs):
            self.inputs.append(value)
            self.arrays.append(array)
        return description

    def names(self, signature: inspect.Signature) -> list[str]:
        """For each input, the name of the parameter that it is, or lies in."""
        named = signature.bind(*self.arguments, **self.keywords).arguments
        names = {id(each): name for name, value in named.items() for each in Arguments((value,), {}).inputs}
        return [names[id(each)] for each in self.inputs]

    def pass_to(self, function: Callable[..., Any], values: Sequence[Tensor]) -> tuple[Any, dict[int, Any]]:
        """Call a function with `values` in place of the inputs, in copies of the containers.

        Gives its result, and the new members of each container that it changed, by the container's place.
        """
        inputs, copies = (values[place] for place in self.order), []

        def copied(value: Any) -> Any:
            if _is_input(value):
                return next(inputs)
            if (parts := _parts(value)) is None:
                return value
            content = {key: copied(part) for key, part in parts.items()}
            copies.append((with_members(value, content), content))
            return copies[-1][0]

        result = function(*map(copied, self.arguments), **{k: copied(v) for k, v in self.keywords.items()})
        changes = {}
        for place, (copy, before) in enumerate(copies):
            now = dict(members(copy) or {})
            if [*now] != [*before] or any(now[key] is not before[key] for key in now):
                changes[place] = now
        return result, changes


def _is_input(value: object) -> bool:
    """A parameter or a buffer is no input: the step reads and writes it where it lies."""
    return not value.is_state if isinstance(value, Tensor) else isinstance(value, _NUMBERS)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """The members of a container, or of a record of inputs such as a batch. Other objects are fixed."""
    if isinstance(value, tuple | list | dict):
        return members(value)
    if isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
        parts = members(value) or {}
        arrays = [part for part in parts.values() if not isinstance(part, IMMUTABLE)]
        if arrays and all(map(_is_input, arrays)):
            return parts
    return None


def _identity(value: Any) -> object:
    """What tells a fixed argument from others. Two optimizers differ, however equal their settings."""
    if isinstance(value, slice):
        return slice, *map(_identity, (value.start, value.stop, value.step))
    if isinstance(value, (*IMMUTABLE, MethodType)):
        return type(value), value
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return type(value), *(_identity(getattr(value, each.name)) for each in dataclasses.fields(value))
    return id(value)

"""The tensors that a compiled function gets in place of NumPy arrays and floats."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lockgrad.core.errors import TraceError
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import is_library, user_line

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

"""What every primitive provides, and the ones that take no input."""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

import numpy as np

from lockgrad.ir.dtypes import INT64, Array, DType, Spec


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Op:
    """A primitive with its static arguments. Each subclass is made a frozen dataclass of those arguments."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def spec(self, *inputs: Any, **_: Any) -> Spec:
        """The result's shape and type, from the inputs' `Spec`s. Raises `ShapeError` if they do not fit."""
        raise NotImplementedError

    def compute(self, *inputs: Any, **_: Any) -> Array:
        """The result, from NumPy arrays."""
        raise NotImplementedError

    def __str__(self) -> str:
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        arguments = ", ".join(str(getattr(self, each.name)) for each in fields(self) if each.init)
        return f"{name}<{arguments}>" if arguments else name


class Input(Op):
    """A value that each step is given anew."""

    name: str
    given: Spec

    def spec(self) -> Spec:
        return self.given


class State(Op):
    """A tensor that outlives the step, as it is when the step begins."""

    number: int
    given: Spec

    def spec(self) -> Spec:
        return self.given


class Constant(Op):
    """A scalar that is written into compiled code."""

    value: float
    dtype: DType
    sign: float = field(init=False, repr=False)
    """Keeps 0.0 and -0.0 apart, which Python counts as equal."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "sign", math.copysign(1, self.value))

    def spec(self) -> Spec:
        return Spec((), self.dtype)

    def compute(self) -> Array:
        return np.array(self.value, self.dtype)


class Arange(Op):
    count: int

    def spec(self) -> Spec:
        return Spec((self.count,), INT64)

    def compute(self) -> Array:
        return np.arange(self.count, dtype=INT64)

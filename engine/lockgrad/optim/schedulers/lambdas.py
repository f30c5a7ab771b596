"""Rates that the user writes as an expression, or in Python as a function."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lockgrad.core.errors import ArgumentError
from lockgrad.expression import Expression, ExpressionError
from lockgrad.optim.schedulers.base import Floats
from lockgrad.optim.schedulers.formula import FromRate, counts

Function = Expression | Callable[[int], float]
"""A function of a count alone: it is called ahead of the steps, and past the last one."""


def check_function(key: str, function: object) -> None:
    if callable(function):
        return
    if not isinstance(function, Expression):
        raise ArgumentError(key, "must be a function, such as `lambda x: 0.95 ** x`, or an `Expression`")
    try:
        function.function_of("x")
    except ExpressionError as error:
        raise ArgumentError(key, str(error)) from None


def tabulate(function: Function, points: Floats) -> Floats:
    """The function at each of these whole numbers; NaN where it has no value."""
    if isinstance(function, Expression):
        values = map(partial(_value, function.function_of("x")), points.tolist())
    else:
        values = map(partial(_value, function), points.astype(np.int64).tolist())
    return np.fromiter(values, np.float64)


def _value(function: Callable[[Any], complex], x: float) -> float:
    try:
        value = function(x)
        return math.nan if isinstance(value, complex) else float(value)
    except OverflowError:
        return math.inf
    except (ZeroDivisionError, ValueError, LookupError):
        return math.nan


@dataclass(frozen=True, kw_only=True)
class FromLambda(FromRate, abstract=True):
    suspect: ClassVar[str] = "lr_lambda"

    lr_lambda: Function
    """f, an expression in `x`, such as `0.95 ** x`."""

    def check(self) -> None:
        check_function("lr_lambda", self.lr_lambda)


@dataclass(frozen=True, kw_only=True)
class LambdaDecay(FromLambda):
    """η₀f(n)."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * tabulate(self.lr_lambda, n)

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"lr_lambda": Expression(f"max(0.01, 1 - (x / {steps}) ** 2)")}


@dataclass(frozen=True, kw_only=True)
class MultiplicativeDecay(FromLambda):
    """η₀f(1)f(2)…f(n)."""

    def blocks(self) -> Iterator[Floats]:
        rate = self.initial
        for n in counts():
            products = np.cumprod(np.append(rate, tabulate(self.lr_lambda, n + 1)))
            rate = products[-1]
            yield products[:-1]

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"lr_lambda": Expression(f"exp(-6 * x / {steps} ** 2)")}  # Half of a bell curve.

"""Rates that the user writes as an expression."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lockgrad.core.errors import ArgumentError
from lockgrad.expression import Expression, ExpressionError
from lockgrad.optim.schedulers.base import Floats
from lockgrad.optim.schedulers.formula import FromRate, counts


def check_function(key: str, function: object) -> None:
    if not isinstance(function, Expression):
        raise ArgumentError(key, 'must be an `Expression`, such as Expression("0.95 ** x")')
    try:
        function.function_of("x")
    except ExpressionError as error:
        raise ArgumentError(key, str(error)) from None


def tabulate(expression: Expression, points: Floats) -> Floats:
    """The expression at each x in `points`; NaN where it has no value."""
    function = expression.function_of("x")
    values = []
    for x in points.tolist():
        try:
            values.append(function(x))
        except OverflowError:
            values.append(math.inf)
        except (ZeroDivisionError, ValueError):
            values.append(math.nan)
    return np.array(values, dtype=np.float64)


@dataclass(frozen=True, kw_only=True)
class FromLambda(FromRate, abstract=True):
    suspect: ClassVar[str] = "lr_lambda"

    lr_lambda: Expression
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

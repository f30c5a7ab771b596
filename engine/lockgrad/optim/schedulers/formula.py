"""Schedulers whose rate is a function of the count of advances alone, and those that take that function."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from lockgrad.component import NonNegative
from lockgrad.errors import ArgumentError
from lockgrad.expression import Expression, ExpressionError
from lockgrad.optim.schedulers.base import Clock, Floats, RateError, RunInfo, Scheduler, SchedulerState, given

# Rates are worked out in fixed blocks. That makes them cheap, and it keeps their bits independent
# of how a run is cut into calls, or where it is resumed.
BLOCK = 4096
CHECKED_AHEAD = 25 * BLOCK


@dataclass(frozen=True, kw_only=True)
class Formula(Scheduler, abstract=True):
    """A scheduler that watches nothing, so that all its rates are known ahead."""

    suspect: ClassVar[str] = "type"
    """The config key that an error names when a rate is negative or not finite."""

    def rates_at(self, n: Floats) -> Floats:
        """The rate after each count of advances in `n`."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Floats]:
        """All rates from n = 0 on, a block at a time."""
        return (self.rates_at(n) for n in counts())

    def fit(self, run: RunInfo) -> Self:
        fitted = super().fit(run)
        state = fitted.begin(run.start, run.steps_per_epoch)
        done, stop = run.start, min(run.steps or 0, run.start + CHECKED_AHEAD)
        try:
            while done < stop:
                done += len(state.rates(done, stop - done))
        except RateError as error:
            raise ArgumentError(self.suspect, str(error)) from None
        return fitted

    def begin(self, start: int, steps_per_epoch: int) -> SchedulerState:
        return FormulaState(self, self.clock(start, steps_per_epoch))


@dataclass(frozen=True, kw_only=True)
class FromRate(Formula, abstract=True):
    """A formula that starts from one rate, η₀."""

    learning_rate: NonNegative | None = None
    """η₀. Default: the optimizer's rate."""

    @property
    def initial(self) -> float:
        return given(self.learning_rate, "learning_rate")

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return {"learning_rate": run.learning_rate}


def counts() -> Iterator[Floats]:
    """The counts of advances, a block at a time. As floats they are exact, and no argument overflows them."""
    return (np.arange(first, first + BLOCK, dtype=np.float64) for first in itertools.count(0, BLOCK))


class FormulaState(SchedulerState):
    """Reads a formula's rates from the block that the run has reached."""

    def __init__(self, formula: Formula, clock: Clock) -> None:
        self._formula = formula
        self._clock = clock
        self._rewind()

    def rates(self, done: int, limit: int) -> Floats:
        advances = self._clock.advances(done)
        if advances < self._first:
            self._rewind()
        while advances >= self._first + BLOCK:
            self._next_block()
        offset = advances - self._first
        usable = int(self._unusable[self._unusable.searchsorted(offset)])
        if usable == offset:
            raise RateError(_describe(float(self._block[offset]), done + 1, advances))
        stop = min(done + limit, self._clock.done_at(self._first + usable))
        return self._block[self._clock.advances(np.arange(done, stop)) - self._first]

    def _rewind(self) -> None:
        self._blocks = self._formula.blocks()
        self._first = -BLOCK
        self._next_block()

    def _next_block(self) -> None:
        # A block reaches past the run's end, where a rate may go bad without harm.
        with np.errstate(all="ignore"):
            self._block = next(self._blocks)
        self._first += BLOCK
        usable = np.isfinite(self._block) & (self._block >= 0)
        self._unusable = np.append(np.flatnonzero(~usable), BLOCK)


def _describe(rate: float, step: int, advances: int) -> str:
    where = f"at step {step:,}, after {advances:,} advances"
    if math.isnan(rate):
        return f"the learning rate has no value {where} (as from a division by zero, or a logarithm of 0)"
    if rate < 0:
        return f"the learning rate turns negative ({rate:g}) {where}"
    return f"the learning rate grows past any number {where}"


CountFunction = Expression | Callable[[int], float]
"""A user's function of n. It must be pure, since it is called ahead of the steps and past the last one."""


def check_function(key: str, function: object) -> None:
    if callable(function):
        return
    if not isinstance(function, Expression):
        raise ArgumentError(key, "must be a function, such as `lambda x: 0.95 ** x`, or an `Expression`")
    try:
        function.function_of("x")
    except ExpressionError as error:
        raise ArgumentError(key, str(error)) from None


def tabulate(function: CountFunction, points: Floats) -> Floats:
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

    lr_lambda: CountFunction
    """f, an expression in `x`, such as `0.95 ** x`."""

    def check(self) -> None:
        check_function("lr_lambda", self.lr_lambda)


@dataclass(frozen=True, kw_only=True)
class LambdaDecay(FromLambda):
    """η₀f(n)."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * tabulate(self.lr_lambda, n)


@dataclass(frozen=True, kw_only=True)
class MultiplicativeDecay(FromLambda):
    """η₀f(1)f(2)…f(n)."""

    def blocks(self) -> Iterator[Floats]:
        rate = self.initial
        for n in counts():
            products = np.cumprod(np.append(rate, tabulate(self.lr_lambda, n + 1)))
            rate = products[-1]
            yield products[:-1]

"""`Scheduler`, which holds a scheduler's arguments, and `SchedulerState`, which gives its rates.

A scheduler advances once a step or once an epoch. `done` always counts the steps of the whole run so far.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from lockgrad.component import Component, NonNegative
from lockgrad.errors import ArgumentError, LockgradError

# Rates are worked out in fixed blocks. That makes them cheap, and it keeps their bits independent
# of how a run is cut into calls, or where it is resumed.
BLOCK = 4096
CHECKED_AHEAD = 25 * BLOCK

Floats = NDArray[np.float64]
Interval = Literal["step", "epoch"]
Steps = TypeVar("Steps", int, NDArray[np.int64])
T = TypeVar("T")


class RateError(LockgradError, ArithmeticError):
    """A scheduler has no usable rate for the next step."""


@dataclass(frozen=True)
class Clock:
    """Counts a scheduler's advances, given how many steps of the run are done."""

    start: int
    """How many steps are done when the scheduler starts."""
    period: int
    """The steps per advance. Periods count from the run's start, so the first may be a short one."""

    def advances(self, done: Steps) -> Steps:
        return done // self.period - self.start // self.period

    def done_at(self, advances: int) -> int:
        """How many steps are done at the moment that the count of advances reaches `advances`."""
        return max(self.start, (self.start // self.period + advances) * self.period)


@dataclass(frozen=True)
class RunInfo:
    """The rate and the length of a run, from which a scheduler takes its defaults."""

    learning_rate: float
    steps: int | None
    steps_per_epoch: int = 1
    start: int = 0
    interval: Interval = "step"


class SchedulerState:
    """Gives a scheduler's rates during a run, and keeps what it has seen of losses and validations."""

    def rates(self, done: int, limit: int) -> Floats:
        """The rates of the next steps: at least one, at most `limit`, and only those that are certain."""
        raise NotImplementedError

    def observe(self, done: int, losses: Floats) -> None:
        """Take in the losses of the steps that followed `done`."""

    def validated(self, done: int, metrics: Mapping[str, float]) -> None:
        """Take in the metrics of a validation."""

    def state(self) -> dict[str, Any]:
        """What it has kept of the losses and validations, as JSON data."""
        return {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `state` returned."""


@dataclass(frozen=True, kw_only=True)
class Scheduler(Component):
    """How the learning rate changes. In a formula, n counts the advances so far: 0 at the first step."""

    interval: Interval | None = None
    """Whether it advances after each `step` or each `epoch`. Default: `step`, or as the warm-up around it."""

    @property
    def watches(self) -> str | None:
        """The metric that the rate depends on, if any."""
        return None

    def filled(self, run: RunInfo) -> Self:
        """This scheduler with each argument that was left out set to its default for `run`.

        Raises `ArgumentError` if the rate is seen to turn negative or undefined within the run.
        """
        timed = dataclasses.replace(self, interval=self.interval or run.interval)
        defaults = timed.defaults(run)
        missing = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return dataclasses.replace(timed, **missing)

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        """The values of the arguments that depend on the run or on other arguments."""
        return {}

    def clock(self, start: int, steps_per_epoch: int) -> Clock:
        return Clock(start, steps_per_epoch if self.interval == "epoch" else 1)

    def advances_left(self, run: RunInfo) -> int | None:
        """How many rates the run will ask this scheduler for, if its length is known."""
        if run.steps is None:
            return None
        return max(1, self.clock(run.start, run.steps_per_epoch).advances(run.steps - 1) + 1)

    def begin(self, start: int, steps_per_epoch: int) -> SchedulerState:
        """The state of this scheduler, which must be `filled`, when it takes over after `start` steps."""
        raise NotImplementedError


def given(value: T | None, key: str) -> T:
    """The value of the argument `key`, or an error if `filled` had no default for it."""
    if value is None:
        raise ArgumentError(key, "is needed here: there is no run to take its default from")
    return value


@dataclass(frozen=True, kw_only=True)
class Formula(Scheduler, abstract=True):
    """A scheduler whose rate depends only on n, the count of advances, and so is known ahead."""

    suspect: ClassVar[str] = "type"
    """The config key that an error names when a rate is negative or not finite."""

    def rates_at(self, n: Floats) -> Floats:
        """The rate after each count of advances in `n`."""
        raise NotImplementedError

    def blocks(self) -> Iterator[Floats]:
        """All rates from n = 0 on, a block at a time."""
        return (self.rates_at(n) for n in counts())

    def filled(self, run: RunInfo) -> Self:
        filled = super().filled(run)
        state = filled.begin(run.start, run.steps_per_epoch)
        done, stop = run.start, min(run.steps or 0, run.start + CHECKED_AHEAD)
        try:
            while done < stop:
                done += len(state.rates(done, stop - done))
        except RateError as error:
            raise ArgumentError(self.suspect, str(error)) from None
        return filled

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

"""`LinearWarmup`, which hands over to a constant rate or to another scheduler."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lockgrad.component import Natural, NonNegative
from lockgrad.errors import ArgumentError
from lockgrad.optim.schedulers.base import Clock, Floats, RunInfo, Scheduler, SchedulerState, given
from lockgrad.optim.schedulers.formulas import interpolate


@dataclass(frozen=True, kw_only=True)
class LinearWarmup(Scheduler):
    """A straight line from `start_lr` towards `end_lr`, and then `learning_rate`."""

    warmup_steps: Natural
    """The advances that the warm-up takes."""
    start_lr: NonNegative
    """The first rate."""
    end_lr: NonNegative
    """The rate that the line would reach as the warm-up ends."""
    learning_rate: NonNegative | Scheduler | None = None
    """The rate after the warm-up, or a scheduler that starts there at n = 0. Default: the optimizer's."""

    @property
    def watches(self) -> str | None:
        return self.learning_rate.watches if isinstance(self.learning_rate, Scheduler) else None

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return {"learning_rate": run.learning_rate}

    def filled(self, run: RunInfo) -> Self:
        filled = super().filled(run)
        if not isinstance(self.learning_rate, Scheduler):
            return filled
        end = filled.clock(run.start, run.steps_per_epoch).done_at(self.warmup_steps)
        rest = dataclasses.replace(run, start=end, interval=self.interval or run.interval)
        try:
            return dataclasses.replace(filled, learning_rate=self.learning_rate.filled(rest))
        except ArgumentError as error:
            raise ArgumentError(f"learning_rate.{error.key}", error.problem) from None

    def begin(self, start: int, steps_per_epoch: int) -> SchedulerState:
        clock = self.clock(start, steps_per_epoch)
        end = clock.done_at(self.warmup_steps)
        after = begin(given(self.learning_rate, "learning_rate"), end, steps_per_epoch)
        return WarmupState(self, clock, end, after)


def begin(rate: Scheduler | float, start: int, steps_per_epoch: int) -> SchedulerState:
    """The state of a scheduler, or of a rate that never changes."""
    return rate.begin(start, steps_per_epoch) if isinstance(rate, Scheduler) else ConstantState(rate)


@dataclass
class ConstantState(SchedulerState):
    rate: float

    def rates(self, done: int, limit: int) -> Floats:
        return np.full(limit, self.rate, dtype=np.float64)


@dataclass
class WarmupState(SchedulerState):
    warmup: LinearWarmup
    clock: Clock
    end: int
    after: SchedulerState

    def rates(self, done: int, limit: int) -> Floats:
        if done >= self.end:
            return self.after.rates(done, limit)
        n = self.clock.advances(np.arange(done, min(done + limit, self.end)))
        return interpolate(self.warmup.start_lr, self.warmup.end_lr, n / float(self.warmup.warmup_steps))

    def observe(self, done: int, losses: Floats) -> None:
        warming = max(0, self.end - done)
        self.after.observe(done + warming, losses[warming:])

    def validated(self, done: int, metrics: Mapping[str, float]) -> None:
        self.after.validated(done, metrics)

    def state(self) -> dict[str, Any]:
        return self.after.state()

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.after.load_state(state)

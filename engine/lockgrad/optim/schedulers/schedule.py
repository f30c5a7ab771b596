"""Following a scheduler through a run: for a training loop, a plain script, or a sweep."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lockgrad.errors import ArgumentError
from lockgrad.optim.schedulers.base import Floats, Scheduler
from lockgrad.optim.schedulers.warmup import begin


class RateSchedule:
    """The rates of a run, handed out many steps at a time.

    `scheduler` is a `filled` one, or a rate that never changes. The rates depend on nothing but the
    steps' losses and the validations, however the steps are grouped into calls.
    """

    def __init__(self, scheduler: Scheduler | float, steps_per_epoch: int = 1) -> None:
        self._course = begin(scheduler, 0, steps_per_epoch)
        self._done = 0

    def rates(self, limit: int) -> Floats:
        """The rates of as many of the next `limit` steps as are ready and certain; at least one.

        They hold until `validated` is called. Raises `RateError` if the very next step has no usable rate.
        """
        return self._course.rates(self._done, limit)

    def advance(self, losses: ArrayLike) -> None:
        """Move past the steps that ran, given the loss of each."""
        values = np.asarray(losses, dtype=np.float64).reshape(-1)
        self._course.observe(self._done, values)
        self._done += len(values)

    def validated(self, metrics: Mapping[str, float]) -> None:
        """See a validation's metrics, such as `val_loss`."""
        self._course.validated(self._done, metrics)

    def state(self) -> dict[str, Any]:
        """All that `load_state` needs, as JSON data."""
        return {"steps": self._done, "watch": self._course.state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._done = state["steps"]
        self._course.load_state(state["watch"])


class HasRate(Protocol):
    learning_rate: float


class Driver:
    """Keeps an optimizer's rate on a scheduler's course, in a training loop of your own.

        driver = Driver(optimizer, CosineAnnealingDecay(T_max=1000))
        ...
        driver.step()  # after each optimizer step

    With `steps`, the arguments that default to the run's length may be left out.
    """

    def __init__(
        self, optimizer: HasRate, scheduler: Scheduler, *, steps: int | None = None, steps_per_epoch: int = 1
    ) -> None:
        self._optimizer = optimizer
        self._watches = scheduler.watches
        rate = optimizer.learning_rate
        filled = scheduler.filled(learning_rate=rate, steps=steps, steps_per_epoch=steps_per_epoch)
        self._schedule = RateSchedule(filled, steps_per_epoch)
        self._set_rate()

    def step(self, loss: float | None = None, **metrics: float) -> None:
        """Advance by a step. `ReduceOnPlateau` needs its `loss`, or a validation's result: `val_loss=...`."""
        if loss is None and self._watches == "loss":
            raise ArgumentError("loss", "is needed: this scheduler watches it")
        self._schedule.advance([math.nan if loss is None else float(loss)])
        if metrics:
            self._schedule.validated(metrics)
        self._set_rate()

    def state(self) -> dict[str, Any]:
        """All that `load_state` needs, as JSON data."""
        return self._schedule.state()

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._schedule.load_state(state)
        self._set_rate()

    def _set_rate(self) -> None:
        self._optimizer.learning_rate = float(self._schedule.rates(1)[0])


def propose(type_name: str, *, learning_rate: float, steps: int) -> Scheduler:
    """A filled scheduler of this type that suits a run of `steps`, and never passes `learning_rate`."""
    kind = Scheduler.types[type_name]
    return kind(**kind.proposal(learning_rate, steps)).filled(learning_rate=learning_rate, steps=steps)

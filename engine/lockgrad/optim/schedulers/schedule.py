"""Using a scheduler: `RateSchedule` for the trainer, `Driver` for a script, and `propose` for a sweep."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lockgrad.errors import ArgumentError
from lockgrad.expression import Expression
from lockgrad.optim.optimizer import Optimizer
from lockgrad.optim.schedulers.base import Floats, RunInfo, Scheduler
from lockgrad.optim.schedulers.warmup import begin


class RateSchedule:
    """The learning rates of a run, many steps at a time.

    `scheduler` is a `filled` one, or a rate that never changes. The rates depend on nothing but the
    steps' losses and the validations, however the steps are grouped into calls.
    """

    def __init__(self, scheduler: Scheduler | float, steps_per_epoch: int = 1) -> None:
        self._state = begin(scheduler, 0, steps_per_epoch)
        self._done = 0

    def rates(self, limit: int) -> Floats:
        """The rates of as many of the next `limit` steps as are ready and certain; at least one.

        They hold until `validated` is called. Raises `RateError` if the very next step has no usable rate.
        """
        return self._state.rates(self._done, limit)

    def advance(self, losses: ArrayLike) -> None:
        """Move past the steps that ran, given the loss of each."""
        values = np.asarray(losses, dtype=np.float64).reshape(-1)
        self._state.observe(self._done, values)
        self._done += len(values)

    def validated(self, metrics: Mapping[str, float]) -> None:
        """Take in a validation's metrics, such as `val_loss`."""
        self._state.validated(self._done, metrics)

    def state(self) -> dict[str, Any]:
        """All that `load_state` needs, as JSON data."""
        return {"steps": self._done, "watch": self._state.state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._done = state["steps"]
        self._state.load_state(state["watch"])


class Driver:
    """Sets an optimizer's rate as a scheduler says, in a training loop of your own.

        driver = Driver(optimizer, CosineAnnealingDecay(T_max=1000))
        ...
        driver.step()  # after each optimizer step

    With `steps`, the arguments that default to the run's length may be left out.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        scheduler: Scheduler,
        *,
        steps: int | None = None,
        steps_per_epoch: int = 1,
    ) -> None:
        self._optimizer = optimizer
        self._watches = scheduler.watches
        filled = scheduler.filled(RunInfo(optimizer.learning_rate, steps, steps_per_epoch))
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
    arguments = proposed_arguments(type_name, learning_rate, steps)
    return Scheduler.types[type_name](**arguments).filled(RunInfo(learning_rate, steps))


def proposed_arguments(type_name: str, rate: float, steps: int) -> dict[str, Any]:
    """Arguments for this type of scheduler that suit a run of `steps` whose best rate is about `rate`."""

    def share(fraction: float) -> int:
        return max(1, round(steps * fraction))

    def two_shares(first: float, second: float) -> tuple[int, int]:
        return share(first), max(share(first) + 1, share(second))

    tenth, hundredth, warmup = _tidy(rate / 10), _tidy(rate / 100), share(1 / 10)
    stairs = (rate, _tidy(rate * 0.3), _tidy(rate * 0.1))
    proposals: dict[str, dict[str, Any]] = {
        "exponential_decay": {"gamma": _tidy(0.2 ** (1 / steps))},
        "natural_exp_decay": {"gamma": _tidy(3 / steps)},
        "inverse_time_decay": {"gamma": _tidy(9 / steps)},
        "polynomial_decay": {"end_lr": hundredth},
        "noam_decay": {"warmup_steps": warmup, "d_model": _tidy(1 / warmup)},  # This puts the peak at `rate`.
        "step_decay": {"step_size": share(1 / 4), "gamma": 0.5},
        "multi_step_decay": {"milestones": two_shares(1 / 2, 3 / 4)},
        "piecewise_decay": {"boundaries": two_shares(1 / 3, 2 / 3), "values": stairs},
        "cosine_annealing_warm_restarts": {"T_0": max(2, -(-steps // 3))},
        "one_cycle_lr": {"max_learning_rate": rate, "end_learning_rate": hundredth},
        "cyclic_lr": {"base_learning_rate": tenth, "max_learning_rate": rate, "step_size_up": share(1 / 8)},
        "lambda_decay": {"lr_lambda": Expression(f"max(0.01, 1 - (x / {steps}) ** 2)")},
        "multiplicative_decay": {"lr_lambda": Expression(f"exp(-6 * x / {steps} ** 2)")},  # Half a bell curve
        "linear_warmup": {"warmup_steps": warmup, "start_lr": tenth, "end_lr": rate},
        "reduce_on_plateau": {"factor": 0.5, "patience": share(1 / 10), "min_lr": hundredth},
    }
    return proposals.get(type_name, {})


def _tidy(number: float) -> float:
    """The number without the last digits, which would only clutter a config."""
    return float(f"{number:.10g}")

"""`ReduceOnPlateau`, the one scheduler whose rate depends on how training goes."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import InitVar, dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Gt, Lt

from lockgrad.component import Natural, NonNegative
from lockgrad.errors import ArgumentError
from lockgrad.optim.schedulers.base import Clock, Floats, RunInfo, Scheduler, SchedulerState, given

# A score of one of several targets ends with the target's name, which says nothing of its direction.
_LOWER = re.compile(r"(loss|rmse|mae)(_.*)?|(auc|f1|precision|recall)_loss")
_HIGHER = re.compile(
    r"((balanced_)?accuracy|auc|(average_)?precision|recall|f1|r2)(_.*)?"
    r"|(.*_)?(score|accuracy|acc|auc|precision|recall|f1|r2|m?iou|dice|psnr|ssim|elbo|correlation)"
)


def higher_is_better(metric: str) -> bool:
    """Whether a metric is a score, such as `val_auc` or `NAME_score`. Any other is to be lowered."""
    name = metric.lower().removeprefix("val_").removeprefix("train_")
    return bool(_HIGHER.fullmatch(name)) and not _LOWER.fullmatch(name)


@dataclass(frozen=True, kw_only=True)
class ReduceOnPlateau(Scheduler):
    """η₀, lowered by a factor whenever a metric has not improved for a while."""

    learning_rate: NonNegative | None = None
    """η₀. Default: the optimizer's rate."""
    monitor: str = "loss"
    """`loss` (a GAN's `g_loss`) as its mean since the last advance, or a `val_` metric at each validation."""
    mode: Literal["min", "max"] | None = None
    """Whether lower or higher is better. Default: `min`, but `max` for a score such as `val_auc`."""
    factor: Annotated[float, Gt(0), Lt(1)] = 0.1
    """What the rate is multiplied by."""
    patience: Natural = 10
    """How many readings in a row may fail to improve. The next one that fails lowers the rate."""
    threshold: NonNegative = 1e-4
    """By how much a reading must beat the best to count as better."""
    threshold_mode: Literal["rel", "abs"] = "rel"
    """Whether `threshold` is a share of the best reading, or an amount."""
    cooldown: Natural = 0
    """How many readings to ignore after a drop."""
    min_lr: NonNegative = 0.0
    """The lowest rate."""
    epsilon: NonNegative = 1e-8
    """A drop that is no larger than this is not made."""

    def check(self) -> None:
        super().check()
        if self.monitor != "loss" and not self.monitor.startswith("val_"):
            raise ArgumentError(
                "monitor", f"must be `loss` or a validation metric, as in `val_{self.monitor}`"
            )

    @property
    def watches(self) -> str:
        return self.monitor

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        mode = "max" if higher_is_better(self.monitor) else "min"
        return {"learning_rate": run.learning_rate, "mode": mode}

    def begin(self, start: int, steps_per_epoch: int) -> SchedulerState:
        rate = given(self.learning_rate, "learning_rate")
        return PlateauState(self, self.clock(start, steps_per_epoch), rate)

    def beats(self, reading: float, best: float) -> bool:
        margin = self.threshold * best if self.threshold_mode == "rel" else self.threshold
        return reading > best + abs(margin) if self.mode == "max" else reading < best - margin

    def lowered(self, rate: float) -> float:
        lower = max(rate * self.factor, self.min_lr)
        return lower if rate - lower > self.epsilon else rate


@dataclass
class PlateauState(SchedulerState):
    """The rate so far, and the readings of the metric. Checkpoints keep the fields under these names."""

    plateau: InitVar[ReduceOnPlateau]
    clock: InitVar[Clock]
    rate: float
    best: float | None = None
    failures: int = 0
    cooldown: int = 0
    loss_sum: float = 0.0
    loss_count: int = 0

    def __post_init__(self, plateau: ReduceOnPlateau, clock: Clock) -> None:
        self._plateau, self._clock = plateau, clock

    def rates(self, done: int, limit: int) -> Floats:
        plateau = self._plateau
        # A validation metric changes nothing until the next validation, where the caller stops anyway.
        if plateau.monitor == "loss" and plateau.lowered(self.rate) != self.rate:
            readings_to_drop = self.cooldown + max(0, plateau.patience - self.failures) + 1
            limit = min(limit, self._clock.done_at(self._clock.advances(done) + readings_to_drop) - done)
        return np.full(limit, self.rate, dtype=np.float64)

    def observe(self, done: int, losses: Floats) -> None:
        if self._plateau.monitor != "loss":
            return
        # One loss at a time, so that the mean's bits do not depend on how the steps were grouped.
        for step, loss in enumerate(losses.tolist(), done + 1):
            self.loss_sum += loss
            self.loss_count += 1
            if step % self._clock.period == 0:
                self._read(self.loss_sum / self.loss_count)
                self.loss_sum, self.loss_count = 0.0, 0

    def validated(self, done: int, metrics: Mapping[str, float]) -> None:
        monitor = self._plateau.monitor
        if monitor == "loss" or done <= self._clock.start:
            return
        if monitor not in metrics:
            raise ArgumentError("monitor", f"validation gives {', '.join(metrics)}, but no `{monitor}`")
        self._read(float(metrics[monitor]))

    def _read(self, reading: float) -> None:
        plateau = self._plateau
        if self.cooldown:
            self.cooldown -= 1
        elif math.isfinite(reading) and (self.best is None or plateau.beats(reading, self.best)):
            self.best, self.failures = reading, 0
        elif self.failures < plateau.patience:
            self.failures += 1
        else:
            self.failures, self.cooldown = 0, plateau.cooldown
            self.rate = plateau.lowered(self.rate)

    def state(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def load_state(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)

"""Schedulers whose rate falls, smoothly or in steps."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Le

from lockgrad.component import Count, Natural, NonNegative, Positive
from lockgrad.errors import ArgumentError
from lockgrad.optim.schedulers.base import Floats, RunInfo, given
from lockgrad.optim.schedulers.formula import Formula, FromRate

Shrink = Annotated[float, Gt(0), Le(1)]


@dataclass(frozen=True, kw_only=True)
class ExponentialDecay(FromRate):
    """η₀γⁿ."""

    gamma: Shrink
    """γ, the factor at each advance."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * self.gamma**n


@dataclass(frozen=True, kw_only=True)
class NaturalExpDecay(FromRate):
    """η₀e^(−γn)."""

    gamma: NonNegative
    """γ: the rate falls by a factor of e in 1/γ advances."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * np.exp(-self.gamma * n)


@dataclass(frozen=True, kw_only=True)
class InverseTimeDecay(FromRate):
    """η₀/(1 + γn)."""

    gamma: NonNegative
    """γ: the rate has halved after 1/γ advances."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial / (1 + self.gamma * n)


@dataclass(frozen=True, kw_only=True)
class PolynomialDecay(FromRate):
    """E + (η₀ − E)(1 − n/D)ᵖ, and E from n = D on."""

    decay_steps: Count | None = None
    """D. Default: the advances that the run has left."""
    end_lr: NonNegative = 1e-4
    """E, the rate at the end."""
    power: Positive = 1.0
    """p; 1 gives a straight line."""
    cycle: bool = False
    """Whether D grows by `decay_steps` each time that n passes it."""

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return super().defaults(run) | {"decay_steps": self.advances_left(run)}

    def rates_at(self, n: Floats) -> Floats:
        steps = float(given(self.decay_steps, "decay_steps"))
        length = steps * np.maximum(1, np.ceil(n / steps)) if self.cycle else steps
        remaining: Floats = 1 - np.minimum(n, length) / length
        return self.end_lr + (self.initial - self.end_lr) * remaining**self.power


@dataclass(frozen=True, kw_only=True)
class NoamDecay(FromRate):
    """η₀·d^−½·min(n^−½, n·W^−1.5): a straight rise from 0, then a fall with the root of n."""

    d_model: Positive
    """d, the model's width."""
    warmup_steps: Count
    """W, the advance at which the rate peaks."""

    def rates_at(self, n: Floats) -> Floats:
        shape: Floats = np.minimum(n**-0.5, n * self.warmup_steps**-1.5)
        return self.initial / float(np.sqrt(self.d_model)) * shape


@dataclass(frozen=True, kw_only=True)
class StepDecay(FromRate):
    """η₀, multiplied by γ at regular intervals."""

    step_size: Count
    """The advances between drops."""
    gamma: Shrink = 0.1
    """γ, the factor at each drop."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * self.gamma ** (n // float(self.step_size))


@dataclass(frozen=True, kw_only=True)
class MultiStepDecay(FromRate):
    """η₀, multiplied by γ at each milestone."""

    milestones: tuple[Natural, ...]
    """The values of n at which the rate drops, in rising order."""
    gamma: Shrink = 0.1
    """γ, the factor at each drop."""

    def check(self) -> None:
        _check_rising("milestones", self.milestones)

    def rates_at(self, n: Floats) -> Floats:
        passed = np.searchsorted(self.milestones, n, side="right")
        return self.initial * self.gamma ** passed.astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class PiecewiseDecay(Formula):
    """A list of rates, each of which holds until the next boundary."""

    boundaries: tuple[Natural, ...]
    """The values of n at which the next rate begins, in rising order."""
    values: tuple[NonNegative, ...]
    """The rates: one more than there are boundaries."""

    def check(self) -> None:
        _check_rising("boundaries", self.boundaries)
        wanted = len(self.boundaries) + 1
        if len(self.values) != wanted:
            problem = f"needs {wanted} rates, one more than there are boundaries, not {len(self.values)}"
            raise ArgumentError("values", problem)

    def rates_at(self, n: Floats) -> Floats:
        return np.array(self.values, dtype=np.float64)[np.searchsorted(self.boundaries, n, side="right")]


def _check_rising(key: str, moments: tuple[int, ...]) -> None:
    for earlier, later in itertools.pairwise(moments):
        if later <= earlier:
            raise ArgumentError(key, f"must rise, but {later} follows {earlier}")

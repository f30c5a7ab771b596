"""Rates that stay level, and drop at set moments."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockgrad.core.component import Count, Natural, NonNegative
from lockgrad.core.errors import ArgumentError
from lockgrad.optim.schedulers.base import Floats, share, tidy
from lockgrad.optim.schedulers.decays import Shrink
from lockgrad.optim.schedulers.formula import Formula, FromRate


@dataclass(frozen=True, kw_only=True)
class StepDecay(FromRate):
    """η₀, multiplied by γ at regular intervals."""

    step_size: Count
    """The advances between drops."""
    gamma: Shrink = 0.1
    """γ, the factor at each drop."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * self.gamma ** (n // float(self.step_size))

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"step_size": share(steps, 1 / 4), "gamma": 0.5}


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

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"milestones": _two_moments(steps, 1 / 2, 3 / 4)}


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

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        values = (rate, tidy(rate * 0.3), tidy(rate * 0.1))
        return {"boundaries": _two_moments(steps, 1 / 3, 2 / 3), "values": values}


def _check_rising(key: str, moments: tuple[int, ...]) -> None:
    for earlier, later in itertools.pairwise(moments):
        if later <= earlier:
            raise ArgumentError(key, f"must rise, but {later} follows {earlier}")


def _two_moments(steps: int, first: float, second: float) -> tuple[int, int]:
    earlier = share(steps, first)
    return earlier, max(earlier + 1, share(steps, second))

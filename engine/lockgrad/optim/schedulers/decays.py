"""Rates that fall smoothly."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Le

from lockgrad.core.component import Count, NonNegative, Positive
from lockgrad.optim.schedulers.base import Floats, Run, given, share, tidy
from lockgrad.optim.schedulers.formula import FromRate

Shrink = Annotated[float, Gt(0), Le(1)]


@dataclass(frozen=True, kw_only=True)
class ExponentialDecay(FromRate):
    """η₀γⁿ."""

    gamma: Shrink
    """γ, the factor at each advance."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * self.gamma**n

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"gamma": tidy(0.2 ** (1 / steps))}


@dataclass(frozen=True, kw_only=True)
class NaturalExpDecay(FromRate):
    """η₀e^(−γn)."""

    gamma: NonNegative
    """γ: the rate falls by a factor of e in 1/γ advances."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * np.exp(-self.gamma * n)

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"gamma": tidy(3 / steps)}


@dataclass(frozen=True, kw_only=True)
class InverseTimeDecay(FromRate):
    """η₀/(1 + γn)."""

    gamma: NonNegative
    """γ: the rate has halved after 1/γ advances."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial / (1 + self.gamma * n)

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"gamma": tidy(9 / steps)}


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

    def defaults(self, run: Run) -> dict[str, Any]:
        return super().defaults(run) | {"decay_steps": self.advances_left(run)}

    def rates_at(self, n: Floats) -> Floats:
        steps = float(given(self.decay_steps, "decay_steps"))
        length = steps * np.maximum(1, np.ceil(n / steps)) if self.cycle else steps
        remaining: Floats = 1 - np.minimum(n, length) / length
        return self.end_lr + (self.initial - self.end_lr) * remaining**self.power

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        return {"end_lr": tidy(rate / 100)}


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

    @classmethod
    def proposal(cls, rate: float, steps: int) -> dict[str, Any]:
        warmup = share(steps, 1 / 10)
        return {"warmup_steps": warmup, "d_model": tidy(1 / warmup)}  # This puts the peak at `rate`.

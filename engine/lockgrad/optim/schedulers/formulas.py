"""The schedulers whose rate is a formula in n, the count of advances: decays, cycles and the user's own."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge, Gt, Le

from lockgrad.component import Count, Natural, NonNegative, Positive
from lockgrad.errors import ArgumentError
from lockgrad.expression import Expression, ExpressionError
from lockgrad.optim.schedulers.base import Floats, Formula, FromRate, RunInfo, counts, given

Shrink = Annotated[float, Gt(0), Le(1)]
CountFunction = Expression | Callable[[int], float]
"""A user's function of n. It must be pure, since it is called ahead of the steps and past the last one."""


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


def interpolate(start: float, end: float, progress: Floats) -> Floats:
    return start + (end - start) * progress


def _cosine(start: float, end: float, progress: Floats) -> Floats:
    return interpolate(start, end, (1 - np.cos(np.pi * progress)) / 2)


@dataclass(frozen=True, kw_only=True)
class CosineAnnealingDecay(FromRate):
    """Half a cosine from η₀ down to `eta_min`. Past `T_max` it rises again."""

    T_max: Count | None = None
    """The advances from the top to the bottom. Default: those that the run has left."""
    eta_min: NonNegative = 0.0
    """The rate at the bottom."""

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return super().defaults(run) | {"T_max": self.advances_left(run)}

    def rates_at(self, n: Floats) -> Floats:
        return _cosine(self.initial, self.eta_min, n / float(given(self.T_max, "T_max")))


@dataclass(frozen=True, kw_only=True)
class CosineAnnealingWarmRestarts(FromRate):
    """Half a cosine from η₀ down to `eta_min`, over and over."""

    T_0: Count
    """The advances in the first period."""
    T_mult: Count = 1
    """How many times as long each period is as the one before it."""
    eta_min: NonNegative = 0.0
    """The rate that each period falls towards."""

    def rates_at(self, n: Floats) -> Floats:
        return _cosine(self.initial, self.eta_min, self._progress(n))

    def _progress(self, n: Floats) -> Floats:
        if self.T_mult == 1:
            return n % float(self.T_0) / float(self.T_0)
        # Counted in whole numbers: a logarithm lands just short of some restarts.
        restarts = [0, self.T_0]
        while restarts[-1] <= n.max():
            restarts.append(restarts[-1] * self.T_mult + self.T_0)
        edges = np.array(restarts, dtype=np.float64)
        period = np.searchsorted(edges, n, side="right") - 1
        return (n - edges[period]) / np.diff(edges)[period]


@dataclass(frozen=True, kw_only=True)
class OneCycleLR(Formula):
    """One rise to a peak, then one fall to a very low rate, which holds past `total_steps`."""

    max_learning_rate: NonNegative | None = None
    """The rate at the peak. Default: the optimizer's."""
    total_steps: Count | None = None
    """The advances in the cycle. Default: those that the run has left."""
    divide_factor: Positive = 25.0
    """The first rate is the peak's divided by this."""
    end_learning_rate: NonNegative = 1e-4
    """The last rate."""
    phase_pct: Annotated[float, Ge(0), Le(1)] = 0.3
    """The share of the cycle that rises."""
    anneal_strategy: Literal["cos", "linear"] = "cos"
    """The shape of each phase."""
    three_phase: bool = False
    """Whether to fall back to the first rate as fast as it rose, and only then to the last."""

    def check(self) -> None:
        if self.three_phase and self.phase_pct >= 0.5:
            raise ArgumentError("phase_pct", f"must be below 0.5 with `three_phase`, not {self.phase_pct}")

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return {"max_learning_rate": run.learning_rate, "total_steps": self.advances_left(run)}

    def rates_at(self, n: Floats) -> Floats:
        shape = _cosine if self.anneal_strategy == "cos" else interpolate
        phases = list(itertools.pairwise(self._corners()))
        return np.select(
            [n <= end for _, (end, _) in phases],
            [shape(first, last, (n - start) / (end - start or 1)) for (start, first), (end, last) in phases],
            self.end_learning_rate,
        )

    def _corners(self) -> list[tuple[float, float]]:
        total = given(self.total_steps, "total_steps")
        high = given(self.max_learning_rate, "max_learning_rate")
        low = high / self.divide_factor
        peak = self.phase_pct * total - 1
        rise = [(0.0, low)] if peak > 0 else []
        back = [(2 * peak, low)] if self.three_phase else []
        return [*rise, (peak, high), *back, (total - 1.0, self.end_learning_rate)]


@dataclass(frozen=True, kw_only=True)
class CyclicLR(Formula):
    """A straight rise from a base rate to a peak and a straight fall back, over and over."""

    suspect: ClassVar[str] = "scale_fn"

    base_learning_rate: NonNegative
    """The rate at the start and the end of a cycle."""
    max_learning_rate: NonNegative
    """The rate at the peak, before any scaling."""
    step_size_up: Count
    """The advances that rise."""
    step_size_down: Count | None = None
    """The advances that fall. Default: as many as rise."""
    mode: Literal["triangular", "triangular2", "exp_range"] = "triangular"
    """The peaks stay as they are, halve with each cycle, or shrink by `exp_gamma` at each advance."""
    exp_gamma: Annotated[float, Ge(0), Le(1)] = 1.0
    """The factor for `exp_range`."""
    scale_fn: CountFunction | None = None
    """An expression in `x` that scales the height above the base, in place of `mode`."""
    scale_mode: Literal["cycle", "iterations"] = "cycle"
    """Whether the `x` of `scale_fn` is the cycle's number, from 1, or n."""

    def check(self) -> None:
        if self.max_learning_rate < self.base_learning_rate:
            problem = f"must be at least `base_learning_rate`, {self.base_learning_rate}"
            raise ArgumentError("max_learning_rate", problem)
        if self.scale_fn is not None:
            _check_function("scale_fn", self.scale_fn)

    def defaults(self, run: RunInfo) -> dict[str, Any]:
        return {"step_size_down": self.step_size_up}

    def rates_at(self, n: Floats) -> Floats:
        up, down = float(self.step_size_up), float(self.step_size_down or self.step_size_up)
        cycle, into = np.divmod(n, up + down)
        height = np.minimum(into / up, (up + down - into) / down)
        return interpolate(self.base_learning_rate, self.max_learning_rate, height * self._scale(cycle, n))

    def _scale(self, cycle: Floats, n: Floats) -> Floats | float:
        if self.scale_fn is not None:
            return _tabulate(self.scale_fn, cycle + 1 if self.scale_mode == "cycle" else n)
        if self.mode == "triangular2":
            return 0.5**cycle
        return self.exp_gamma**n if self.mode == "exp_range" else 1.0


def _check_function(key: str, function: object) -> None:
    if callable(function):
        return
    if not isinstance(function, Expression):
        raise ArgumentError(key, "must be a function, such as `lambda x: 0.95 ** x`, or an `Expression`")
    try:
        function.function_of("x")
    except ExpressionError as error:
        raise ArgumentError(key, str(error)) from None


def _tabulate(function: CountFunction, points: Floats) -> Floats:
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
        _check_function("lr_lambda", self.lr_lambda)


@dataclass(frozen=True, kw_only=True)
class LambdaDecay(FromLambda):
    """η₀f(n)."""

    def rates_at(self, n: Floats) -> Floats:
        return self.initial * _tabulate(self.lr_lambda, n)


@dataclass(frozen=True, kw_only=True)
class MultiplicativeDecay(FromLambda):
    """η₀f(1)f(2)…f(n)."""

    def blocks(self) -> Iterator[Floats]:
        rate = self.initial
        for n in counts():
            products = np.cumprod(np.append(rate, _tabulate(self.lr_lambda, n + 1)))
            rate = products[-1]
            yield products[:-1]

"""Initializers: how a weight's first values are drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lockgrad.component import Component, NonNegative
from lockgrad.core.context import context
from lockgrad.core.random import WeightDraws
from lockgrad.core.storage import Deferred
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import Array, Shape, Spec

Elements = Callable[[int, int], Array | float]
"""Gives the elements from `start` to `stop` of a flattened weight."""


class Fan(NamedTuple):
    """How many inputs feed each output, and how many outputs each input feeds."""

    inward: int
    outward: int


class Initializer(Component):
    """How a weight's first values are drawn."""

    def __call__(self, shape: Shape, fan: Fan) -> Deferred:
        return Deferred(Spec(shape, context.default_float), self.elements(WeightDraws(), fan))

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        raise NotImplementedError


def resolve(init: Initializer | str | None, default: Initializer) -> Initializer:
    if not isinstance(init, str):
        return init or default
    if init not in Initializer.types:
        raise ArgumentError("init", f"must be one of {', '.join(Initializer.types)}, not `{init}`")
    return Initializer.types[init]()


def filled(shape: Shape, value: float) -> Deferred:
    return Deferred.filled(Spec(shape, context.default_float), value)


def _uniform(draws: WeightDraws, low: float, high: float) -> Elements:
    return lambda start, stop: low + (high - low) * draws.uniform(start, stop)


def _normal(draws: WeightDraws, mean: float, deviation: float) -> Elements:
    return lambda start, stop: mean + deviation * draws.normal(start, stop)


@dataclass(frozen=True, kw_only=True)
class Uniform(Initializer):
    """Uniform between two bounds; by default ±1/√fan_in."""

    low: float | None = None
    """The lower bound."""
    high: float | None = None
    """The upper bound."""

    def check(self) -> None:
        if (self.low is None) != (self.high is None):
            raise ArgumentError("high" if self.high is None else "low", "give both bounds, or neither")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ArgumentError("low", f"must not be above `high`, which is {self.high}")

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        if self.low is not None and self.high is not None:
            return _uniform(draws, self.low, self.high)
        bound = 1 / math.sqrt(max(fan.inward, 1))
        return _uniform(draws, -bound, bound)


@dataclass(frozen=True, kw_only=True)
class Normal(Initializer):
    """Normally distributed."""

    mean: float = 0.0
    """The centre."""
    std: NonNegative = 0.02
    """The standard deviation."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return _normal(draws, self.mean, self.std)


@dataclass(frozen=True, kw_only=True)
class XavierUniform(Initializer):
    """Uniform in ±√(6/(fan_in + fan_out)): suits tanh and sigmoid."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        bound = math.sqrt(6 / sum(fan))
        return _uniform(draws, -bound, bound)


@dataclass(frozen=True, kw_only=True)
class XavierNormal(Initializer):
    """Normal with σ = √(2/(fan_in + fan_out))."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return _normal(draws, 0, math.sqrt(2 / sum(fan)))


@dataclass(frozen=True, kw_only=True)
class KaimingUniform(Initializer):
    """Uniform in ±√(6/fan_in): suits deep relu networks."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        bound = math.sqrt(6 / max(fan.inward, 1))
        return _uniform(draws, -bound, bound)


@dataclass(frozen=True, kw_only=True)
class KaimingNormal(Initializer):
    """Normal with σ = √(2/fan_in)."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return _normal(draws, 0, math.sqrt(2 / max(fan.inward, 1)))


@dataclass(frozen=True, kw_only=True)
class Constant(Initializer):
    """The same number everywhere."""

    value: float = 0.0
    """That number."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return lambda start, stop: self.value


@dataclass(frozen=True, kw_only=True)
class Zeros(Initializer):
    """All zeros."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return lambda start, stop: 0.0


@dataclass(frozen=True, kw_only=True)
class Ones(Initializer):
    """All ones."""

    def elements(self, draws: WeightDraws, fan: Fan) -> Elements:
        return lambda start, stop: 1.0

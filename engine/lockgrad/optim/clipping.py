"""Gradient clipping. A sparse gradient is clipped as its rows, once repeated ids are summed."""

import functools
import operator
from dataclasses import dataclass

from lockgrad.component import Component, Positive
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError


class GradClip(Component):
    """A limit on the gradients, applied before weight decay and the update."""

    def __call__(self, gradients: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError


def joint_norm(gradients: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, ((gradient**2).sum() for gradient in gradients)).sqrt()


def _within_norm(gradients: list[Tensor], limit: float) -> list[Tensor]:
    factor = limit / joint_norm(gradients).clamp(min=limit)
    return [gradient * factor for gradient in gradients]


@dataclass(frozen=True, kw_only=True)
class GlobalNorm(GradClip):
    """Scales all gradients alike, so that their joint norm is within a limit."""

    clip_norm: Positive
    """The largest joint norm."""

    def __call__(self, gradients: list[Tensor]) -> list[Tensor]:
        return _within_norm(gradients, self.clip_norm) if gradients else []


@dataclass(frozen=True, kw_only=True)
class Norm(GradClip):
    """Scales each parameter's gradient, so that its own norm is within a limit."""

    clip_norm: Positive
    """The largest norm."""

    def __call__(self, gradients: list[Tensor]) -> list[Tensor]:
        return [_within_norm([gradient], self.clip_norm)[0] for gradient in gradients]


@dataclass(frozen=True, kw_only=True)
class Value(GradClip):
    """Clamps each element of each gradient."""

    max: Positive
    """The upper bound."""
    min: float | None = None
    """The lower bound, at most 0. By default it is minus `max`."""

    def check(self) -> None:
        if self.min is not None and self.min > 0:
            raise ArgumentError("min", f"must be at most 0, not {self.min}")

    def __call__(self, gradients: list[Tensor]) -> list[Tensor]:
        return [
            gradient.clamp(-self.max if self.min is None else self.min, self.max) for gradient in gradients
        ]

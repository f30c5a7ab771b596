"""Layers that act on the last axis, or on each value."""

from dataclasses import dataclass
from typing import Literal

from lockgrad import nn
from lockgrad.core.component import Count, Fraction, Positive
from lockgrad.core.errors import ArgumentError
from lockgrad.network.layer import ModuleLayer, Shard, Site, check_shard, require_axes
from lockgrad.nn.init import Initializer


@dataclass(frozen=True, kw_only=True)
class Linear(ModuleLayer):
    """A dense layer on the last axis, with `weight` [in, out] and `bias` [out]."""

    out: Count | Literal["auto"]
    """The number of outputs; `auto` gives as many as the target needs, such as its class count."""
    bias: bool = True
    """Whether to add a bias."""
    init: Initializer | None = None
    """The weight's first values. Default: uniform in ±1/√in."""
    shard: Shard | None = None
    """The cuts along each axis of the input and of the weight, such as `[[2, 4], [4, 1]]`."""

    def check(self) -> None:
        super().check()
        check_shard(self.shard, input=None, weight=2)

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]", at_least=2)
        out = site.target_width if self.out == "auto" else self.out
        if out is None:
            raise ArgumentError("out", "`auto` takes its size from the target, and there is no `data.target`")
        return nn.Linear(site.input.shape[-1], out, bias=self.bias, init=self.init)


@dataclass(frozen=True, kw_only=True)
class LayerNorm(ModuleLayer):
    """Standardizes the last axis of each row, then applies `weight` and `bias`."""

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]", at_least=2)
        return nn.LayerNorm(site.input.shape[-1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(ModuleLayer):
    """Standardizes each channel (axis 1) over the batch; outside training, by running statistics."""

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, channels, ...]", at_least=2)
        return nn.BatchNorm(site.input.shape[1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class Dropout(ModuleLayer):
    """In training, zeroes values at random and scales the others by 1/(1 − p)."""

    p: Fraction = 0.5
    """The chance that a value is zeroed."""

    def build(self, site: Site) -> nn.Module:
        return nn.Dropout(self.p)

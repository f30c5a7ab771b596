"""The layers of a config that normalize."""

from dataclasses import dataclass

from lockgrad import nn
from lockgrad.component import Count, Positive
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Site


@dataclass(frozen=True, kw_only=True)
class LayerNorm(ModuleLayer):
    """Standardizes the last axis of each row, then applies `weight` and `bias`."""

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]")
        return nn.LayerNorm(site.input.shape[-1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(ModuleLayer):
    """Standardizes each channel (axis 1) over the batch; outside training, by running statistics."""

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, channels, ...]")
        return nn.BatchNorm(site.input.shape[1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class GroupNorm(ModuleLayer):
    """Standardizes each row's channels (axis 1) in groups, then applies `weight` and `bias` per channel."""

    groups: Count
    """The number of groups, which must divide the channels."""
    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, channels, ...]")
        return nn.GroupNorm(self.groups, site.input.shape[1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class RmsNorm(ModuleLayer):
    """Divides the last axis by its root mean square, then multiplies by `weight`."""

    epsilon: Positive | None = None
    """Added to the mean square. Default: the float type's precision, 1.2e-7 for float32."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]")
        return nn.RMSNorm(site.input.shape[-1], epsilon=self.epsilon)

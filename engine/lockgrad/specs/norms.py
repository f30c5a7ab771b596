"""The layers of a config that normalize."""

from dataclasses import dataclass

from lockgrad import nn
from lockgrad.component import Count, Positive
from lockgrad.core.tensor import Tensor, as_float
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Forward, Site


@dataclass(frozen=True, kw_only=True)
class LayerNorm(ModuleLayer):
    """Standardizes the last axis of each row, then applies `weight` and `bias`."""

    reads_last_axis = True

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]")
        return nn.LayerNorm(site.input.shape[-1], epsilon=self.epsilon)


class ChannelNorm(ModuleLayer, abstract=True):
    """A norm whose statistics leave out the padding of sequences [rows, channels, length]."""

    def mixes(self, x: Tensor, axis: int) -> bool:
        return (x.ndim, axis) != (3, 2)

    def connect(self, site: Site) -> Forward:
        site.own(module := self.build(site))
        return lambda x, values: module(as_float(x), site.mask(values))


@dataclass(frozen=True, kw_only=True)
class BatchNorm(ChannelNorm):
    """Standardizes each channel (axis 1) over the batch; outside training, by running statistics."""

    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, channels, ...]")
        return nn.BatchNorm(site.input.shape[1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class GroupNorm(ChannelNorm):
    """Standardizes each row's channels (axis 1) in groups, then applies `weight` and `bias` per channel."""

    groups: Count
    """The number of groups, which must divide the channels."""
    epsilon: Positive = 1e-5
    """Added to the variance."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, channels, ...]")
        site.reads_ahead("use `layer_norm` or `rms_norm`")
        return nn.GroupNorm(self.groups, site.input.shape[1], epsilon=self.epsilon)


@dataclass(frozen=True, kw_only=True)
class RmsNorm(ModuleLayer):
    """Divides the last axis by its root mean square, then multiplies by `weight`."""

    reads_last_axis = True

    epsilon: Positive | None = None
    """Added to the mean square. Default: the float type's precision, 1.2e-7 for float32."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, ..., features]")
        return nn.RMSNorm(site.input.shape[-1], epsilon=self.epsilon)

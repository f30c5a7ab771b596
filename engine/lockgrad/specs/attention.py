"""The layers of a config that work on sequences: positions and attention."""

from dataclasses import dataclass

from lockgrad import nn
from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.specs.layers import ModuleLayer, require_axes
from lockgrad.specs.network import Site


class Positions(ModuleLayer):
    """Adds a learned row of `weight` [length, features] to each place in the sequence."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, length, features]")
        _, length, width = site.input.shape
        return nn.Positions(length, width)


@dataclass(frozen=True, kw_only=True)
class Attention(ModuleLayer):
    """Multi-head self-attention, with the linear layers `qkv` [d, 3d] and `out` [d, d]."""

    heads: Count = 1
    """The number of heads, which must divide the features."""
    causal: bool | None = None
    """Whether each place sees only itself and those before it. Default: true on `text` data, else false."""

    def build(self, site: Site) -> nn.Module:
        require_axes(site.input, "[rows, length, features]")
        width = site.input.shape[-1]
        if width % self.heads:
            raise ArgumentError(
                "heads", f"must divide the input's {width} features, and {self.heads} does not"
            )
        return nn.Attention(width, self.heads, causal=bool(self.causal))

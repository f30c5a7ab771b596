"""The recurrent layers of a config."""

from dataclasses import dataclass
from typing import ClassVar

from lockgrad.component import Count
from lockgrad.nn import recurrent
from lockgrad.specs.layers import require_axes
from lockgrad.specs.network import Forward, Layer, Site


@dataclass(frozen=True, kw_only=True)
class Recurrent(Layer, abstract=True):
    module: ClassVar[type[recurrent.Recurrent]]
    reads_last_axis = True

    hidden: Count
    """The width of the state, and of the output in each direction."""
    depth: Count = 1
    """The number of layers, each of which reads the one before."""
    bidirectional: bool = False
    """Whether to read the sequence from its end too, which doubles the output's width."""

    def size(self) -> int:
        return self.depth

    def connect(self, site: Site) -> Forward:
        require_axes(site.input, "[rows, length, features]")
        if self.bidirectional:
            site.reads_ahead("remove this key", "bidirectional")
        module = self.module(site.input.shape[-1], self.hidden, self.depth, bidirectional=self.bidirectional)
        site.own(module)
        site.built.channels_first = False
        return lambda x, values: module(x, mask=site.mask(values))[0]


class Lstm(Recurrent):
    """An LSTM's output at each place in the sequence, with PyTorch's `weight_ih_l0` and so on."""

    module = recurrent.LSTM


class Gru(Recurrent):
    """A GRU's output at each place in the sequence, with PyTorch's `weight_ih_l0` and so on."""

    module = recurrent.GRU

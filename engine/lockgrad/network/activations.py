"""Activation layers."""

from dataclasses import dataclass

from lockgrad.core.tensor import Tensor
from lockgrad.network.layer import Apply, Layer, Shard, Site, as_floats, check_shard, require_axes
from lockgrad.nn import functional


@dataclass(frozen=True, kw_only=True)
class Activation(Layer, abstract=True):
    """A function without parameters, which has the same name in `nn.functional`."""

    shard: Shard | None = None
    """The cuts along each axis of the input, such as `[[8, 1]]`."""

    def check(self) -> None:
        super().check()
        check_shard(self.shard, input=None)

    def connect(self, site: Site) -> Apply:
        return lambda x, values: self.activate(as_floats(x))

    def activate(self, x: Tensor) -> Tensor:
        output: Tensor = getattr(functional, self.type_name)(x)
        return output


@dataclass(frozen=True, kw_only=True)
class Relu(Activation):
    """max(x, 0)."""


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Activation):
    """x above zero, and a small multiple of x below."""

    negative_slope: float = 0.01
    """The slope below zero."""

    def activate(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.negative_slope)


@dataclass(frozen=True, kw_only=True)
class Elu(Activation):
    """x above zero, and eˣ − 1 below."""


@dataclass(frozen=True, kw_only=True)
class Gelu(Activation):
    """x times the normal distribution function of x, computed with erf."""


@dataclass(frozen=True, kw_only=True)
class Silu(Activation):
    """x times sigmoid(x)."""


@dataclass(frozen=True, kw_only=True)
class Tanh(Activation):
    """The hyperbolic tangent."""


@dataclass(frozen=True, kw_only=True)
class Sigmoid(Activation):
    """1/(1 + e⁻ˣ)."""


@dataclass(frozen=True, kw_only=True)
class Softmax(Activation):
    """Turns the last axis into probabilities. The cross entropies take logits, and need none."""

    def connect(self, site: Site) -> Apply:
        require_axes(site.input, "[rows, ..., classes]", at_least=2)
        return super().connect(site)

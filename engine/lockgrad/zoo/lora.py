"""LoRA (arXiv 2106.09685): a frozen linear layer learns through the product of two thin matrices."""

from collections.abc import Collection, Mapping

from lockgrad.core.functions import concat
from lockgrad.core.tensor import Tensor
from lockgrad.nn import Linear, Module, Parameter
from lockgrad.nn.init import Fan, Uniform, filled


class LowRankLinear(Linear):
    """A linear layer plus `alpha / rank * x @ lora_down @ lora_up`, which starts at zero."""

    def __init__(self, layer: Linear, rank: int, alpha: float) -> None:
        inputs, outputs = layer.weight.shape
        self.weight, self.bias, self.scale = layer.weight, layer.bias, alpha / rank
        self.lora_down = Parameter(Uniform()((inputs, rank), Fan(inputs, rank)))
        self.lora_up = Parameter(filled((rank, outputs), 0))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + (x @ self.lora_down * self.scale) @ self.lora_up

    def merged(self) -> Linear:
        """A plain linear layer that gives the same outputs."""
        layer = Linear(1, 1, bias=False)
        layer.weight, layer.bias, layer.scope_name = self.weight, self.bias, self.scope_name
        layer.weight.assign(self.weight.array + self.scale * self.lora_down.array @ self.lora_up.array)
        return layer


def affine_matrix(layer: Linear) -> Tensor:
    """The layer's weight, with any adapter added, and its bias as a last row."""
    assert layer.bias is not None
    weight: Tensor = layer.weight
    if isinstance(layer, LowRankLinear):
        weight = weight + layer.lora_down * layer.scale @ layer.lora_up
    return concat([weight, layer.bias.unsqueeze(0)])


def adapt(module: Module, layers: Collection[str], rank: int, alpha: float) -> None:
    """Put a `LowRankLinear` in the place of each of these linear layers."""
    linear = {name: each for name, each in module.named_modules().items() if isinstance(each, Linear)}
    # In the module's order, which the adapters' random numbers follow.
    _replace(module, {name: LowRankLinear(linear[name], rank, alpha) for name in linear if name in layers})


def merge(module: Module) -> None:
    """Add each adapter to its layer's weight, and remove it."""
    layers = module.named_modules().items()
    _replace(module, {name: layer.merged() for name, layer in layers if isinstance(layer, LowRankLinear)})


def _replace(module: Module, layers: Mapping[str, Module]) -> None:
    """Set the layers at these paths, each of which is an attribute of a module."""
    modules = {"": module, **module.named_modules()}
    for name, layer in layers.items():
        holder, _, attribute = name.rpartition(".")
        setattr(modules[holder], attribute, layer)


def is_adapter(name: str) -> bool:
    """Whether a tensor of this name is one of LoRA's own."""
    return name.endswith((".lora_down", ".lora_up"))

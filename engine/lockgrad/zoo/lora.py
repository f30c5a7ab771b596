"""LoRA (arXiv 2106.09685): a frozen linear layer learns through the product of two thin matrices."""

from collections.abc import Collection

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array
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

    def merged_weight(self) -> Array:
        """The weight of a plain linear layer that gives the same outputs."""
        merged: Array = self.weight.array + self.scale * self.lora_down.array @ self.lora_up.array
        return merged


def adapt(module: Module, layers: Collection[str], rank: int, alpha: float) -> None:
    """Put a `LowRankLinear` in the place of each of these linear layers, which are attributes of modules."""
    modules = {"": module, **module.named_modules()}
    for name, layer in modules.items():
        if name in layers and isinstance(layer, Linear):
            holder, _, attribute = name.rpartition(".")
            setattr(modules[holder], attribute, LowRankLinear(layer, rank, alpha))


def is_adapter(name: str) -> bool:
    """Whether a tensor of this name is one of LoRA's own."""
    return name.endswith((".lora_down", ".lora_up"))

"""The vision transformer (arXiv 2010.11929), as a classifier of pictures."""

from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.functions import concat
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import Conv2d, Dropout, LayerNorm, Linear, Module, Parameter, functional
from lockgrad.nn.conv import channels_last, pair
from lockgrad.nn.init import Normal, filled
from lockgrad.zoo.family import Family, Job, Settings
from lockgrad.zoo.pixels import PixelScale


class Embeddings(Module):
    """A token for each patch of a picture, after one that is to gather the class; each with its position."""

    def __init__(self, settings: Settings) -> None:
        width, patch = settings["hidden_size"], pair("model", settings["patch_size"])
        self.size = pair("model", settings["image_size"])
        patches = (self.size[0] // patch[0]) * (self.size[1] // patch[1])
        self.patches = Conv2d(3, width, patch, stride=patch)
        self.class_token = Parameter(filled((1, 1, width), 0))
        self.positions = Parameter(filled((1, 1 + patches, width), 0))
        self.dropout = Dropout(settings.get("hidden_dropout_prob", 0.0))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            raise ShapeError(f"this model takes pictures of {list(self.size)}, not {list(x.shape[2:])}")
        _, length, width = self.positions.shape
        patches = channels_last(self.patches(x)).reshape(len(x), length - 1, width)
        tokens = concat([self.class_token.broadcast_to((len(x), 1, width)), patches], 1)
        embedded: Tensor = self.dropout(tokens + self.positions)
        return embedded


class Layer(Module):
    """Attention and then a feed-forward network, each after a layer norm and added to its input."""

    def __init__(self, settings: Settings) -> None:
        width, inner = settings["hidden_size"], settings["intermediate_size"]
        self.heads = settings["num_attention_heads"]
        if width % self.heads:
            raise ArgumentError("model", "`num_attention_heads` in its config.json must divide `hidden_size`")
        self.attention_dropout = settings.get("attention_probs_dropout_prob", 0.0)
        self.attention_norm = _layer_norm(settings)
        biased = settings.get("qkv_bias", True)
        self.query, self.key, self.value = (Linear(width, width, biased) for _ in range(3))
        self.attention_output = Linear(width, width)
        self.feed_forward_norm = _layer_norm(settings)
        self.up, self.down = Linear(width, inner), Linear(inner, width)
        self.dropout = Dropout(settings.get("hidden_dropout_prob", 0.0))

    def forward(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        seen = asking = self.attention_norm(x)
        if class_token_only:
            x, asking = x[:, :1], seen[:, :1]
        queries, keys, values = map(self._by_head, (self.query(asking), self.key(seen), self.value(seen)))
        rate = self.attention_dropout if self.training else 0.0
        mixed = functional.attention(queries, keys, values, dropout=rate).transpose(1, 2).reshape(x.shape)
        x = x + self.dropout(self.attention_output(mixed))
        result: Tensor = x + self.dropout(self.down(functional.gelu(self.up(self.feed_forward_norm(x)))))
        return result

    def _by_head(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        return x.reshape(batch, length, self.heads, width // self.heads).transpose(1, 2)


class ViT(Family):
    """`embeddings`, `layers`, and a `classifier` of the class token after a last `norm`."""

    job = Job.PICTURES
    architecture = "ViTForImageClassification"
    prefix = "vit."
    renames: ClassVar[Mapping[str, str]] = {
        r"\.patches\.": ".patch_embeddings.projection.",
        r"\.class_token$": ".cls_token",
        r"\.positions$": ".position_embeddings",
        r"\.(query|key|value)\.": r".attention.attention.\1.",
        r"\.attention_output\.": ".attention.output.dense.",
        r"\.attention_norm\.": ".layernorm_before.",
        r"\.feed_forward_norm\.": ".layernorm_after.",
        r"\.up\.": ".intermediate.dense.",
        r"\.down\.": ".output.dense.",
        r"^embeddings\.": "vit.embeddings.",
        r"^layers\.": "vit.encoder.layer.",
        r"^norm\.": "vit.layernorm.",
    }
    output_layer = "classifier"
    lora_targets = ("layers.*.query", "layers.*.value")

    def __init__(self, settings: Settings, outputs: int) -> None:
        settings.choice("hidden_act", "gelu")
        self.pixels = PixelScale(settings)
        self.embeddings = Embeddings(settings)
        self.layers = [Layer(settings) for _ in range(settings["num_hidden_layers"])]
        self.norm = _layer_norm(settings)
        self.classifier = Linear(settings["hidden_size"], outputs, init=Normal())

    def forward(self, x: Tensor) -> Tensor:
        x = self.embeddings(self.pixels(x))
        for layer in self.layers:
            # Nothing reads what the last layer would make of the patches.
            x = layer(x, class_token_only=layer is self.layers[-1])
        scores: Tensor = self.classifier(self.norm(x[:, 0]))
        return scores


def _layer_norm(settings: Settings) -> LayerNorm:
    return LayerNorm(settings["hidden_size"], settings.get("layer_norm_eps", 1e-12))

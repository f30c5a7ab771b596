"""GPT-2 (Radford and others, 2019), and DistilGPT2: learned positions, and a norm before each sublayer."""

import math
from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.tensor import Tensor, take
from lockgrad.nn import Dropout, Embedding, LayerNorm, Linear, Module, functional
from lockgrad.zoo.decoder import Cache, CausalAttention, Decoder, divided
from lockgrad.zoo.family import Settings


def _tanh_gelu(x: Tensor) -> Tensor:
    """The approximation of GELU that GPT-2 was trained with, as a sigmoid: 1 + tanh(u) = 2 sigmoid(2u)."""
    return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()


_ACTIVATIONS = {
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "gelu": functional.gelu,
    "relu": functional.relu,
}


class SelfAttention(Module):
    def __init__(self, settings: Settings) -> None:
        width, self.heads = settings["n_embd"], settings["n_head"]
        self.c_attn, self.c_proj = Linear(width, 3 * width), Linear(width, width)
        self.attend = CausalAttention(settings.get("attn_pdrop", 0.1))

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        projected = self.c_attn(x).reshape(*x.shape[:2], 3, self.heads, -1)
        q, k, v = (projected[:, :, part] for part in range(3))
        result: Tensor = self.c_proj(self.attend(q, k, v, positions, cache))
        return result


class FeedForward(Module):
    def __init__(self, settings: Settings) -> None:
        width = settings["n_embd"]
        inner = settings.get("n_inner") or 4 * width
        self.c_fc, self.c_proj = Linear(width, inner), Linear(inner, width)
        self.activation = settings.choice("activation_function", *_ACTIVATIONS)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.c_proj(_ACTIVATIONS[self.activation](self.c_fc(x)))
        return result


class Block(Module):
    def __init__(self, settings: Settings) -> None:
        self.ln_1, self.attn = _norm(settings), SelfAttention(settings)
        self.ln_2, self.mlp = _norm(settings), FeedForward(settings)
        self.dropouts = [Dropout(settings.get("resid_pdrop", 0.1)) for _ in range(2)]

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        x = x + self.dropouts[0](self.attn(self.ln_1(x), positions, cache))
        result: Tensor = x + self.dropouts[1](self.mlp(self.ln_2(x)))
        return result


class GPT2(Decoder):
    architecture = "GPT2LMHeadModel"
    prefix = "transformer."
    renames: ClassVar[Mapping[str, str]] = {r"^embedding\.": "wte.", r"^(?!lm_head\.)": prefix}
    context_key = "n_positions"
    blocks_name = "h"
    lora_targets = ("h.*.attn",)

    def __init__(self, settings: Settings, outputs: int) -> None:
        settings.choice("scale_attn_weights", True)
        settings.choice("scale_attn_by_inverse_layer_idx", False)
        settings.choice("add_cross_attention", False)
        vocabulary, width, heads = settings["vocab_size"], settings["n_embd"], settings["n_head"]
        self.context, self.depth = settings[self.context_key], settings["n_layer"]
        self.kv_shape = heads, divided(width, heads, "n_head")
        self.embedding, self.wpe = Embedding(vocabulary, width), Embedding(self.context, width)
        self.dropout = Dropout(settings.get("embd_pdrop", 0.1))
        self.h = [Block(settings) for _ in range(self.depth)]
        self.ln_f = _norm(settings)
        self.lm_head = None if settings.get("tie_word_embeddings", True) else Linear(width, vocabulary, False)

    def features(self, ids: Tensor, positions: Tensor, caches: list[Cache] | list[None]) -> Tensor:
        x = self.dropout(self.embedding(ids) + take(self.wpe.weight, positions))
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, positions, cache)
        result: Tensor = self.ln_f(x)
        return result

    def transposed(self) -> set[str]:
        """The files hold the blocks' weights as we do."""
        return super().transposed() & {"lm_head.weight"}


def _norm(settings: Settings) -> LayerNorm:
    return LayerNorm(settings["n_embd"], settings.get("layer_norm_epsilon", 1e-5))

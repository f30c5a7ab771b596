"""Llama (arXiv 2302.13971), and models of its form such as SmolLM2: rotary positions and grouped heads."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from lockgrad.core.functions import concat
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array
from lockgrad.nn import Embedding, Linear, Module, RMSNorm, functional
from lockgrad.zoo.decoder import Cache, CausalAttention, Decoder, divided
from lockgrad.zoo.family import Settings


class Rotation(NamedTuple):
    """The tokens' positions, and the angles by which their heads turn, as [length, 1, half a head]."""

    positions: Tensor
    cos: Tensor
    sin: Tensor

    def turn(self, heads: Tensor) -> Tensor:
        """Feature i turns together with feature i + width / 2."""
        half = heads.shape[-1] // 2
        first, second = heads[..., :half], heads[..., half:]
        return concat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], -1)


def _frequencies(settings: Settings, head_width: int) -> Array:
    """The angle by which each pair of a head's features turns from one position to the next."""
    given = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    older = {key: settings[key] for key in ("rope_theta", "partial_rotary_factor") if key in settings}
    rope = Settings(older | {"rope_type": given.get("type", "default")} | given)
    rope.choice("partial_rotary_factor", 1)
    kind = rope.choice("rope_type", "default", "linear", "llama3")
    plain: Array = float(rope.get("rope_theta", 10000)) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "default":
        return plain
    kept = np.zeros_like(plain)
    if kind == "llama3":  # Features that turn often within the first context keep their speed.
        turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    scaled: Array = plain * (kept + (1 - kept) / rope["factor"])
    return scaled


class SelfAttention(Module):
    def __init__(self, settings: Settings, kv_heads: int, head_width: int) -> None:
        width, bias = settings["hidden_size"], settings.get("attention_bias", False)
        inner, self.head_width = settings["num_attention_heads"] * head_width, head_width
        self.q_proj = Linear(width, inner, bias)
        self.k_proj, self.v_proj = (Linear(width, kv_heads * head_width, bias) for _ in range(2))
        self.o_proj = Linear(inner, width, bias)
        self.attend = CausalAttention(settings.get("attention_dropout", 0.0))

    def forward(self, x: Tensor, rotation: Rotation, cache: Cache | None) -> Tensor:
        layers = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (layer(x).reshape(*x.shape[:2], -1, self.head_width) for layer in layers)
        mixed = self.attend(rotation.turn(q), rotation.turn(k), v, rotation.positions, cache)
        result: Tensor = self.o_proj(mixed)
        return result


class FeedForward(Module):
    def __init__(self, settings: Settings) -> None:
        settings.choice("hidden_act", "silu")
        width, inner = settings["hidden_size"], settings["intermediate_size"]
        bias = settings.get("mlp_bias", False)
        self.gate_proj, self.up_proj = Linear(width, inner, bias), Linear(width, inner, bias)
        self.down_proj = Linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return result


class Block(Module):
    def __init__(self, settings: Settings, kv_heads: int, head_width: int) -> None:
        self.input_layernorm, self.self_attn = _norm(settings), SelfAttention(settings, kv_heads, head_width)
        self.post_attention_layernorm, self.mlp = _norm(settings), FeedForward(settings)

    def forward(self, x: Tensor, rotation: Rotation, cache: Cache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation, cache)
        result: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return result


class Llama(Decoder):
    architecture = "LlamaForCausalLM"
    prefix = "model."
    renames: ClassVar[Mapping[str, str]] = {r"^embedding\.": "embed_tokens.", r"^(?!lm_head\.)": prefix}
    context_key = "max_position_embeddings"
    blocks_name = "layers"
    lora_targets = ("layers.*.self_attn",)

    def __init__(self, settings: Settings, outputs: int) -> None:
        settings.choice("rope_interleaved", False)
        settings.choice("sliding_window", None)
        vocabulary, width = settings["vocab_size"], settings["hidden_size"]
        heads = settings["num_attention_heads"]
        kv_heads = settings.get("num_key_value_heads") or heads
        divided(heads, kv_heads, "num_key_value_heads")
        head_width = settings.get("head_dim") or divided(width, heads, "num_attention_heads")
        self.context, self.depth = settings[self.context_key], settings["num_hidden_layers"]
        self.kv_shape = kv_heads, head_width
        self._frequencies = tuple(_frequencies(settings, head_width).tolist())
        self.embedding = Embedding(vocabulary, width)
        self.layers = [Block(settings, kv_heads, head_width) for _ in range(self.depth)]
        self.norm = _norm(settings)
        self.lm_head = None if settings.get("tie_word_embeddings") else Linear(width, vocabulary, False)

    def features(self, ids: Tensor, positions: Tensor, caches: list[Cache] | list[None]) -> Tensor:
        x = self.embedding(ids)
        angles = positions.astype(x.dtype).reshape(-1, 1, 1) * Tensor(self._frequencies, x.dtype)
        rotation = Rotation(positions, angles.cos(), angles.sin())
        for block, cache in zip(self.layers, caches, strict=True):
            x = block(x, rotation, cache)
        result: Tensor = self.norm(x)
        return result


def _norm(settings: Settings) -> RMSNorm:
    return RMSNorm(settings["hidden_size"], settings.get("rms_norm_eps", 1e-6))

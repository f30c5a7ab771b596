"""What the language models share: causal attention, and the key-value cache with which they write text."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from lockgrad.core import random
from lockgrad.core.functions import zeros
from lockgrad.core.tensor import Tensor, arange, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import Buffer, Embedding, Linear, Module, functional
from lockgrad.zoo.family import Family, Job


class Cache(NamedTuple):
    """One layer's keys and values of the tokens so far, each [slots, heads, head width]."""

    keys: Buffer
    values: Buffer


class CausalAttention(Module):
    """Attention on [batch, length, heads, head width], in which no token sees a later one."""

    def __init__(self, dropout: float) -> None:
        self.dropout, self._site = dropout, random.new_site()

    def forward(self, q: Tensor, k: Tensor, v: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        """The heads' outputs, side by side. A cache takes one row's tokens in, and supplies earlier ones."""
        if cache is None:
            rate = self.dropout if self.training else 0.0
            return functional.attend(q, k, v, None, True, rate, None, self._site).flatten(2)
        cache.keys.assign_rows(positions, k[0])
        cache.values.assign_rows(positions, v[0])
        seen = arange(len(cache.keys)) <= positions.unsqueeze(-1)
        k, v = cache.keys.unsqueeze(0), cache.values.unsqueeze(0)
        return functional.attend(q, k, v, seen, False, 0.0, None).flatten(2)


class Decoder(Family, ABC):
    """A language model: for each token, a score for each token that could follow it."""

    job = Job.LANGUAGE
    context_key: ClassVar[str]
    """The setting that holds `context`."""
    blocks_name: ClassVar[str]
    """The attribute that lists the transformer blocks."""

    embedding: Embedding
    lm_head: Linear | None
    """None if the embedding is tied: its vectors then score the tokens too."""
    context: int
    """The most tokens that it takes."""
    depth: int
    kv_shape: tuple[int, int]
    """The heads of keys and values in a layer, and their width."""

    def forward(self, x: Tensor, x_mask: Tensor | None = None) -> Tensor:
        """Padding comes after a row's tokens, where none of them sees it, so the mask is not needed."""
        return self.logits(self.read(x))

    def read(self, x: Tensor) -> Tensor:
        """The `features` of whole rows."""
        if x.ndim != 2 or x.shape[1] > self.context:
            raise ShapeError(f"this model takes [batch, at most {self.context} tokens], not {list(x.shape)}")
        return self.features(x, arange(x.shape[1]), [None] * self.depth)

    @abstractmethod
    def features(self, ids: Tensor, positions: Tensor, caches: list[Cache] | list[None]) -> Tensor:
        """The last layer's normalized output for tokens [batch, length] at `positions` [length]."""

    def logits(self, features: Tensor) -> Tensor:
        if self.lm_head is None:
            return einsum("btd,vd->btv", features, self.embedding.weight)
        logits: Tensor = self.lm_head(features)
        return logits

    def token_vectors(self) -> Tensor:
        """What `logits` multiplies the features by, as [vocabulary, width]."""
        return self.embedding.weight if self.lm_head is None else self.lm_head.weight.T

    def new_caches(self, slots: int) -> list[Cache]:
        """An empty cache for each layer, with room for so many tokens."""
        empty = zeros((slots, *self.kv_shape), self.embedding.weight.dtype)
        return [Cache(Buffer(empty), Buffer(empty)) for _ in range(self.depth)]


def divided(whole: int, parts: int, key: str) -> int:
    """`whole / parts`, where `parts` is the setting `key`."""
    if parts < 1 or whole % parts:
        raise ArgumentError("model", f"its config.json has `{key}: {parts}`, which does not divide {whole}")
    return whole // parts

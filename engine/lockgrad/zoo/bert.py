"""BERT with the head of `BertForSequenceClassification`, and the encoder that its kin share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from lockgrad.core.tensor import Tensor, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import Dropout, Embedding, LayerNorm, Linear, Module, Parameter, functional
from lockgrad.nn.init import Fan, Normal, filled
from lockgrad.zoo.family import Family, Job, Settings
from lockgrad.zoo.lora import affine_matrix

ACTIVATIONS = {"gelu": functional.gelu, "relu": functional.relu, "silu": functional.silu}

# Our names within an encoder, and those that BERT's and RoBERTa's files have after their prefix.
BODY_NAMES = {
    r"\.(word|position|token_type)s\.": r".\1_embeddings.",
    r"\.norm\.": ".LayerNorm.",
    r"\.(query|key|value)\.": r".attention.self.\1.",
    r"\.out\.": ".attention.output.dense.",
    r"\.attention_norm\.": ".attention.output.LayerNorm.",
    r"\.up\.": ".intermediate.dense.",
    r"\.down\.": ".output.dense.",
    r"\.output_norm\.": ".output.LayerNorm.",
    r"^layers\.": "encoder.layer.",
}


@dataclass(frozen=True, kw_only=True)
class Design:
    """An encoder's sizes and rates, whatever its `config.json` calls them."""

    vocabulary: int
    padding: int | None
    """The id of the token for padding."""
    positions: int
    token_types: int
    width: int
    inner_width: int
    layers: int
    heads: int
    activation: str
    epsilon: float
    dropout: float
    attention_dropout: float
    """That of the attention weights."""
    attention_output_dropout: float
    head_dropout: float
    deviation: float
    """The standard deviation of a new head's weights."""

    @classmethod
    def of_bert(cls, settings: Settings, padding: int = 0) -> Self:
        settings.choice("position_embedding_type", "absolute")
        settings.choice("is_decoder", False)
        settings.choice("add_cross_attention", False)
        settings.choice("pruned_heads", {})
        dropout, head_dropout = settings.get("hidden_dropout_prob", 0.1), settings.get("classifier_dropout")
        return cls(
            vocabulary=settings["vocab_size"],
            padding=settings.get("pad_token_id", padding),
            positions=settings["max_position_embeddings"],
            token_types=settings.get("type_vocab_size", 2),
            width=settings["hidden_size"],
            inner_width=settings["intermediate_size"],
            layers=settings["num_hidden_layers"],
            heads=settings["num_attention_heads"],
            activation=settings.choice("hidden_act", *ACTIVATIONS),
            epsilon=settings.get("layer_norm_eps", 1e-12),
            dropout=dropout,
            attention_dropout=settings.get("attention_probs_dropout_prob", 0.1),
            attention_output_dropout=dropout,
            head_dropout=dropout if head_dropout is None else head_dropout,
            deviation=settings.get("initializer_range", 0.02),
        )

    def head_layer(self, outputs: int) -> Linear:
        """A layer of the head, which starts as in transformers if the model's files lack it."""
        layer = Linear(self.width, outputs, bias=False)
        layer.weight = Parameter(Normal(std=self.deviation)((self.width, outputs), Fan(self.width, outputs)))
        layer.bias = Parameter(filled((outputs,), 0))
        return layer


class PaddedEmbedding(Embedding):
    """An embedding in which the vector for padding gets no gradient, even where a text spells that token."""

    def __init__(self, vocab: int, dim: int, padding: int | None) -> None:
        super().__init__(vocab, dim)
        self.padding = padding

    def forward(self, ids: Tensor) -> Tensor:
        x = super().forward(ids)
        return x if self.padding is None else x.where((ids != self.padding).unsqueeze(-1), x.detach())


class Embeddings(Module):
    """Each token's first state: the normalized sum of the vectors for its word, its type and its position."""

    def __init__(self, design: Design) -> None:
        self.most_tokens = design.positions
        self.words = PaddedEmbedding(design.vocabulary, design.width, design.padding)
        self.positions = Embedding(design.positions, design.width)
        self.token_types = Embedding(design.token_types, design.width) if design.token_types else None
        self.norm, self.dropout = LayerNorm(design.width, design.epsilon), Dropout(design.dropout)

    def forward(self, ids: Tensor, types: Tensor | None) -> Tensor:
        if (length := ids.shape[1]) > self.most_tokens:
            raise ShapeError(f"the model takes rows of at most {self.most_tokens:,} tokens, not {length:,}")
        x = self.words(ids)
        if self.token_types is not None:
            x = x + (self.token_types.weight[0] if types is None else self.token_types(types))
        states: Tensor = self.dropout(self.norm(x + self.position_vectors(ids)))
        return states

    def position_vectors(self, ids: Tensor) -> Tensor:
        return self.positions.weight[: ids.shape[1]]


class Layer(Module):
    """Attention and then a feed-forward network. Each is added to its input, and the sum is normalized."""

    def __init__(self, design: Design) -> None:
        width, self.design = design.width, design
        self.query, self.key, self.value, self.out = (Linear(width, width) for _ in range(4))
        self.attention_dropout = Dropout(design.attention_output_dropout)
        self.attention_norm = LayerNorm(width, design.epsilon)
        self.up, self.down = Linear(width, design.inner_width), Linear(design.inner_width, width)
        self.output_dropout = Dropout(design.dropout)
        self.output_norm = LayerNorm(width, design.epsilon)

    def forward(self, x: Tensor, seen: Tensor, first_only: bool = False) -> Tensor:
        """The new states of the tokens, or of each row's first. They attend to those that are `seen`."""
        rate = self.design.attention_dropout if self.training else 0.0
        if first_only:
            x, mixed = x[:, :1], self._attention_of_first(x, seen, rate)
        else:
            q, k, v = (self._by_head(each(x)).transpose(1, 2) for each in (self.query, self.key, self.value))
            mixed = functional.attention(q, k, v, seen, dropout=rate).transpose(1, 2)
        x = self.attention_norm(x + self.attention_dropout(self.out(mixed.reshape(x.shape))))
        inner = ACTIVATIONS[self.design.activation](self.up(x))
        result: Tensor = self.output_norm(x + self.output_dropout(self.down(inner)))
        return result

    def _attention_of_first(self, x: Tensor, seen: Tensor, rate: float) -> Tensor:
        """The first token's attention, [rows, heads, head width], without making any keys or values.

        Both are linear in the states. So each head's query goes back through the weights of the keys, attends
        to the states themselves, and takes their mix through the weights of the values.
        """
        query = self._by_head(self.query(x[:, 0]))
        to_keys, to_values = self._by_head(affine_matrix(self.key)), self._by_head(affine_matrix(self.value))
        states = functional.pad(x, (0, 1), value=1).unsqueeze(1)  # The ones meet the biases.
        asked = einsum("bhe,whe->bhw", query, to_keys).unsqueeze(1)
        mixed = functional.attention(asked, states, states, seen, dropout=rate, scale=query.shape[-1] ** -0.5)
        return einsum("bhw,whe->bhe", mixed[:, 0], to_values)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-1], self.design.heads, -1)


class Encoder(Family):
    """A model that reads a text, or a pair of them, and scores the last state of its first token."""

    job = Job.TEXTS
    output_layer = "classifier"
    head_layers = ("pooler",)
    lora_targets = ("layers.*.query", "layers.*.value")
    embeddings_type: ClassVar[type[Embeddings]] = Embeddings

    def __init__(self, design: Design, outputs: int) -> None:
        if design.width % design.heads:
            raise ArgumentError("model", f"its {design.heads} heads do not divide its width, {design.width}")
        self.design, self.embeddings = design, self.embeddings_type(design)
        self.layers = [Layer(design) for _ in range(design.layers)]
        self.pooler, self.classifier = design.head_layer(design.width), design.head_layer(outputs)
        self.head_dropout = Dropout(design.head_dropout)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """The scores, [rows, outputs]. The mask is true at the real tokens, which come before the padding."""
        x = self.embeddings(input_ids, token_type_ids)
        seen = attention_mask.reshape(len(x), 1, 1, -1)
        for layer in self.layers:
            # The head reads only the first token, so the last layer spares itself the others.
            x = layer(x, seen, first_only=layer is self.layers[-1])
        scores: Tensor = self.classifier(self.head_dropout(self.pooled(x[:, 0])))
        return scores

    def pooled(self, first: Tensor) -> Tensor:
        """What the classifier reads, from the state of the first token."""
        return functional.tanh(self.pooler(first))


class Bert(Encoder):
    """BERT, and the models that are built as it is, such as MiniLM and E5."""

    architecture = "BertForSequenceClassification"
    prefix = "bert."
    renames: ClassVar[Mapping[str, str]] = BODY_NAMES | {
        r"^pooler\.": "pooler.dense.",
        r"^(?!classifier\.)": prefix,
    }

    def __init__(self, settings: Settings, outputs: int) -> None:
        super().__init__(Design.of_bert(settings), outputs)

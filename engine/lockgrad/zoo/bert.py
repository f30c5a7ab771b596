"""BERT with the head of `BertForSequenceClassification`, and the encoder that its kin share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import Dropout, Embedding, LayerNorm, Linear, Module, Parameter, functional
from lockgrad.nn.init import Fan, Normal, filled
from lockgrad.zoo.family import Family, Job, Settings

ACTIVATIONS = {"gelu": functional.gelu, "relu": functional.relu, "silu": functional.silu}

# Our names within an encoder, and those that BERT's and RoBERTa's files have after their prefix.
BODY_NAMES = {
    r"^words\.": "embeddings.word_embeddings.",
    r"^positions\.": "embeddings.position_embeddings.",
    r"^token_types\.": "embeddings.token_type_embeddings.",
    r"^norm\.": "embeddings.LayerNorm.",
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
    def of_bert(cls, settings: Settings) -> Self:
        settings.choice("position_embedding_type", "absolute")
        settings.choice("is_decoder", False)
        settings.choice("add_cross_attention", False)
        settings.choice("pruned_heads", {})
        dropout, head_dropout = settings.get("hidden_dropout_prob", 0.1), settings.get("classifier_dropout")
        return cls(
            vocabulary=settings["vocab_size"],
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

    def forward(self, x: Tensor, context: Tensor, seen: Tensor) -> Tensor:
        """The new states of the tokens `x`, which attend to those of `context` that are `seen`."""
        queries, keys, values = (
            each.reshape(*each.shape[:2], self.design.heads, -1).transpose(1, 2)
            for each in (self.query(x), self.key(context), self.value(context))
        )
        rate = self.design.attention_dropout if self.training else 0.0
        mixed = functional.attention(queries, keys, values, seen, dropout=rate)
        x = self.attention_norm(x + self.attention_dropout(self.out(mixed.transpose(1, 2).reshape(x.shape))))
        inner = ACTIVATIONS[self.design.activation](self.up(x))
        result: Tensor = self.output_norm(x + self.output_dropout(self.down(inner)))
        return result


class Encoder(Family):
    """A model that reads a text, or a pair of them, and scores the last state of its first token."""

    job = Job.TEXTS
    output_layer = "classifier"
    head_layers = ("pooler",)
    lora_targets = ("layers.*.query", "layers.*.value")

    def __init__(self, design: Design, outputs: int) -> None:
        if design.width % design.heads:
            raise ArgumentError("model", f"its {design.heads} heads do not divide its width, {design.width}")
        self.most_tokens = design.positions
        self.words = Embedding(design.vocabulary, design.width)
        self.positions = Embedding(design.positions, design.width)
        self.token_types = Embedding(design.token_types, design.width) if design.token_types else None
        self.norm, self.dropout = LayerNorm(design.width, design.epsilon), Dropout(design.dropout)
        self.layers = [Layer(design) for _ in range(design.layers)]
        self.pooler, self.classifier = design.head_layer(design.width), design.head_layer(outputs)
        self.head_dropout = Dropout(design.head_dropout)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """The scores, [rows, outputs]. The mask is true at the real tokens, which come before the padding."""
        rows, length = input_ids.shape
        if length > self.most_tokens:
            raise ShapeError(f"the model takes rows of at most {self.most_tokens:,} tokens, not {length:,}")
        x = self.words(input_ids)
        if (types := self.token_types) is not None:
            x = x + (types.weight[0] if token_type_ids is None else types(token_type_ids))
        x = self.dropout(self.norm(x + self.position_vectors(input_ids)))
        seen = attention_mask.reshape(rows, 1, 1, length)
        for layer in self.layers:
            # The head reads only the first token, so the last layer spares itself the others.
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, seen)
        scores: Tensor = self.classifier(self.head_dropout(self.pooled(x[:, 0])))
        return scores

    def position_vectors(self, input_ids: Tensor) -> Tensor:
        return self.positions.weight[: input_ids.shape[1]]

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

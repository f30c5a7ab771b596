"""DistilBERT with the head of transformers' `DistilBertForSequenceClassification`."""

from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.tensor import Tensor
from lockgrad.nn import functional
from lockgrad.zoo.bert import ACTIVATIONS, Design, Encoder
from lockgrad.zoo.family import Settings


class DistilBert(Encoder):
    """BERT's encoder without token types, and with no dropout on the output of attention."""

    architecture = "DistilBertForSequenceClassification"
    prefix = "distilbert."
    renames: ClassVar[Mapping[str, str]] = {
        r"\.(word|position)s\.": r".\1_embeddings.",
        r"\.norm\.": ".LayerNorm.",
        r"^embeddings\.": "distilbert.embeddings.",
        r"\.(q|k|v)(uery|ey|alue)\.": r".attention.\1_lin.",
        r"\.out\.": ".attention.out_lin.",
        r"\.attention_norm\.": ".sa_layer_norm.",
        r"\.up\.": ".ffn.lin1.",
        r"\.down\.": ".ffn.lin2.",
        r"\.output_norm\.": ".output_layer_norm.",
        r"^layers\.": "distilbert.transformer.layer.",
        r"^pooler\.": "pre_classifier.",
    }

    def __init__(self, settings: Settings, outputs: int) -> None:
        settings.choice("sinusoidal_pos_embds", False)
        settings.choice("pruned_heads", {})
        design = Design(
            vocabulary=settings["vocab_size"],
            padding=settings.get("pad_token_id", 0),
            positions=settings["max_position_embeddings"],
            token_types=0,
            width=settings["dim"],
            inner_width=settings["hidden_dim"],
            layers=settings["n_layers"],
            heads=settings["n_heads"],
            activation=settings.choice("activation", *ACTIVATIONS),
            epsilon=1e-12,
            dropout=settings.get("dropout", 0.1),
            attention_dropout=settings.get("attention_dropout", 0.1),
            attention_output_dropout=0.0,
            head_dropout=settings.get("seq_classif_dropout", 0.2),
            deviation=settings.get("initializer_range", 0.02),
        )
        super().__init__(design, outputs)

    def pooled(self, first: Tensor) -> Tensor:
        return functional.relu(self.pooler(first))

"""RoBERTa and XLM-RoBERTa, with the head of transformers' `RobertaForSequenceClassification`."""

from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.ordering import cumsum
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import Dropout
from lockgrad.zoo.bert import BODY_NAMES, Design, Embeddings, Encoder, PaddedEmbedding
from lockgrad.zoo.family import Settings


class OffsetEmbeddings(Embeddings):
    """Positions count from after the id of padding, and pass over any token that has that id."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        if design.padding is None:
            raise ArgumentError("model", "its config.json lacks `pad_token_id`, from which positions count")
        self.padding = design.padding
        self.positions = PaddedEmbedding(design.positions, design.width, self.padding)
        self.most_tokens -= self.padding + 1

    def position_vectors(self, ids: Tensor) -> Tensor:
        counts = ids != self.padding
        vectors: Tensor = self.positions(cumsum(counts, 1).where(counts, 0) + self.padding)
        return vectors


class Roberta(Encoder):
    """BERT's encoder with other positions, and with dropout before the pooler too."""

    embeddings_type = OffsetEmbeddings
    architecture = "RobertaForSequenceClassification"
    prefix = "roberta."
    renames: ClassVar[Mapping[str, str]] = BODY_NAMES | {
        r"^classifier\.": "classifier.out_proj.",
        r"^pooler\.": "classifier.dense.",
        r"^(?!classifier\.)": prefix,
    }

    def __init__(self, settings: Settings, outputs: int) -> None:
        design = Design.of_bert(settings, padding=1)
        super().__init__(design, outputs)
        self.pooler_dropout = Dropout(design.head_dropout)

    def pooled(self, first: Tensor) -> Tensor:
        return super().pooled(self.pooler_dropout(first))


class XlmRoberta(Roberta):
    """RoBERTa with a vocabulary of a hundred languages."""

    architecture = "XLMRobertaForSequenceClassification"

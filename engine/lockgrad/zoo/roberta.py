"""RoBERTa and XLM-RoBERTa, with the head of transformers' `RobertaForSequenceClassification`."""

from collections.abc import Mapping
from typing import ClassVar

from lockgrad.core.ordering import cumsum
from lockgrad.core.tensor import Tensor
from lockgrad.nn import Dropout
from lockgrad.zoo.bert import BODY_NAMES, Design, Encoder
from lockgrad.zoo.family import Settings


class Roberta(Encoder):
    """BERT's encoder, whose positions are counted from after the id of padding."""

    architecture = "RobertaForSequenceClassification"
    prefix = "roberta."
    renames: ClassVar[Mapping[str, str]] = BODY_NAMES | {
        r"^classifier\.": "classifier.out_proj.",
        r"^pooler\.": "classifier.dense.",
        r"^(?!classifier\.)": prefix,
    }

    def __init__(self, settings: Settings, outputs: int) -> None:
        design = Design.of_bert(settings)
        super().__init__(design, outputs)
        self.padding: int = settings.get("pad_token_id", 1)
        self.most_tokens -= self.padding + 1
        self.pooler_dropout = Dropout(design.head_dropout)

    def position_vectors(self, input_ids: Tensor) -> Tensor:
        counts = input_ids != self.padding
        vectors: Tensor = self.positions(cumsum(counts, 1).where(counts, 0) + self.padding)
        return vectors

    def pooled(self, first: Tensor) -> Tensor:
        return super().pooled(self.pooler_dropout(first))


class XlmRoberta(Roberta):
    """RoBERTa with a vocabulary of a hundred languages."""

    architecture = "XLMRobertaForSequenceClassification"

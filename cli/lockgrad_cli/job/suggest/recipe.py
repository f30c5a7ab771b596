"""A suggested job, and the choices that depend only on how much data there is."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lockgrad.nn.losses import Loss
from lockgrad_cli.data import Dataset, Loading, Source, Task

# Fewer rows than this are better spent on training than on a score that would be mostly noise.
FEWEST_TO_VALIDATE = 20


class Commented(NamedTuple):
    value: Any
    comment: str


class Question(NamedTuple):
    """What validation judges the model on, and the other values of `data.split`, each with its own."""

    subject: str
    others: list[Commented]


@dataclass(frozen=True)
class Wishes:
    """What the user has decided already."""

    loss: Loss | None
    data_keys: set[str]

    @property
    def wants_classes(self) -> bool | None:
        return Task.of(self.loss) is not Task.VALUES if self.loss else None

    def loss_name(self, holds_classes: bool) -> str:
        return self.loss.type_name if self.loss else "cross_entropy" if holds_classes else "mse"

    def load(self, source: Source, holds_classes: bool) -> Dataset:
        task = Task.of(self.loss) if self.loss else Task.CLASSES if holds_classes else Task.VALUES
        return source.load(Loading(task=task))

    def sized(self, source: Any, rows: int, batch_size: int | None = None) -> Any:
        """The source with a batch size and a validation share that suit this many rows."""
        share = None if rows < FEWEST_TO_VALIDATE else 0.2 if rows < 2000 else 0.1 if rows < 500_000 else 0.02
        chosen = {
            "batch_size": batch_size or (32 if rows < 5000 else 128 if rows < 200_000 else 512),
            "validation": share or 0.2 if "split" in self.data_keys else source.validation or share,
        }
        return dataclasses.replace(source, **{key: chosen[key] for key in chosen.keys() - self.data_keys})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A job to write out."""

    title: str
    source: Source
    dataset: Dataset
    layers: list[Any]
    loss: str
    optimizer: dict[str, Any]
    steps: int
    """About how many updates the job should make."""
    most_epochs: int
    data_comments: dict[str, str] = field(default_factory=dict)
    question: Question | None = None

    @property
    def length(self) -> dict[str, int]:
        per_epoch = math.ceil(len(self.dataset.training) / self.source.batch_size)
        return {"epochs": min(math.ceil(self.steps / per_epoch), self.most_epochs)}

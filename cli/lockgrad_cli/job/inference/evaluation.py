"""A trained model's metrics on new data, and the classes that it confuses."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad_cli.data import Rows, Split, Task
from lockgrad_cli.job.inference.predictions import predict
from lockgrad_cli.job.inference.trained import Trained
from lockgrad_cli.job.validation import Validation, fields_read


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: Counter[tuple[int, int]]
    """How often each true class was taken for each class, by their places in `classes`."""

    def matrix(self) -> list[list[int]]:
        """A row for each true class, and a column for each predicted one."""
        places = range(len(self.classes))
        return [[self.counts[true, predicted] for predicted in places] for true in places]

    def mistakes(self) -> list[tuple[str, str, int]]:
        """(true, predicted, count), the most frequent first."""
        return [
            (self.classes[true], self.classes[predicted], count)
            for (true, predicted), count in self.counts.most_common()
            if true != predicted
        ]


@dataclass(frozen=True)
class Evaluation:
    rows: int
    metrics: dict[str, float]
    confusion: Confusion | None
    notes: list[str]


def evaluate(run: Trained, path: Path, labels: Path | None = None) -> Evaluation:
    """The metrics are those of validation, by the same code."""
    needed = fields_read(run.config, run.model, run.encoding)
    rows = run.read(path, [name for name in run.encoding.fields if name in needed], labels)
    encoding = dataclasses.replace(run.encoding, prebatched=rows.prebatched)
    metrics = Validation(run.config, run.model, encoding, Split.whole(rows.fields), run.settings).run()
    counted = rows.fields[encoding.target if encoding.target in needed else next(iter(rows.fields))]
    count = int(np.prod(counted.shape[: 1 + rows.prebatched]))
    return Evaluation(count, metrics, _confusion(run, rows) if encoding.classes else None, rows.notes)


def _confusion(run: Trained, rows: Rows) -> Confusion | None:
    if run.encoding.task is Task.VALUES or run.encoding.target is None:
        return None
    parts = [(part.classes or [], part.values.reshape(-1)) for part in predict(run, rows)]
    predicted = np.concatenate([values for _, values in parts])
    true = _true_classes(rows.fields[run.encoding.target], run.encoding.task, len(predicted))
    classes = parts[0][0]
    pairs, counts = np.unique(true * len(classes) + predicted, return_counts=True)
    found = {
        divmod(pair, len(classes)): count for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True)
    }
    return Confusion(classes, Counter(found))


def _true_classes(target: Array, task: Task, count: int) -> Array:
    if task is Task.BINARY:
        return (target.reshape(-1) > 0.5).astype(np.int64)
    holds_weights = target.size > count
    return np.asarray(target.argmax(axis=-1) if holds_weights else target, np.int64).reshape(-1)

"""A trained model's metrics on new data, and the classes that it confuses."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Rows, Split, Table, TableEncoding
from lockgrad_cli.data.encoding import NEW_CLASS
from lockgrad_cli.data.hashing import hash_rows
from lockgrad_cli.data.labels import in_sorted_order
from lockgrad_cli.data.splitting import MANY_SHARED
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.predictions import predict
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.metrics import class_scores, positive_class, truths
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics

# A larger training table is not read again just to compare rows.
MOST_COMPARED_BYTES = 1 << 24
# Fewer rows may be alike by chance.
FEWEST_SHARED = 10
MOST_CLASSES_IN_JSON = 1000


@dataclass(frozen=True)
class Confusion:
    """Which classes the model takes for which."""

    classes: list[str]
    """The model's classes, and then `new_classes`."""
    new_classes: list[str]
    """The data's classes that training lacked, which the model never predicts."""
    counts: Counter[tuple[int, int]]
    """How often each true class was taken for each class, by their places in `classes`."""

    @classmethod
    def of(cls, known: list[str], true: Array, predicted: Array, new_classes: Sequence[str]) -> Self:
        """Count class numbers. `new_classes` has the name of each `NEW_CLASS` among the true ones."""
        new = in_sorted_order(set(new_classes) - set(known))
        classes, true = [*known, *new], true.copy()
        places = {name: place for place, name in enumerate(classes)}
        true[true == NEW_CLASS] = [places[name] for name in new_classes]
        pairs, counts = np.unique(true * len(classes) + predicted, return_counts=True)
        found = zip((divmod(pair, len(classes)) for pair in pairs.tolist()), counts.tolist(), strict=True)
        return cls(classes, new, Counter(dict(found)))

    def matrix(self) -> list[list[int]]:
        """A row for each true class, and a column for each predicted one."""
        places = range(len(self.classes))
        return [[self.counts[true, predicted] for predicted in places] for true in places]

    def per_class(self) -> dict[str, dict[str, float]]:
        """Each class's `rows`, `precision`, `recall` and `f1`. Like the matrix, they take no row weights."""
        true, predicted, right = np.zeros((3, len(self.classes)))
        for (row, column), count in self.counts.items():
            true[row] += count
            predicted[column] += count
            right[row] += count * (row == column)
        scores = {"rows": true.astype(int), **class_scores(true, predicted, right)}
        return {
            name: {metric: values[place].item() for metric, values in scores.items()}
            for place, name in enumerate(self.classes)
        }

    def mistakes(self) -> list[tuple[str, str, int]]:
        """(true, predicted, count), the most frequent first."""
        return [
            (self.classes[true], self.classes[predicted], count)
            for (true, predicted), count in self.counts.most_common()
            if true != predicted
        ]


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on some data."""

    rows: int
    """How many rows were scored."""
    without_target: int
    """How many more rows the data has, which cannot be scored."""
    metrics: dict[str, float]
    baseline: dict[str, float]
    """The metrics of a constant prediction, `accuracy` or `rmse` first. Empty if no target is scored."""
    confusion: Confusion | None
    notes: list[str]
    positive: str | None = None
    """Of two classes, the one that precision and recall are about."""

    def figures(self) -> dict[str, Any]:
        """The keys of `eval --json` that are one number each."""
        return {
            "rows": self.rows,
            "rows_without_target": self.without_target,
            **self.metrics,
            "baseline": next(iter(self.baseline.values()), None),
        }

    def describe(self) -> dict[str, Any]:
        """The evaluation for `--json`."""
        tree = self.figures() | {"baselines": self.baseline}
        if self.positive is not None:
            tree["positive"] = self.positive
        if self.confusion is not None and len(self.confusion.classes) <= MOST_CLASSES_IN_JSON:
            tree |= {
                "classes": self.confusion.classes,
                "new_classes": self.confusion.new_classes,
                "confusion": self.confusion.matrix(),
                "per_class": self.confusion.per_class(),
            }
        return tree


def evaluate(run: TrainedModel, path: Path, labels: Path | None = None) -> Evaluation:
    return evaluate_file(run, path, run.read(path, run.scored_fields, labels))


def evaluate_file(run: TrainedModel, path: Path, rows: Rows) -> Evaluation:
    """Score the model on the rows that were read from a file, with a note if it trained on them."""
    result, split, notes = evaluate_rows(run, rows), Split.whole(rows.fields), []
    caveat = "so these scores are likely to be better than on new data."
    if run.trained_on(path):
        notes.append(f"{path.name} is the data that this run trained on, {caveat}")
    elif (known := _rows_trained_on(run, split)) >= max(FEWEST_SHARED, MANY_SHARED * len(split)):
        notes.append(f"This run trained on {known:,} of the {len(split):,} rows of {path.name}, {caveat}")
    return dataclasses.replace(result, notes=[*result.notes, *notes])


def evaluate_rows(run: TrainedModel, rows: Rows) -> Evaluation:
    """Score the model on encoded rows, with validation's own metrics and code."""
    split, notes = Split.whole(rows.fields), list(rows.notes)
    metrics = run.evaluate(split, rows.prebatched)
    baseline = _baseline(run, split, notes) if run.objective.scorer() else {}
    counted = rows.fields[run.objective.target or next(iter(rows.fields))]
    count = int(np.prod(counted.shape[: 1 + rows.prebatched]))
    confusion = _confusion(run, rows) if "accuracy" in baseline and run.encoding.classes else None
    number = positive_class(run.encoding)
    positive = confusion.classes[number] if confusion and number is not None else None
    return Evaluation(count, rows.without_target, metrics, baseline, confusion, notes, positive)


def _rows_trained_on(run: TrainedModel, split: Split) -> int:
    """How many of these rows are training rows. 0 if the training table cannot tell."""
    source = run.config.data
    if not (isinstance(source, Table) and source.path.is_file()):
        return 0
    if source.path.stat().st_size > MOST_COMPARED_BYTES:
        return 0
    try:
        dataset = load_data(run.config, run.encoding)
    except InputError:  # the file has changed, which is no fault of the evaluated one
        return 0
    fields = dataset.training.gather(split.fields)
    own = hash_rows(fields, len(dataset.training))
    # Where most training rows are repeats, new rows will be too.
    if dataset.fingerprint != run.folder.read_summary().data_fingerprint or 2 * len(set(own)) < len(own):
        return 0
    is_shared = np.isin(hash_rows(split.fields, len(split)), own)
    for column in cast(TableEncoding, run.encoding).ids:
        if column.rare and column.name in split.fields:  # A new id is encoded as the rare ones are.
            is_shared &= split.fields[column.name] != len(column.values)
    return int(is_shared.sum())


def _baseline(run: TrainedModel, split: Split, notes: list[str]) -> dict[str, float]:
    guess = run.folder.read_summary().baseline_guess
    if guess is None:
        notes.append("This run stored no baseline, so the one shown is fitted to the evaluated rows.")
        guess = baseline_guess(run.encoding, split)
    return baseline_metrics(run.encoding, guess, split, names=None)


def _confusion(run: TrainedModel, rows: Rows) -> Confusion:
    assert run.encoding.target is not None
    parts = [(part.classes or [], part.values.reshape(-1)) for part in predict(run, rows)]
    predicted = np.concatenate([values for _, values in parts])
    true = truths(run.encoding, run.encoding.target_cases(rows.fields, slice(None))).reshape(-1)
    counted = true != run.encoding.ignore_index
    return Confusion.of(parts[0][0], true[counted], predicted[counted], rows.new_classes)

"""The metrics that hold a model's outputs against the truth, with scikit-learn's values.

Validation, `eval`, `cv` and the report all take them from here. A case is one prediction: a row, a token or
a pixel. A metric that the cases leave undefined, such as the `auc` of a single class, is NaN.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Encoding, Task, TextEncoding
from lockgrad_cli.data.encoding import NEW_CLASS, Head

RANKING_METRICS = ("auc", "average_precision")
"""These hold and sort a probability for each case and class. The others need only running sums."""
MOST_RANKED_CLASSES = 100

_COUNTING_METRICS = ("precision", "recall", "f1", "balanced_accuracy")


def score(
    encoding: Encoding,
    output: Array,
    target: Array,
    weights: Array | None = None,
    threshold: float | None = None,
) -> dict[str, float]:
    """All the metrics of a model's raw output against the encoded target, with a weight for each row."""
    scorer = make_scorer(encoding, threshold=threshold)
    scorer.add(output, target, weights)
    return scorer.result()


def score_names(encoding: Encoding) -> list[str]:
    """The metrics that this target has. The first, `accuracy` or `rmse`, is the one that people read."""
    if heads := encoding.heads:
        own = [(name, head.name) for head in heads for name in score_names(head.encoding)]
        return [*dict.fromkeys(name for name, _ in own), *(f"{name}_{target}" for name, target in own)]
    if encoding.task is Task.VALUES:
        return ["rmse", "mae", "r2"]
    if isinstance(encoding, TextEncoding) or (encoding.task is Task.CLASSES and not encoding.classes):
        return ["accuracy"]
    assert encoding.target is not None
    spec, width = encoding.fields[encoding.target], encoding.output_width or 1
    holds_numbers = encoding.task is Task.CLASSES and np.dtype(spec.dtype).kind != "f"
    is_one_case = math.prod(spec.shape[encoding.prebatched :]) == (1 if holds_numbers else width)
    ranks = is_one_case and width <= MOST_RANKED_CLASSES
    return ["accuracy", *(RANKING_METRICS if ranks else ()), *_COUNTING_METRICS]


def make_scorer(
    encoding: Encoding, names: Collection[str] | None = None, threshold: float | None = None
) -> "Scorer":
    """A scorer with no cases yet, for those of `names` that the target has; by default for all."""
    wanted = [name for name in score_names(encoding) if names is None or name in names]
    if encoding.heads:
        return _HeadsScorer(encoding, wanted)
    if encoding.task is Task.VALUES:
        return _ValueScorer(encoding, wanted)
    return _ClassScorer(encoding, wanted, threshold)


def positive_class(encoding: Encoding) -> int | None:
    """The number of the class that counts as a yes. None unless the target is one of two, or several such."""
    if encoding.heads:
        return None
    return encoding.positive if encoding.task is Task.BINARY or len(encoding.classes or ()) == 2 else None


def decide(encoding: Encoding, probabilities: Array, threshold: float | None) -> Array:
    """Each case's class: the likeliest, or with a threshold the positive one wherever it is that likely."""
    positive = positive_class(encoding)
    if threshold is None or positive is None:
        likeliest: Array = probabilities.argmax(axis=-1)
        return likeliest
    # Both are rounded as `predict` writes a probability, so that one which reads as the threshold reaches it.
    reached = probabilities[..., positive].astype(encoding.dtype) >= np.array(threshold, encoding.dtype)
    return np.where(reached, positive, 1 - positive)


def truths(encoding: Encoding, target: Array) -> Array:
    """An encoded target's values or class numbers, as [cases, columns]. A new class is `NEW_CLASS`."""
    if encoding.task is Task.CLASSES:
        holds_weights = target.dtype.kind == "f" and target.ndim > 1
        return (target.argmax(axis=-1) if holds_weights else target).astype(np.int64).reshape(-1, 1)
    columns = target.reshape(-1, encoding.output_width or 1)
    if encoding.task is Task.BINARY:
        return np.where(columns < 0, NEW_CLASS, columns > 0.5)
    return columns.astype(np.float64)


def case_weights(weights: Array | None, cases: int) -> Array:
    """A weight for each case: that of its row, or 1."""
    if weights is None:
        return np.ones(cases)
    return np.repeat(weights.astype(np.float64), cases // weights.size)


class Scorer(ABC):
    """Gathers the metrics in `names` from a block of rows at a time."""

    reads_logits = True
    """If not, `add` may be given the likeliest class's number in place of the logits, which are far more."""

    def __init__(self, encoding: Encoding, names: list[str]) -> None:
        self.encoding, self.names = encoding, names

    @abstractmethod
    def add(self, output: Array, target: Array, weights: Array | None = None) -> None:
        """Count the model's output for some rows."""

    @abstractmethod
    def add_constant(self, guess: Array, target: Array, weights: Array | None = None) -> None:
        """Count the same prediction for each case: an encoded value or a class number for each column."""

    @abstractmethod
    def result(self) -> dict[str, float]:
        """The metrics of all the rows so far."""


class _ValueScorer(Scorer):
    """`rmse` and `mae` in the target's own units over all its values, and the mean of each column's `r2`."""

    def __init__(self, encoding: Encoding, names: list[str]) -> None:
        super().__init__(encoding, names)
        self._cases, self._weight = 0, 0.0
        self._sums = np.zeros((4, encoding.output_width or 1))
        self._origin: Array | None = None

    def add(self, output: Array, target: Array, weights: Array | None = None) -> None:
        truth = self.encoding.in_own_units(truths(self.encoding, target))
        errors = self.encoding.in_own_units(output.reshape(truth.shape)) - truth
        weights = case_weights(weights, len(truth))
        if not weights.any():
            return
        if self._origin is None:  # Measured from one of its values, a constant has a variance of exactly 0.
            self._origin = truth[weights.argmax()].copy()
        truth -= self._origin
        terms = (errors**2, abs(errors), truth, truth**2)
        self._sums += [np.einsum("n,nc->c", weights, each) for each in terms]
        self._cases += len(truth)
        self._weight += weights.sum()

    def add_constant(self, guess: Array, target: Array, weights: Array | None = None) -> None:
        self.add(np.tile(guess, target.size // guess.size), target, weights)

    def result(self) -> dict[str, float]:
        squared, absolute, mean, mean_square = self._sums / (self._weight or math.nan)
        variance = mean_square - mean**2
        r2 = np.where(variance > 0, 1 - _ratio(squared, variance), squared == 0)
        found = {
            "rmse": math.sqrt(squared.mean()),
            "mae": absolute.mean(),
            "r2": r2.mean() if self._cases > 1 else math.nan,
        }
        return {name: float(found[name]) for name in self.names}


class _ClassScorer(Scorer):
    """With two classes the metrics are the positive one's; with more, the mean of each against the rest.

    Several yes-or-no columns are averaged likewise. All classes that training lacked count as one.
    """

    def __init__(self, encoding: Encoding, names: list[str], threshold: float | None) -> None:
        super().__init__(encoding, names)
        self._threshold, self._positive = threshold, positive_class(encoding)
        self._ranks = not set(names).isdisjoint(RANKING_METRICS)
        self.reads_logits = encoding.task is Task.BINARY or self._ranks or threshold is not None
        self._columns = (encoding.output_width or 1) if encoding.task is Task.BINARY else 1
        self._size = 2 if encoding.task is Task.BINARY else len(encoding.classes or ())
        # The weight of the cases that are of each class, that are taken for it, and that are both.
        # The last place is for any class that is none of the encoding's.
        self._counts = np.zeros((3, self._columns, self._size + 1))
        self._ranked: list[tuple[Array, Array, Array]] = []

    def add(self, output: Array, target: Array, weights: Array | None = None) -> None:
        truth, probabilities = truths(self.encoding, target), None
        if self.encoding.task is Task.BINARY:
            predicted = (output > 0).astype(np.int64)
        elif output.size > truth.size:
            output = output.reshape(len(truth), -1)
            predicted, output = output.argmax(axis=1), output[:, : self._size]
        else:
            predicted = output.astype(np.int64)
        if self._ranks or self._threshold is not None:
            # In the precision that `predict` writes, so that its file gives the same ties and figures.
            probabilities = self.encoding.probabilities(output).astype(self.encoding.dtype)
            if self._threshold is not None:
                predicted = decide(self.encoding, probabilities, self._threshold)
        self._count(predicted.reshape(truth.shape), probabilities, truth, weights)

    def add_constant(self, guess: Array, target: Array, weights: Array | None = None) -> None:
        truth = truths(self.encoding, target)
        probabilities = np.zeros((truth.size, self._size), np.float32) if self._ranks else None
        self._count(np.broadcast_to(guess.astype(np.int64), truth.shape), probabilities, truth, weights)

    def _count(
        self, predicted: Array, probabilities: Array | None, truth: Array, weights: Array | None
    ) -> None:
        weights = case_weights(weights, len(truth)) * (truth[:, 0] != self.encoding.ignore_index)
        each = np.broadcast_to(weights[:, None], truth.shape)
        first_places = np.arange(self._columns) * (self._size + 1)
        counted = ((truth, each), (predicted, each), (truth, each * (predicted == truth)))
        for counts, (classes, amounts) in zip(self._counts, counted, strict=True):
            places = np.where((classes < 0) | (classes > self._size), self._size, classes) + first_places
            counts += np.bincount(places.ravel(), amounts.ravel(), counts.size).reshape(counts.shape)
        if self._ranks and probabilities is not None:
            if self._positive is not None:
                probabilities = probabilities[:, self._positive].reshape(truth.shape)
            self._ranked.append((probabilities, truth, weights))

    def result(self) -> dict[str, float]:
        true, predicted, right = self._counts
        judged = true + predicted > 0 if self._positive is None else np.s_[:, self._positive]
        found = {name: _mean(each[judged]) for name, each in class_scores(true, predicted, right).items()}
        found["accuracy"] = right.sum() / (true.sum() or math.nan)
        found["balanced_accuracy"] = _mean(_ratio(right, true)[true > 0])
        if self._ranks:
            found |= self._ranking()
        return {name: float(found[name]) for name in self.names}

    def _ranking(self) -> dict[str, float]:
        probabilities, truth, weights = map(np.concatenate, zip(*self._ranked, strict=True))
        if self._positive is None:
            present = np.flatnonzero(self._counts[0, 0, : self._size])
            columns = [(probabilities[:, number], truth[:, 0] == number) for number in present]
        else:
            columns = [(probabilities[:, n], truth[:, n] == self._positive) for n in range(self._columns)]
        curves = (ThresholdCurve.of(*column, weights) for column in columns)
        auc, precision = np.array([(each.auc, each.average_precision) for each in curves]).reshape(-1, 2).T
        return {"auc": _mean(auc[~np.isnan(auc)]), "average_precision": _mean(precision)}


class _HeadsScorer(Scorer):
    """Several targets, each on the rows that have it: `rmse_price` is one's own, and `rmse` their mean."""

    def __init__(self, encoding: Encoding, names: list[str]) -> None:
        super().__init__(encoding, names)
        self._parts = []
        for head in encoding.heads:
            own = [name for name in score_names(head.encoding) if {name, f"{name}_{head.name}"} & {*names}]
            self._parts.append((head, make_scorer(head.encoding, own)))
        self._scored: set[str] = set()

    def add(self, output: Array, target: Array, weights: Array | None = None) -> None:
        output = output.reshape(-1, output.shape[-1])
        for head, scorer, rows, truth, own_weights in self._filled(target, weights):
            scorer.add(output[rows, head.outputs], truth, own_weights)

    def add_constant(self, guess: Array, target: Array, weights: Array | None = None) -> None:
        for head, scorer, _, truth, own_weights in self._filled(target, weights):
            scorer.add_constant(guess[[head.column]], truth, own_weights)

    def _filled(
        self, target: Array, weights: Array | None
    ) -> Iterator[tuple[Head, Scorer, Array, Array, Array]]:
        """Each head that some of these rows have, its scorer, and those rows' mask, truth and weights."""
        target = target.reshape(-1, len(self._parts))
        weights = case_weights(weights, len(target))
        for head, scorer in self._parts:
            if (rows := ~np.isnan(target[:, head.column])).any():
                self._scored.add(head.name)
                yield head, scorer, rows, target[rows, head.column], weights[rows]

    def result(self) -> dict[str, float]:
        found, shared = {}, defaultdict[str, list[float]](list)
        for head, scorer in self._parts:
            for name, value in (scorer.result() if head.name in self._scored else {}).items():
                found[f"{name}_{head.name}"] = value
                shared[name] += [value] * (not math.isnan(value))
        found |= {name: _mean(np.array(values)) for name, values in shared.items()}
        return {name: found.get(name, math.nan) for name in self.names}


def class_scores(true: Array, predicted: Array, right: Array) -> dict[str, Array]:
    """Each class's metrics, from how many cases are of it, are taken for it, and are both."""
    return {
        "precision": _ratio(right, predicted),
        "recall": _ratio(right, true),
        "f1": _ratio(2 * right, true + predicted),
    }


class ThresholdCurve(NamedTuple):
    """The weight of the positive and of the negative cases that reach each probability, the highest first."""

    thresholds: Array
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, probabilities: Array, is_positive: Array, weights: Array) -> "ThresholdCurve":
        order = np.argsort(-probabilities)
        probabilities, is_positive, weights = probabilities[order], is_positive[order], weights[order]
        last_of_tie = np.append(probabilities[1:] != probabilities[:-1], True)
        positives, negatives = np.cumsum(weights * is_positive), np.cumsum(weights * ~is_positive)
        return cls(probabilities[last_of_tie], positives[last_of_tie], negatives[last_of_tie])

    @property
    def recall(self) -> Array:
        return _ratio(self.positives, self.positives[-1])

    @property
    def precision(self) -> Array:
        return _ratio(self.positives, self.positives + self.negatives)

    @property
    def false_positive_rate(self) -> Array:
        return _ratio(self.negatives, self.negatives[-1])

    @property
    def auc(self) -> float:
        """The chance that a positive case is ranked above a negative one. A tie counts half."""
        if not (self.positives[-1] and self.negatives[-1]):
            return math.nan
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def average_precision(self) -> float:
        return float((np.diff(self.recall, prepend=0) * self.precision).sum())


def _ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and 0 where the whole is 0."""
    ratio: Array = np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole != 0)
    return ratio


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else math.nan

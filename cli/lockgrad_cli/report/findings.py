"""What a report finds out about one run's model: its scores, its predictions, the columns that matter."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lockgrad.errors import LockgradError
from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Encoding, Rows, Split, TableEncoding, Task, TextEncoding
from lockgrad_cli.data.encoding import NEW_CLASS
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.inference import sampling
from lockgrad_cli.inference.evaluation import Confusion, Evaluation, evaluate_file, evaluate_rows
from lockgrad_cli.inference.importance import Importance, column_importance
from lockgrad_cli.inference.inputs import unchanged_data, validated_data
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.runs.ranking import Outcome
from lockgrad_cli.train.datasets import saved_encoding
from lockgrad_cli.train.metrics import MOST_RANKED_CLASSES, case_weights, decide, score_names, truths

_SAMPLED_ROWS, _SAMPLED_PICTURES, _SAMPLED_CHARACTERS = 8, 36, 400
_OTHER_CLASS = "(no class of the training data)"


@dataclass(frozen=True)
class ReportOptions:
    """The options of `trainer report`. With any of them, a model or data that cannot be read is an error."""

    data: Path | None = None
    labels: Path | None = None
    threshold: float | None = None
    overrides: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.data or self.labels or self.overrides) or self.threshold is not None


@dataclass(frozen=True)
class Cases:
    """Each scored row's output, its truth as `metrics.truths` gives it, and its weight."""

    output: Array
    truth: Array
    weights: Array


@dataclass(frozen=True)
class TargetScores:
    """How well the model predicts one target. Without the data, only what the run has stored is known."""

    name: str | None
    """The table's column. Other data has no name for its target."""
    encoding: Encoding
    metrics: dict[str, float]
    baseline: dict[str, float]
    guess: Sequence[float] | None
    """What the baseline always predicts, as it is encoded."""
    confusion: Confusion | None = None
    cases: Cases | None = None


@dataclass
class Findings:
    """All that the page says of a model. What could not be found out stays empty, with the reason."""

    run: Outcome
    request: ReportOptions
    encoding: Encoding | None = None
    targets: list[TargetScores] = field(default_factory=list)
    rows: int | None = None
    """How many rows were scored for this page."""
    notes: list[str] = field(default_factory=list)
    importance: list[Importance] = field(default_factory=list)
    generates: bool = False
    picture: bytes | None = None
    """A PNG of a GAN's samples."""
    table: dict[str, Array] = field(default_factory=dict)
    """A GAN's samples by column, if they are no pictures."""
    text: str | None = None
    """What a model of text writes."""
    missing: list[tuple[str, str]] = field(default_factory=list)
    """What the page lacks, and why."""


def examine(run: Outcome, request: ReportOptions) -> Findings:
    """Score the run's model on the requested data, or on the rows that it held out."""
    found = Findings(run, request)
    with _unless_missing(found, "the charts of the predictions and of the columns that matter"):
        found.encoding = saved_encoding(run.folder)
        found.targets = _stored_targets(run, found.encoding)
        model = TrainedModel.open(run.folder.path, overrides=request.overrides).at_threshold(
            request.threshold
        )
        found.generates = model.objective.noise is not None
        with _unless_missing(found, "samples of what the model makes"):
            _sample(found, model)
        validates = any(name.startswith(VALIDATION_PREFIX) for name in run.metrics)
        if not found.generates and (request.data or validates):
            _score(found, model)
        elif request.data or request.threshold is not None:
            raise InputError(
                f"{run.folder.path} has no predictions to score: it is a GAN, or held no rows out"
            )
    return found


@contextlib.contextmanager
def _unless_missing(found: Findings, what: str) -> Iterator[None]:
    try:
        yield
    except (TrainerError, LockgradError) as error:
        if found.request:
            raise
        found.missing.append((what, str(error)))


def _stored_targets(run: Outcome, encoding: Encoding) -> list[TargetScores]:
    def validated(metrics: dict[str, float | None]) -> dict[str, float]:
        return {
            name.removeprefix(VALIDATION_PREFIX): value
            for name, value in metrics.items()
            if name.startswith(VALIDATION_PREFIX) and value is not None
        }

    metrics, baseline = validated(run.metrics), validated(run.summary.baseline)
    return (
        [TargetScores(_column(encoding), encoding, metrics, baseline, run.summary.baseline_guess)]
        if metrics
        else []
    )


def _column(encoding: Encoding) -> str | None:
    column = encoding.target_column if isinstance(encoding, TableEncoding) and not encoding.heads else None
    return column.name if column else None


def _score(found: Findings, model: TrainedModel) -> None:
    encoding, guess = model.encoding, found.run.summary.baseline_guess
    if path := found.request.data:
        rows = model.read(path, model.scored_fields, found.request.labels)
        result = evaluate_file(model, path, rows)
    else:
        split = validated_data(model).validation
        assert split is not None
        rows = _rows_of(split, encoding)
        result = evaluate_rows(model, rows)
    found.rows, found.notes = result.rows, result.notes
    if result.baseline and encoding.heads:
        found.targets = list(_heads(model, rows, result, guess))
    else:
        cases = _cases(encoding, *_arrays(model, rows)) if result.baseline and _is_charted(encoding) else None
        found.targets = [
            TargetScores(
                _column(encoding), encoding, result.metrics, result.baseline, guess, result.confusion, cases
            )
        ]
    with _unless_missing(found, "the columns that matter"):
        found.importance = column_importance(model, Split.whole(rows.fields)) if result.rows > 1 else []


def _rows_of(split: Split, encoding: Encoding) -> Rows:
    fields = split.gather(split.fields)
    new = (
        np.count_nonzero(fields[encoding.target] == NEW_CLASS) if encoding.target and encoding.classes else 0
    )
    return Rows(fields, prebatched=encoding.prebatched, new_classes=[_OTHER_CLASS] * int(new))


def _is_charted(encoding: Encoding) -> bool:
    """Whether a target gets charts: not if a row is a sequence or a picture, or has very many outputs."""
    if encoding.task is not Task.VALUES:
        return "auc" in score_names(encoding)
    shape = encoding.fields[encoding.target or ""].shape[encoding.prebatched :]
    return math.prod(shape) <= MOST_RANKED_CLASSES


def _arrays(model: TrainedModel, rows: Rows) -> tuple[Array, Array, Array | None]:
    """The model's output for the rows, their target and their weights."""
    target, weights = rows.fields[model.encoding.target or ""], rows.fields.get(model.encoding.weight or "")
    return np.concatenate(list(model.outputs(rows))), target, weights


def _cases(encoding: Encoding, output: Array, target: Array, weights: Array | None) -> Cases:
    truth = truths(encoding, target)
    output = output.reshape(len(truth), -1)[:, : encoding.output_width]
    counted = truth[:, 0] != encoding.ignore_index
    return Cases(output[counted], truth[counted], case_weights(weights, len(truth))[counted])


def _heads(
    model: TrainedModel, rows: Rows, result: Evaluation, guess: Sequence[float] | None
) -> Iterator[TargetScores]:
    """Each of several targets, on the rows that have it."""
    output, target, weights = _arrays(model, rows)
    for name, encoding, outputs, column in model.encoding.heads:
        if not (filled := ~np.isnan(target[:, column])).any():
            continue
        own_weights, confusion = case_weights(weights, len(target))[filled], None
        cases = _cases(encoding, output[filled, outputs], target[filled, column], own_weights)
        if encoding.classes:
            predicted = decide(encoding, encoding.probabilities(cases.output), None)
            new = [_OTHER_CLASS] * int(np.count_nonzero(cases.truth == NEW_CLASS))
            confusion = Confusion.of(encoding.classes, cases.truth[:, 0], predicted, new)
        metrics, baseline = (
            {metric: scores[f"{metric}_{name}"] for metric in score_names(encoding)}
            for scores in (result.metrics, result.baseline)
        )
        yield TargetScores(
            name,
            encoding,
            metrics,
            baseline,
            guess and [guess[column]],
            confusion,
            cases if _is_charted(encoding) else None,
        )


def _sample(found: Findings, model: TrainedModel) -> None:
    encoding, seed = model.encoding, model.config.seed
    if noise := model.objective.noise:
        given = Rows({})
        if names := [name for name in model.objective.predictor.fields if name != noise.field]:
            training = unchanged_data(model, "the rows that its generator reads").training
            first = training.rows[:_SAMPLED_PICTURES]
            shapes = {name: encoding.fields[name].shape[encoding.prebatched :] for name in names}
            given = Rows({name: training.fields[name][first].reshape(-1, *shapes[name]) for name in names})
        if sampling.makes_pictures(encoding):
            found.picture = sampling.picture_grid(
                sampling.generate(model, noise, _SAMPLED_PICTURES, seed, given), encoding
            )
        else:
            found.table = encoding.decode(
                np.concatenate([*sampling.generate(model, noise, _SAMPLED_ROWS, seed, given)])
            )
    elif isinstance(encoding, TextEncoding):
        prompt, choose = np.zeros(0, np.int64), sampling.Chooser(seed, _SAMPLED_CHARACTERS, 0.8)
        found.text = "".join(sampling.continue_text(model, encoding, prompt, _SAMPLED_CHARACTERS, choose))

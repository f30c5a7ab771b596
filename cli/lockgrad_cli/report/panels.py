"""The report's charts of one target's predictions, each with its caption, and its table of cut-offs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Task
from lockgrad_cli.report import charts
from lockgrad_cli.report.findings import Cases, TargetScores
from lockgrad_cli.report.wording import positive_name, share
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.formatting import visible
from lockgrad_cli.train.metrics import ThresholdCurve, positive_class

_MOST_CURVES = 10
_ROWS_IN_A_BIN = 50
_FLAGGED_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    svg: str


class CutOff(NamedTuple):
    """What comes of taking for positive each row that has at least this probability."""

    threshold: float
    flagged: float
    precision: float
    recall: float
    in_use: bool


@dataclass(frozen=True)
class Panels:
    charts: list[Panel] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)
    """The classes that have a curve each, if there are several, in the order of their colours."""
    undrawn: int = 0
    """How many rarer classes have none."""
    cut_offs: list[CutOff] = field(default_factory=list)


def panels(target: TargetScores, threshold: float | None, identifier: str) -> Panels:
    if target.cases is None:
        return Panels()
    if target.encoding.task is Task.VALUES:
        return Panels(_value_charts(target, target.cases, identifier))
    return _class_panels(target, target.cases, threshold, identifier)


def _value_charts(target: TargetScores, cases: Cases, identifier: str) -> list[Panel]:
    predicted, true = (target.encoding.in_own_units(each).ravel() for each in (cases.output, cases.truth))
    errors, weights = predicted - true, np.repeat(cases.weights, cases.truth.shape[1])
    half, most = map(
        formatting.number, np.quantile(abs(errors), [0.5, 0.9], weights=weights, method="inverted_cdf")
    )
    sampled = f", of a sample of {charts.MOST_DOTS:,}" if len(true) > charts.MOST_DOTS else ""
    return [
        Panel(
            "Predicted against true",
            f"Each dot is a row{sampled}. The nearer the dashed line, the better the prediction.",
            charts.predicted_against_true(predicted, true, f"{identifier}-scatter"),
        ),
        Panel(
            "How far off it is",
            f"Half of the predictions are within {half} of the truth, and nine in ten within {most}.",
            charts.error_histogram(errors, weights, f"{identifier}-errors"),
        ),
    ]


def _class_panels(target: TargetScores, cases: Cases, threshold: float | None, identifier: str) -> Panels:
    encoding, positive = target.encoding, positive_class(target.encoding)
    probabilities = encoding.probabilities(cases.output).astype(encoding.dtype)
    if positive is None:
        names, hits = encoding.classes or [], cases.truth == np.arange(probabilities.shape[1])
        is_right = probabilities.argmax(axis=1) == cases.truth[:, 0]
        stated, about = (probabilities.max(axis=1), is_right, cases.weights), "it is right"
    else:
        probabilities, hits = probabilities[:, positive].reshape(cases.truth.shape), cases.truth == positive
        names = [f"target {number}" for number in range(1, hits.shape[1] + 1)]
        stated = probabilities.ravel(), hits.ravel(), np.repeat(cases.weights, hits.shape[1])
        about = f"they are {positive_name(target) or 'a yes'}"

    yes, is_single = positive_name(target) or "a class", hits.shape[1] == 1
    positives, negatives = cases.weights @ hits, cases.weights @ ~hits
    commonest = [
        place for place in np.argsort(-positives, kind="stable") if positives[place] and negatives[place]
    ]
    drawn = sorted(commonest[:_MOST_CURVES])
    curves = [ThresholdCurve.of(probabilities[:, place], hits[:, place], cases.weights) for place in drawn]
    found = [*_ranking_charts(curves, yes, identifier, is_single), _calibration(*stated, about, identifier)]
    if is_single:
        return Panels(found, cut_offs=_cut_offs(curves[0], threshold) if curves else [])
    return Panels(
        found, legend=[visible(names[place]) for place in drawn], undrawn=len(commonest) - len(drawn)
    )


def _ranking_charts(curves: list[ThresholdCurve], yes: str, identifier: str, is_single: bool) -> list[Panel]:
    if not curves:
        return []
    roc = [(np.append(0, each.false_positive_rate), np.append(0, each.recall)) for each in curves]
    stairs = list(map(_stairs, curves))
    usual = float(curves[0].precision[-1])
    chance = f" Picking rows at random would give {share(usual)}, the dashed line." if is_single else ""
    return [
        Panel(
            "Finds and false alarms (ROC)",
            f"A lower cut-off finds more rows of {yes}, and raises more false alarms. The nearer the top "
            "left corner, the better; the dashed line is chance.",
            charts.shares(roc, (0, 1), ("other rows flagged", "found (recall)"), f"{identifier}-roc"),
        ),
        Panel(
            "Precision against recall",
            f"To find more rows of {yes}, it must flag more that are not. The higher, the better.{chance}",
            charts.shares(
                stairs,
                (usual, usual) if is_single else None,
                ("found (recall)", "right when flagged (precision)"),
                f"{identifier}-precision",
            ),
        ),
    ]


def _stairs(curve: ThresholdCurve) -> charts.Line:
    """Each precision over the rise in recall that comes with it. The area below is `average_precision`."""
    rises = np.diff(curve.recall, prepend=0) > 0
    return np.append(0, curve.recall[rises]).repeat(2)[1:-1], curve.precision[rises].repeat(2)


def calibration_points(stated: Array, happened: Array, weights: Array) -> tuple[Array, Array]:
    """The mean probability and the share that came true, in up to ten groups of rows of about equal size."""
    count = int(np.clip(len(stated) // _ROWS_IN_A_BIN, 2, 10))
    groups = np.searchsorted(np.quantile(stated, np.arange(1, count) / count), stated)
    sizes, said, seen = (np.bincount(groups, weights * each) for each in (1, stated, happened))
    return said[sizes > 0] / sizes[sizes > 0], seen[sizes > 0] / sizes[sizes > 0]


def _calibration(stated: Array, happened: Array, weights: Array, about: str, identifier: str) -> Panel:
    points = calibration_points(stated, happened, weights)
    top = min(1.15 * float(np.max(points)), 1) or 1  # A rare class's probabilities are all small.
    return Panel(
        "Calibration",
        "Can its probabilities be trusted? Each dot is a group of rows: the probability that it gives them, "
        f"and how often {about}. On the dashed line the two agree.",
        charts.shares(
            [points],
            (0, 1),
            ("probability given", "came true"),
            f"{identifier}-calibration",
            dotted=True,
            top=top,
        ),
    )


def _cut_offs(curve: ThresholdCurve, threshold: float | None) -> list[CutOff]:
    """The cut-off in use, and round ones that flag from a hundredth to most of the rows."""
    in_use = 0.5 if threshold is None else threshold
    flagged = (curve.positives + curve.negatives) / (curve.positives[-1] + curve.negatives[-1])
    rounded = {float(f"{each:.2g}") for each in curve.thresholds[np.searchsorted(flagged, _FLAGGED_SHARES)]}
    found: dict[int, CutOff] = {}
    for each in [*sorted(rounded), in_use]:
        last = int(np.count_nonzero(curve.thresholds >= each)) - 1
        if last >= 0:
            found[last] = CutOff(
                each, flagged[last], curve.precision[last], curve.recall[last], each == in_use
            )
        elif each == in_use:
            found[last] = CutOff(each, 0, np.nan, 0, True)
    return sorted(found.values(), reverse=True)

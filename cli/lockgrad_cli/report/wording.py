"""A model's scores in plain words, for a reader who does not know their names."""

import math
from dataclasses import dataclass

import numpy as np

from lockgrad.messages import shortened
from lockgrad_cli.data import TextEncoding, TokenEncoding
from lockgrad_cli.report.findings import Findings, TargetScores
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.runs.ranking import beats
from lockgrad_cli.train.metrics import positive_class

FEW_ROWS = 200
_USEFUL_AUC = 0.65
_LONGEST_NAME = 60

# For each metric, its title and what it means. `{yes}` is the positive class, or any one of many.
_MEANINGS = {
    "accuracy": ("Right answers", "The share of its answers that are right."),
    "auc": ("Ranking (AUC)", "How often it rates a row of {yes} above one that is not. Chance is 0.5."),
    "precision": ("Precision", "Of the rows that it takes for {yes}, the share that are."),
    "recall": ("Recall", "Of the rows of {yes}, the share that it finds."),
    "f1": ("F1", "Precision and recall in one figure, from 0 to 1."),
    "average_precision": ("Average precision", "Precision averaged over all cut-offs, from 0 to 1."),
    "balanced_accuracy": ("Balanced accuracy", "Right answers, if every class were as common as any other."),
    "rmse": ("Typical error (RMSE)", "In the target's own units. Large misses count for more."),
    "mae": ("Average error (MAE)", "In the target's own units. Every miss counts by its size."),
    "r2": ("Explained (R²)", "The share of the target's variation that the model accounts for."),
}
_SHARES = ("accuracy", "precision", "recall", "balanced_accuracy", "r2")


@dataclass(frozen=True)
class Figure:
    """One metric as the page shows it."""

    title: str
    meaning: str
    value: str
    baseline: str | None


@dataclass(frozen=True)
class Verdict:
    """What the page leads with."""

    headline: str
    badge: str | None = None
    """How the model stands to its baseline, if it has one."""
    is_good: bool = False
    bars: tuple[tuple[str, str, float], ...] = ()
    """The model and the baseline: each one's label, its figure, and its bar's share of the width."""
    remark: str | None = None


def named(name: str) -> str:
    """A class or a column in a sentence. A character that would not show is spelt as Python spells it."""
    return f"“{shortened(formatting.visible(name), _LONGEST_NAME)}”"


def share(value: float) -> str:
    """A percentage that reads as 0% or 100% only if it is."""
    digits = next((n for n in range(1, 6) if round(100 * value, n) not in (0, 100)), 0)
    return f"{100 * value:z,.{digits}f}%"


def positive_name(target: TargetScores) -> str | None:
    number, classes = positive_class(target.encoding), target.encoding.classes
    return named(classes[number]) if classes and number is not None else None


def figures(target: TargetScores) -> list[Figure]:
    """The metrics that the target has and that are defined on the scored rows, and then the model's own."""
    known = [name for name in _MEANINGS if name in target.metrics and name != "balanced_accuracy"]
    own = [name for name in target.metrics if name not in _MEANINGS and not (known and name == "loss")]
    return [_figure(target, name) for name in [*known, *own] if math.isfinite(target.metrics[name])]


def _figure(target: TargetScores, name: str) -> Figure:
    title, meaning = _MEANINGS.get(name, (name, "As the model's loss defines it."))
    yes = positive_name(target)
    if yes is None and name in ("auc", "precision", "recall", "f1", "average_precision"):
        meaning += " The mean over the classes."
    baseline = target.baseline.get(name, math.nan)
    shown = _value(name, baseline) if math.isfinite(baseline) else None
    return Figure(title, meaning.format(yes=yes or "a class"), _value(name, target.metrics[name]), shown)


def _value(name: str, value: float) -> str:
    if name in _SHARES:
        return share(value)
    return f"{value:.3f}" if name in ("auc", "f1", "average_precision") else formatting.number(value)


def verdict(target: TargetScores, monitor: str | None) -> Verdict:
    """The score that judges the run, `train.monitor` if it has a baseline, against that baseline."""
    defined = [name for name, value in target.metrics.items() if math.isfinite(value)]
    monitored = (monitor or "").removeprefix(VALIDATION_PREFIX)
    preferred = [monitored, monitored.removesuffix(f"_{target.name}"), *_MEANINGS]
    name = next((each for each in preferred if each in defined and each in target.baseline), None)
    if name is None:
        name = next((each for each in [*preferred, *defined] if each in defined), None)
        if name is None:
            return Verdict("The model has no score on these rows.")
        figure = _figure(target, name)
        return Verdict(f"{_claim(target, name, figure)}. There is no baseline to hold that against.")

    value, baseline, figure, guess = (
        target.metrics[name],
        target.baseline[name],
        _figure(target, name),
        _guess(target, name),
    )
    is_better, widest = beats(name, value, baseline), max(value, baseline) if name in ("rmse", "mae") else 1
    bars = tuple(
        (label, text or "", max(amount, 0) / (widest or 1))
        for label, text, amount in (
            ("The model", figure.value, value),
            ("The guess", figure.baseline, baseline),
        )
    )
    headline = f"{_claim(target, name, figure)}, against {figure.baseline} for always {guess}."
    if not is_better:
        return Verdict(headline, "No better than a simple guess", False, bars, _consolation(target))
    if _may_be_chance(target, name):
        remark = f"On this many rows, so small a lead could be chance. {_consolation(target) or ''}"
        return Verdict(headline, "Too close to call", False, bars, remark.strip())
    return Verdict(headline, "Better than a simple guess", True, bars, _gain(name, value, baseline))


def _may_be_chance(target: TargetScores, name: str) -> bool:
    """Whether the lead in accuracy or error is within two standard errors, going by each row's own lead."""
    cases, guess, encoding = target.cases, target.guess, target.encoding
    if name == "accuracy" and target.confusion and guess and len(guess) == 1 and not encoding.weight:
        leads = {pair: (pair[0] == pair[1]) - (pair[0] == guess[0]) for pair in target.confusion.counts}
        counts = np.array(list(target.confusion.counts.values()))
        return bool(counts @ list(leads.values()) < 2 * math.sqrt(counts @ np.abs(list(leads.values()))))
    if name in ("rmse", "mae") and cases and guess:
        power = 2 if name == "rmse" else 1
        gains = (abs(cases.truth - guess) ** power - abs(cases.truth - cases.output) ** power).sum(axis=1)
        spread = cases.weights * (gains - np.average(gains, weights=cases.weights))
        return bool(cases.weights @ gains < 2 * math.sqrt(spread @ spread))
    return False


def _claim(target: TargetScores, name: str, figure: Figure) -> str:
    about = f" {named(target.name)}" if target.name else ""
    if name == "accuracy" and isinstance(target.encoding, TextEncoding | TokenEncoding):
        unit = "character" if isinstance(target.encoding, TextEncoding) else "token"
        return f"The model guesses the next {unit} right {figure.value} of the time"
    if name == "accuracy":
        return f"The model {f'gets{about}' if about else 'is'} right {figure.value} of the time"
    if name in ("rmse", "mae"):
        size = "a typical" if name == "rmse" else "an average"
        return f"The model predicts{about} with {size} error of {figure.value}"
    title = {"auc": "ranking score (AUC)", "r2": "R²", "f1": "F1 score"}.get(name, name.replace("_", " "))
    return f"The model's {title}{f' for{about}' if about else ''} is {figure.value}"


def _guess(target: TargetScores, metric: str) -> str:
    encoding, guess = target.encoding, target.guess
    if formatting.baseline_name(metric) == "the mean":
        return "guessing the average"
    if encoding.classes and guess and len(guess) == 1:
        return f"answering {named(encoding.classes[int(guess[0])])}"
    return "giving the commonest answer"


def _gain(name: str, value: float, baseline: float) -> str | None:
    if name == "accuracy":
        return f"It makes {share(1 - (1 - value) / (1 - baseline))} fewer mistakes than that guess."
    if name in ("rmse", "mae"):
        return f"Its error is {share(1 - value / baseline)} smaller than that guess's."
    return None


def _consolation(target: TargetScores) -> str | None:
    """A model of a rare class can rank the rows well and still seldom name that class."""
    if (yes := positive_name(target)) and target.metrics.get("auc", 0) >= _USEFUL_AUC:
        return (
            f"It does rate the rows of {yes} above the others (AUC {target.metrics['auc']:.3f}, where chance "
            "is 0.5), so at another cut-off it may still serve to pick out the likeliest."
        )
    return None


def without_scores(found: Findings) -> str:
    """The headline for a run that has no target's score to lead with."""
    if found.generates:
        return "This model makes new data. No score says how good that is: judge it by its samples."
    if found.run.state != "done":
        return "This run has no score on unseen rows yet."
    return "This model has not been tested on unseen rows, so there is no saying how good it is."


def provenance(found: Findings) -> list[str]:
    """Which rows the scores come from, and what to bear in mind."""
    if not found.targets or found.generates:
        return []
    rows = "rows" if found.rows is None else f"{found.rows:,} row{'s' * (found.rows != 1)}"
    if isinstance(found.encoding, TextEncoding | TokenEncoding):
        rows = rows.replace("row", "passage")
    if found.request.data:
        lines = [f"Measured on the {rows} of {found.request.data.name}."]
    else:
        how = "held out from training"
        if found.encoding and found.encoding.folds > 1:
            how = "of the training data, each predicted by a part of the model that did not train on it"
        caveat = "They also served to pick the best point in training, so new data may score a little lower."
        lines = [f"Measured on {rows} {how}.", caveat]
    if found.encoding and found.encoding.weight:
        lines.append("Each row counts by its weight, except in the numbers of rows.")
    if found.rows is not None and found.rows < FEW_ROWS:
        lines.append("With so few rows, every figure is rough.")
    if found.request.threshold is not None:
        lines.append(f"The cut-off is a probability of {found.request.threshold:g}.")
    return lines + found.notes

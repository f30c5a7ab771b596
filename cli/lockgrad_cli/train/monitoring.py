"""Which metrics a run's validation gives, and whether those that its config watches are among them."""

import math

from lockgrad.errors import ArgumentError
from lockgrad.messages import did_you_mean, listed, quoted
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.train.metrics import positive_class
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics

_NEED_TWO_CLASSES = ("auc", "average_precision", "precision", "recall", "f1")


def validated_scores(config: JobConfig, objective: Objective, dataset: Dataset) -> list[str]:
    """The scorer's metrics that each validation logs. Refuses a key that names one which this job lacks."""
    train, scorer = config.train, objective.scorer()
    watched = {
        "train.monitor": train.monitor,
        "train.early_stopping": train.early_stopping and train.best_by,
        "scheduler.monitor": config.scheduler and config.scheduler.watches,
    }
    named = {key: name for key, name in watched.items() if name and name != "loss"}
    named |= {f"train.metrics.{place}": name for place, name in enumerate(train.metrics or ())}
    given = [VALIDATION_PREFIX + name for name in objective.metric_names]
    for key, name in named.items():
        if name not in given:
            advice = did_you_mean(name, given)
            problem = f"watches {quoted(name)}, and this job's validation gives {listed(given, 20)}"
            raise ArgumentError(key, f"{problem}; {advice}" if advice else problem)
        if key in watched and scorer:
            _require_defined(key, name.removeprefix(VALIDATION_PREFIX), dataset)
    usual = ["accuracy", "rmse"]
    if train.metrics is None and positive_class(dataset.encoding) is not None:
        usual.append("auc")  # Accuracy alone makes a good model of a rare class look useless.
    return [*usual, *(name.removeprefix(VALIDATION_PREFIX) for name in named.values())]


def _require_defined(key: str, name: str, dataset: Dataset) -> None:
    """Refuse to watch a metric that the validation rows leave the same for every model."""
    assert dataset.validation is not None
    needs_two = name in _NEED_TWO_CLASSES
    if needs_two or name == "r2":
        guess = baseline_guess(dataset.encoding, dataset.validation)
        scores = baseline_metrics(dataset.encoding, guess, dataset.validation, ["auc" if needs_two else name])
        if any(map(math.isnan, scores.values())):
            cause = "are all of one class" if needs_two else "are too few"
            raise ArgumentError(key, f"watches `val_{name}`, and the validation rows {cause}; hold out more")

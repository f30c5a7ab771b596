"""Which metrics a run's validation gives, and whether those that its config watches are among them."""

import math
import re

from lockgrad.errors import ArgumentError
from lockgrad.messages import did_you_mean, listed, quoted
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics

_OF_A_CLASS = re.compile("^(average_precision|precision|recall|f1)")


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
        if key in watched and scorer and name.removeprefix(VALIDATION_PREFIX) in scorer.names:
            _require_defined(key, name.removeprefix(VALIDATION_PREFIX), dataset)
    usual = ["accuracy", "rmse"]
    if train.metrics is None and len(dataset.encoding.classes or ()) == 2:
        usual.append("auc")  # Accuracy alone makes a good model of a rare class look useless.
    return [*usual, *(name.removeprefix(VALIDATION_PREFIX) for name in named.values())]


def _require_defined(key: str, name: str, dataset: Dataset) -> None:
    """Refuse to watch a metric that the validation rows leave the same for every model."""
    assert dataset.validation is not None
    # With one class alone, precision and its kin are numbers, but only `auc` tells that they mean nothing.
    names, guess = [name, _OF_A_CLASS.sub("auc", name)], baseline_guess(dataset.encoding, dataset.training)
    if any(map(math.isnan, baseline_metrics(dataset.encoding, guess, dataset.validation, names).values())):
        problem = f"watches `val_{name}`, and the validation rows are too few or all of one class"
        raise ArgumentError(key, f"{problem}; hold out more")

"""The one number by which runs are ranked, lowest first."""

import itertools
import math
from typing import NamedTuple

from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.metrics import last_lines
from lockgrad_cli.runs.summary import Summary

_TAIL_SHARE = 0.1
_LONGEST_TAIL = 10_000


class Score(NamedTuple):
    value: float
    metric: str


def score(folder: RunFolder, summary: Summary) -> Score | None:
    """The final `val_loss`, or else the mean loss of the last tenth of the steps. None if it has neither."""
    if "val_loss" in summary.final:
        value = summary.final["val_loss"]
        return None if value is None else Score(value, "val_loss")
    name = "g_loss" if "g_loss" in summary.final else "loss"
    losses = (
        line[name] for line in last_lines(folder.metrics_path) if isinstance(line.get(name), float | int)
    )
    tail = list(itertools.islice(losses, min(math.ceil(summary.steps * _TAIL_SHARE), _LONGEST_TAIL)))
    return Score(sum(loss / len(tail) for loss in tail), name) if tail else None


def beats(metric: str, value: float, baseline: float) -> bool:
    """Whether an accuracy or an error is better than its baseline, by more than float32's rounding."""
    is_better = value > baseline if metric.endswith("accuracy") else value < baseline
    return is_better and not math.isclose(value, baseline, rel_tol=1e-6)


def rank_key(state: str, result: Score | None) -> tuple[bool, bool, float]:
    """Sorts the finished runs by score, then the unfinished ones, then the failed."""
    return state == "failed", state != "done", result.value if result else math.inf

"""The figures that judge a run: those of the weights that `predict` uses, beside their baseline."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from lockgrad.optim.schedulers.plateau import higher_is_better
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.files import read_json
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.metrics import (
    VALIDATION_PREFIX,
    averaged_steps,
    in_reading_order,
    is_training_loss,
    last_lines,
)
from lockgrad_cli.runs.summary import Summary

SWEEP_RECORD = "sweep.json"
Metrics = dict[str, float | None]


class Score(NamedTuple):
    value: float
    metric: str


@dataclass(frozen=True)
class Outcome:
    """A run's state and metrics. Every command that shows or ranks runs takes its numbers from here."""

    folder: RunFolder
    state: str
    summary: Summary
    final: Metrics
    """The metrics of the last weights. A training loss is the mean that the progress line shows."""

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        state, summary = folder.current_summary()
        final = summary.final | _mean_losses(folder, summary)
        return cls(folder, state, summary, {name: final[name] for name in in_reading_order(final)})

    @property
    def best_step(self) -> int | None:
        """The step whose weights `predict` uses. None if the run has no best, and it uses the last."""
        step = self.summary.best.get("step")
        return None if step is None else int(step)

    @property
    def best(self) -> Metrics:
        """The validation metrics at `best_step`, the monitored one first."""
        names = sorted(self.summary.best, key=lambda name: name != self.summary.monitor)
        return {name: self.summary.best[name] for name in names if name != "step"}

    @property
    def metrics(self) -> Metrics:
        """The validation metrics of the weights that `predict` uses, then the final training metrics."""
        return self.best | {name: value for name, value in self.final.items() if name not in self.best}

    @property
    def baseline(self) -> Score | None:
        """The score of a model that ignores its inputs. A format 1 run has none."""
        found = (Score(value, name) for name, value in self.summary.baseline.items() if value is not None)
        return next(found, None)

    @property
    def beats_baseline(self) -> bool | None:
        """None if there is no baseline, or nothing to compare with it yet."""
        if (baseline := self.baseline) is None or (own := self.score(baseline.metric)) is None:
            return None
        return beats(own.metric, own.value, baseline.value)

    def score(self, metric: str | None = None) -> Score | None:
        """The value of `metric`. By default that of `train.monitor`, `val_loss` or the last training loss."""
        metrics = self.metrics
        losses = list(filter(is_training_loss, self.summary.final)) or ["loss"]
        metric = metric or self.summary.monitor or ("val_loss" if "val_loss" in metrics else losses[-1])
        value = metrics.get(metric)
        return None if value is None else Score(value, metric)

    def figure(self, column: str) -> Score | None:
        """The run's value in one of the `table_columns`."""
        return self.baseline if column == "baseline" else self.score(column)

    def cell(self, column: str) -> str:
        figure = self.figure(column)
        return formatting.metric(figure.metric, figure.value) if figure else ""

    def describe(self) -> dict[str, Any]:
        """The run for `--json`: its score and metrics, then its summary with the state as `status`."""
        score = self.score()
        return {
            "run": str(self.folder.path),
            "score": score and score.value,
            "metric": score and score.metric,
            "metrics": self.metrics,
            "beats_baseline": self.beats_baseline,
            **dataclasses.asdict(self.summary),
            "status": self.state,
        }


def read_outcomes(paths: Iterable[Path], warn: Callable[[str], None]) -> Iterator[Outcome]:
    """The runs in these folders. `warn` is told of each one that cannot be read."""
    for path in paths:
        try:
            yield Outcome.of(RunFolder.open(path))
        except InputError as error:
            warn(str(error))


def table_columns(runs: Sequence[Outcome], score: str | None = None) -> list[str]:
    """The runs' metrics, the judging ones and validation first, with `baseline` after those that have one."""
    names = in_reading_order(name for run in runs for name in run.metrics)
    monitored = {run.summary.monitor for run in runs}
    names.sort(
        key=lambda name: (name != score, name not in monitored, not name.startswith(VALIDATION_PREFIX))
    )
    compared = {run.baseline.metric for run in runs if run.baseline}
    if places := [place for place, name in enumerate(names) if name in compared]:
        names.insert(places[-1] + 1, "baseline")
    return names


def shared_metric(runs: Sequence[Outcome]) -> str | None:
    """What ranks runs that are of no sweep: each one's own score, or `val_loss` if their monitors differ."""
    return "val_loss" if len({run.summary.monitor for run in runs}) > 1 else None


def ranking_metric(path: Path) -> str | None:
    """What the sweep in this folder is ranked by. None for any other folder, and for a format 1 sweep."""
    record = read_json(path / SWEEP_RECORD) if (path / SWEEP_RECORD).is_file() else None
    return str(record["metric"]) if isinstance(record, dict) and "metric" in record else None


def beats(metric: str, value: float, baseline: float) -> bool:
    """Whether a score is better than its baseline, by more than float32's rounding."""
    return badness(metric, value) < badness(metric, baseline) and not math.isclose(
        value, baseline, rel_tol=1e-6
    )


def rank_key(state: str, result: Score | None) -> tuple[bool, bool, float]:
    """Sorts the finished runs, the best score first, then the unfinished ones, then the failed."""
    return state == "failed", state != "done", badness(result.metric, result.value) if result else math.inf


def badness(metric: str, value: float) -> float:
    """A metric's value with the sign that makes lower better."""
    return -value if higher_is_better(metric) else value


def _mean_losses(folder: RunFolder, summary: Summary) -> Metrics:
    names = list(filter(is_training_loss, summary.final))
    steps = (
        line
        for line in last_lines(folder.metrics_path)
        if all(isinstance(line.get(name), float | int) for name in names)
    )
    tail = list(itertools.islice(steps, averaged_steps(summary.steps)))
    return {name: sum(line[name] / len(tail) for line in tail) for name in names if tail}

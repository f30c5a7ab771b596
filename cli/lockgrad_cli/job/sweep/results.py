"""How a sweep's runs came out, best first."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockgrad_cli.errors import InputError
from lockgrad_cli.job.sweep.axes import NO_SCHEDULER
from lockgrad_cli.job.sweep.plan import Plan, Trial
from lockgrad_cli.runs import RunFolder, Summary, in_reading_order
from lockgrad_cli.runs.ranking import Score, rank_key, score


@dataclass(frozen=True)
class Result:
    trial: Trial
    state: str
    """That of its run, or `pending` if it has not begun."""
    reason: str | None = None
    folder: RunFolder | None = None
    summary: Summary | None = None
    score: Score | None = None

    @property
    def final(self) -> Mapping[str, float | None]:
        return self.summary.final if self.summary else {}


@dataclass(frozen=True)
class Group:
    """The runs of one combination, which differ in their seed alone, best first."""

    results: Sequence[Result]

    @property
    def label(self) -> str:
        trial = self.results[0].trial
        return trial.combination.label or trial.config.name

    @property
    def state(self) -> str:
        """That of its worst run: a setting that diverges under one seed is no winner."""
        return self.results[-1].state

    @property
    def done(self) -> list[Result]:
        return [result for result in self.results if result.state == "done"]

    def spread(self, metric: str | None = None) -> tuple[float, float | None] | None:
        """The mean and the standard deviation of a final metric, or of the score, over the done runs."""
        found = [run.final.get(metric) if metric else run.score and run.score.value for run in self.done]
        values = [value for value in found if value is not None]
        if not values:
            return None
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None


def result_of(trial: Trial, sweep: Path, failure: str | None = None) -> Result:
    """`failure` is the reason that the trial's process gave, if it has just failed."""
    folder = RunFolder(sweep / trial.name)
    if not folder.summary_path.exists():
        return Result(trial, "failed" if failure else "pending", failure)
    try:
        state, summary = folder.current_summary()
    except InputError as error:
        return Result(trial, "failed", str(error))
    return Result(
        trial,
        "failed" if failure else state,
        failure or summary.reason,
        folder,
        summary,
        score(folder, summary),
    )


def ranked_results(plan: Plan, sweep: Path, failures: Mapping[str, str]) -> list[Result]:
    results = [result_of(trial, sweep, failures.get(trial.name)) for trial in plan.trials]
    return sorted(results, key=lambda result: rank_key(result.state, result.score))


def grouped(ranked: Sequence[Result]) -> list[Group]:
    """The combinations, ranked by their mean score."""
    members: dict[str, list[Result]] = {}
    for result in ranked:
        members.setdefault(result.trial.combination.label, []).append(result)

    def key(group: Group) -> tuple[bool, bool, float]:
        mean, _ = group.spread() or (math.inf, None)
        return rank_key(group.state, Score(mean, "mean"))

    return sorted(map(Group, members.values()), key=key)


def best_result(ranked: Sequence[Result]) -> Result | None:
    """The best run of the best combination, if any run is done."""
    return next((group.done[0] for group in grouped(ranked) if group.done), None)


def result_rows(plan: Plan, ranked: Sequence[Result]) -> list[dict[str, Any]]:
    """The rows of results.csv, all with the same keys."""
    metrics = in_reading_order(name for result in ranked for name in result.final)
    spreads = {group.results[0].trial.combination.label: group.spread() for group in grouped(ranked)}
    rows = []
    for rank, result in enumerate(ranked, start=1):
        config, combination, summary = result.trial.config, result.trial.combination, result.summary
        row = {
            "rank": rank,
            "status": result.state,
            "run": result.trial.name if result.folder else None,
            "scheduler": config.scheduler.type_name if config.scheduler else NO_SCHEDULER,
            "optimizer": config.optimizer.type_name,
            "seed": config.seed,
            **combination.grid,
            # `loss` is both a metric and a key that a grid may vary.
            **{
                f"final_{name}" if name in combination.grid else name: result.final.get(name)
                for name in metrics
            },
            "score": result.score and result.score.value,
        }
        if plan.axes.seeds > 1:
            row["score_mean"], row["score_std"] = spreads[combination.label] or (None, None)
        row["steps"], row["train_seconds"] = (summary.steps, summary.train_seconds) if summary else (0, None)
        rows.append(row | {"reason": result.reason})
    return rows

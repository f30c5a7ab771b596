"""How a sweep's runs came out, best first."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lockgrad_cli.errors import InputError
from lockgrad_cli.job.sweep.axes import NO_SCHEDULER
from lockgrad_cli.job.sweep.plan import Plan, Trial
from lockgrad_cli.runs import RunFolder, in_reading_order
from lockgrad_cli.runs.ranking import Outcome, Score, beats, rank_key


@dataclass(frozen=True)
class Result:
    trial: Trial
    state: str
    """That of its run, or `pending` if it has not begun."""
    reason: str | None = None
    outcome: Outcome | None = None
    score: Score | None = None
    """Its value of the sweep's metric."""


class Spread(NamedTuple):
    metric: str
    mean: float
    deviation: float | None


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
    def done(self) -> list[Outcome]:
        return [result.outcome for result in self.results if result.state == "done" and result.outcome]

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the mean of the done runs is better than the mean of their baselines."""
        if (baseline := self.spread("baseline")) is None or (own := self.spread(baseline.metric)) is None:
            return None
        return beats(own.metric, own.mean, baseline.mean)

    def spread(self, column: str) -> Spread | None:
        """The mean and the standard deviation of a metric, or of `baseline`, over the done runs."""
        figures = [figure for run in self.done if (figure := run.figure(column))]
        if not figures:
            return None
        values = [figure.value for figure in figures]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return Spread(figures[0].metric, statistics.mean(values), deviation)


def result_of(trial: Trial, metric: str, sweep: Path, failure: str | None = None) -> Result:
    """`failure` is the reason that the trial's process gave, if it has just failed."""
    folder = RunFolder(sweep / trial.name)
    if not folder.summary_path.exists():
        return Result(trial, "failed" if failure else "pending", failure)
    try:
        run = Outcome.of(folder)
    except InputError as error:
        return Result(trial, "failed", str(error))
    state = "failed" if failure else run.state
    return Result(trial, state, failure or run.summary.reason, run, run.score(metric))


def ranked_results(plan: Plan, sweep: Path, failures: Mapping[str, str]) -> list[Result]:
    results = [result_of(trial, plan.metric, sweep, failures.get(trial.name)) for trial in plan.trials]
    return sorted(results, key=lambda result: rank_key(result.state, result.score))


def grouped(ranked: Sequence[Result], metric: str) -> list[Group]:
    """The combinations, ranked by their mean of `metric`."""
    members: dict[str, list[Result]] = {}
    for result in ranked:
        members.setdefault(result.trial.combination.label, []).append(result)

    def key(group: Group) -> tuple[bool, bool, float]:
        spread = group.spread(metric)
        return rank_key(group.state, Score(spread.mean, metric) if spread else None)

    return sorted(map(Group, members.values()), key=key)


def best_result(ranked: Sequence[Result], metric: str) -> Result | None:
    """The best run of the best combination, if any run is done."""
    return next((group.results[0] for group in grouped(ranked, metric) if group.done), None)


def result_rows(plan: Plan, ranked: Sequence[Result]) -> list[dict[str, Any]]:
    """The rows of results.csv, all with the same keys."""
    names = in_reading_order(name for result in ranked if result.outcome for name in result.outcome.metrics)
    groups = {group.results[0].trial.combination.label: group for group in grouped(ranked, plan.metric)}
    rows = []
    for rank, result in enumerate(ranked, start=1):
        config, combination, run = result.trial.config, result.trial.combination, result.outcome
        metrics = run.metrics if run else {}
        row = {
            "rank": rank,
            "status": result.state,
            "run": result.trial.name if run else None,
            "scheduler": config.scheduler.type_name if config.scheduler else NO_SCHEDULER,
            "optimizer": config.optimizer.type_name,
            "seed": config.seed,
            **combination.grid,
            # `loss` is both a metric and a key that a grid may vary.
            **{f"final_{name}" if name in combination.grid else name: metrics.get(name) for name in names},
            "baseline": run and run.baseline and run.baseline.value,
            "beats_baseline": run and run.beats_baseline,
            "metric": plan.metric,
            "score": result.score and result.score.value,
        }
        if plan.axes.seeds > 1:
            spread = groups[combination.label].spread(plan.metric)
            row["score_mean"], row["score_std"] = (spread.mean, spread.deviation) if spread else (None, None)
        row["best_step"] = run and run.best_step
        row["steps"], row["train_seconds"] = (
            (run.summary.steps, run.summary.train_seconds) if run else (0, None)
        )
        rows.append(row | {"reason": result.reason})
    return rows

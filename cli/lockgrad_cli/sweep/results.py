"""A sweep's results, best first, and its folder: a run folder for each trial, sweep.json and results.csv."""

import hashlib
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lockgrad_cli.config import load_config
from lockgrad_cli.config.dump import changed_keys, written_values
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.files import creating, json_text, read_json, write_text
from lockgrad_cli.runs.folder import DEFAULT_PARENT, RunFolder, folder_name
from lockgrad_cli.runs.formatting import csv_text
from lockgrad_cli.runs.lock import FolderLock, holds_anything
from lockgrad_cli.runs.metrics import in_reading_order
from lockgrad_cli.runs.outputs import OutputKind, check_output
from lockgrad_cli.runs.ranking import SWEEP_RECORD, Outcome, Score, beats, rank_key
from lockgrad_cli.runs.summary import FORMAT, check_format
from lockgrad_cli.sweep.search import Search
from lockgrad_cli.sweep.space import NO_SCHEDULER
from lockgrad_cli.sweep.trials import Sweep, Trial

_RECORD = OutputKind("a sweep's record", rb'\{\s*"format": \d+,\s*"runs"')
_RESULTS = OutputKind("a sweep's results", rb"rank,status,run,scheduler,optimizer,seed,")


class SweepFolder:
    """The folder of a sweep, made or reopened. It is locked until `close`."""

    def __init__(
        self, out: Path | None, sweep: Sweep, search: Search | None = None, *, force: bool = False
    ) -> None:
        """A `search` is given the trials that the folder has drawn before."""
        self._sweep, self._search = sweep, search
        self.path = out or _default_path(sweep.trials, search)
        self.results_path = self.path / "results.csv"
        self._record_path = self.path / SWEEP_RECORD
        record = self._read_record()
        if search and record.get("runs"):
            self._restore(search, record)
        self._refuse_another_sweep(record.get("runs", {}))
        for trial in self.trials:
            self._refuse_changed_run(trial)
        check_output(self._record_path, _RECORD, force=force)
        check_output(self.results_path, _RESULTS, force=force)
        with creating(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FolderLock(self.path)

    @property
    def trials(self) -> Sequence[Trial]:
        return self._search.trials if self._search else self._sweep.trials

    @property
    def run_count(self) -> int:
        """How many runs the sweep has in the end."""
        return self._search.count if self._search else len(self.trials)

    def write_record(self, ranking: "Ranking") -> None:
        """Write sweep.json: what the sweep needs to go on, and its best run so far."""
        record = {
            "format": FORMAT,
            "runs": {trial.name: trial.digest for trial in self.trials},
            "metric": self._sweep.metric,
            "best": ranking.best and ranking.best.trial.name,
            "unfinished": self.run_count - ranking.ended,
        }
        if self._search:
            record |= {"search": self._search.digest, "drawn": [x.combination.settings for x in self.trials]}
        write_text(self._record_path, json_text(record))

    def write_results(self, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            write_text(self.results_path, csv_text([rows[0].keys(), *(row.values() for row in rows)]))

    def close(self) -> None:
        self._lock.release()

    def _read_record(self) -> dict[str, Any]:
        if not self._record_path.exists():
            if holds_anything(self.path):
                raise InputError(f"{self.path} is not empty, and holds no sweep; choose another --out")
            return {}
        record = read_json(self._record_path)
        if not isinstance(record, dict) or not isinstance(record.get("runs"), dict):
            raise InputError(f"{self._record_path} is not the record of a lockgrad sweep")
        check_format(self._record_path, record.get("format", FORMAT))
        # New runs would hold out other rows than those did, so the scores could not be compared.
        if record.get("format") == 1:
            raise InputError(
                f"{self.path} holds a sweep of format 1, which cannot be added to; `trainer resume` finishes "
                "each of its runs, and `trainer report` ranks them. For a new sweep, choose another --out"
            )
        return record

    def _restore(self, search: Search, record: Mapping[str, Any]) -> None:
        if record.get("search") != search.digest:
            cause = (
                "has other ranges, or another config, model or data" if "search" in record else "is a grid"
            )
            raise InputError(f"{self.path} holds another sweep, which {cause}; choose another --out")
        for settings in record["drawn"]:
            search.add(settings)

    def _refuse_another_sweep(self, recorded: Mapping[str, str]) -> None:
        """A sweep may grow by more values, but every run that it has begun must still be one of its own."""
        digests = {trial.name: trial.digest for trial in self.trials}
        for name, digest in recorded.items():
            if digests.get(name) != digest and (self.path / name).exists():
                cause = "has another config, model or data" if name in digests else "is not part of this one"
                raise InputError(
                    f"{self.path} holds another sweep: its run {name} {cause}; choose another --out"
                )

    def _refuse_changed_run(self, trial: Trial) -> None:
        """`trainer resume` may have given a run other settings than its label says."""
        try:
            saved = load_config(RunFolder(self.path / trial.name).config_path, allow_idle=True)
        except InputError:
            return  # It has not begun, or it fails by itself and stops no other run.
        for key in changed_keys(written_values(trial.config), written_values(saved)):
            if key not in ("threads", "network.factory"):  # A run has its own copy of a Python model.
                raise InputError(
                    f"{self.path / trial.name} now has another `{key}` than this sweep gave it; "
                    f"move that run out of {self.path}, or choose another --out"
                )


def _default_path(trials: Sequence[Trial], search: Search | None) -> Path:
    """A folder named after the trials and not the time, so that the same command finds it again."""
    digest = hashlib.sha256(repr(sorted((trial.name, trial.digest) for trial in trials)).encode())
    ending = search.digest if search else digest.hexdigest()
    return DEFAULT_PARENT / f"{folder_name(trials[0].config.name)}-sweep-{ending[:8]}"


@dataclass(frozen=True)
class TrialResult:
    """A trial's state and score."""

    trial: Trial
    state: str
    """The state of the trial's run, or `pending` if it has not begun."""
    reason: str | None = None
    outcome: Outcome | None = None
    score: Score | None = None
    """The run's value of the metric that ranks the sweep."""


class MeanAndDeviation(NamedTuple):
    metric: str
    mean: float
    deviation: float | None


@dataclass(frozen=True)
class SeedGroup:
    """The runs of one combination, which differ in their seed alone, best first."""

    results: Sequence[TrialResult]

    @property
    def label(self) -> str:
        trial = self.results[0].trial
        return trial.combination.label or trial.config.name

    @property
    def state(self) -> str:
        """The state of the worst run: a setting that diverges under one seed is no winner."""
        return self.results[-1].state

    @property
    def done(self) -> list[Outcome]:
        return [result.outcome for result in self.results if result.state == "done" and result.outcome]

    @property
    def scored(self) -> list[Outcome]:
        """The runs whose figures are shown: those that are done, or the one that was pruned."""
        return [each.outcome for each in self.results if each.state in ("done", "pruned") and each.outcome]

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the mean of the done runs is better than the mean of their baselines."""
        if (baseline := self.spread("baseline")) is None or (own := self.spread(baseline.metric)) is None:
            return None
        return beats(own.metric, own.mean, baseline.mean)

    def spread(self, column: str) -> MeanAndDeviation | None:
        """The mean and the standard deviation of a metric, or of `baseline`, over the scored runs."""
        figures = [figure for run in self.scored if (figure := run.figure(column))]
        if not figures:
            return None
        values = [figure.value for figure in figures]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return MeanAndDeviation(figures[0].metric, statistics.mean(values), deviation)


def result_of(trial: Trial, metric: str, parent: Path, failure: str | None = None) -> TrialResult:
    """A trial's result as its folder holds it. `failure` is its process's reason, if it has just failed."""
    folder, failure = RunFolder(parent / trial.name), failure or trial.refusal
    if not folder.summary_path.exists():
        return TrialResult(trial, "failed" if failure else "pending", failure)
    try:
        run = Outcome.of(folder)
    except InputError as error:
        return TrialResult(trial, "failed", str(error))
    state = "failed" if failure else run.state
    return TrialResult(trial, state, failure or run.summary.reason, run, run.score(metric))


class Ranking:
    """A sweep's trials and its combinations, each best first. A combination counts by its mean score."""

    def __init__(self, sweep: Sweep, results: Iterable[TrialResult]) -> None:
        self.sweep = sweep
        self.results = sorted(results, key=lambda result: rank_key(result.state, result.score))
        by_label: dict[str, list[TrialResult]] = {}
        for result in self.results:
            by_label.setdefault(result.trial.combination.label, []).append(result)
        self._groups = {label: SeedGroup(members) for label, members in by_label.items()}
        self.groups = sorted(self._groups.values(), key=self._mean_key)
        self.best = next((group.results[0] for group in self.groups if group.done), None)
        """The best run of the best combination, if any run is done."""

    @property
    def ended(self) -> int:
        """How many runs have come to an end of their own."""
        return sum(result.state in ("done", "pruned", "failed") for result in self.results)

    def rows(self) -> list[dict[str, Any]]:
        """The rows of results.csv, all with the same keys."""
        names = in_reading_order(
            name for each in self.results if each.outcome for name in each.outcome.metrics
        )
        return [self._row(rank, result, names) for rank, result in enumerate(self.results, start=1)]

    def _mean_key(self, group: SeedGroup) -> tuple[bool, bool, float]:
        spread = group.spread(self.sweep.metric)
        return rank_key(group.state, Score(spread.mean, self.sweep.metric) if spread else None)

    def _row(self, rank: int, result: TrialResult, names: Sequence[str]) -> dict[str, Any]:
        config, combination, run = result.trial.config, result.trial.combination, result.outcome
        metrics = run.metrics if run else {}
        spread = self._groups[combination.label].spread(self.sweep.metric)
        over_seeds = {"score_mean": spread and spread.mean, "score_std": spread and spread.deviation}
        return {
            "rank": rank,
            "status": result.state,
            "run": result.trial.name if run else None,
            "scheduler": combination.scheduler
            or (config.scheduler.type_name if config.scheduler else NO_SCHEDULER),
            "optimizer": combination.optimizer or config.optimizer.type_name,
            "seed": config.seed,
            **combination.grid,
            # `loss` is both a metric and a key that a grid may vary.
            **{f"final_{name}" if name in combination.grid else name: metrics.get(name) for name in names},
            "baseline": run and run.baseline and run.baseline.value,
            "beats_baseline": run and run.beats_baseline,
            "metric": self.sweep.metric,
            "score": result.score and result.score.value,
            **(over_seeds if self.sweep.space.seeds > 1 else {}),
            "best_step": run and run.best_step,
            "steps": run.summary.steps if run else 0,
            "train_seconds": run and run.summary.train_seconds,
            "reason": result.reason,
        }

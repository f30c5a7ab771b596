"""`sweep --trials`: Optuna draws each trial's settings from earlier results, and prunes trials that lag.

A trial learns from a fixed set of others: all but the few just before it, which may still be running. So a
search is the same for any number of jobs, and however often it is interrupted or extended.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lockgrad.errors import LockgradError
from lockgrad_cli.config import ConfigError
from lockgrad_cli.errors import InputError, missing_package
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.runs.ranking import Outcome, badness
from lockgrad_cli.sweep.ranges import Range
from lockgrad_cli.sweep.space import Combination, SearchSpace
from lockgrad_cli.sweep.trials import Trial, combination_config, make_trial, plan_sweep
from lockgrad_cli.train.state import TrainState
from lockgrad_cli.train.trainer import Trainer

if TYPE_CHECKING:
    import optuna

MOST_JOBS = 4
"""How many trials may run at a time. A trial knows the results of those that are at least so far back."""

_SPREAD_TRIALS = 7  # the first ones, which cover the ranges evenly
_FINISHED_BEFORE_PRUNING = 2
_PRUNING_PERCENTS = (25, 50, 75)
_MODELLED_DRAWS, _RANDOM_DRAWS = 5, 500  # to find settings that no trial has had

Settings = dict[str, str]
"""One trial's value for each of the search space's `axes`."""


@dataclass(frozen=True)
class Pruner:
    """Stops a run whose best score is worse than the median of finished runs, as far into their length."""

    metric: str
    finished: Sequence["optuna.trial.FrozenTrial"]

    def __call__(self, state: TrainState) -> str | None:
        """The reason to stop, if there is one. It depends on nothing that a checkpoint lacks."""
        import optuna

        passed = [
            each for each in _PRUNING_PERCENTS if 100 * state.validated_step >= each * state.total_steps
        ]
        if not passed or self.metric not in state.best:
            return None
        study = _study(self.finished, pruner=optuna.pruners.MedianPruner(_FINISHED_BEFORE_PRUNING))
        trial = study.ask()
        trial.report(badness(self.metric, state.best[self.metric]), passed[-1])
        reason = f"its {self.metric} was worse than the earlier trials' median, {passed[-1]}% into the run"
        return reason if trial.should_prune() else None


class Search:
    """The trials of a search, as far as they are drawn."""

    def __init__(self, job: Path, overrides: Sequence[str], space: SearchSpace) -> None:
        """Check the job at both ends of each range and with each choice, as a grid is checked."""
        if missing := missing_package("search", "optuna"):
            raise InputError(f"--trials needs {missing}")
        self._job, self._overrides = job, overrides
        ranges = {key: self._typed_range(space, key) for key in space.ranges}
        self.space = dataclasses.replace(space, ranges=ranges)
        self.sweep = plan_sweep(job, overrides, self.space)
        """Its `trials` are those that were checked, which do not run."""
        self.trials: list[Trial] = []
        self._known: list[optuna.trial.FrozenTrial] = []

    @property
    def digest(self) -> str:
        """A hash of all that the trials depend on. Their number is not part of it."""
        parts = [
            {key: str(axis) for key, axis in self.space.axes.items()},
            [x.digest for x in self.sweep.trials],
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    @property
    def count(self) -> int:
        """How many trials the search has in the end."""
        return max(self.space.run_count, len(self.trials))

    @property
    def prunes(self) -> bool:
        return self.sweep.metric.startswith(VALIDATION_PREFIX)

    @property
    def notes(self) -> list[str]:
        notes = [] if self.prunes else ["No trial is pruned, since the runs are not ranked by validation."]
        if self.count < (self.space.trials or 0):
            notes.append(f"The ranges hold only {self.count:,} combinations, so each is tried once.")
        return notes

    def add(self, settings: Settings) -> Trial:
        """Make the next trial. Settings that the job cannot take give a trial that has failed already."""
        number = len(self.trials) + 1
        combination, name = Combination.of(settings, number), f"trial-{number:03}"
        try:
            config = combination_config(self._job, self._overrides, combination)
            trainer = Trainer(config, self.sweep.datasets.of(config))
            trial = make_trial(trainer, combination, combination.label, name)
        except (InputError, LockgradError) as error:
            own: dict[str, Any] = {"combination": combination, "label": combination.label, "name": name}
            trial = dataclasses.replace(self.sweep.trials[0], **own, refusal=str(error))
        self.trials.append(trial)
        return trial

    def learn(self, run: Outcome | None) -> None:
        """Take in how the first trial ended that is not yet known. `run` is None if it failed."""
        from optuna.trial import TrialState, create_trial

        trial, metric = self.trials[len(self._known)], self.sweep.metric
        score = run.score(metric) if run and run.state == "done" else None
        settings, axes = trial.combination.settings, self.space.axes
        self._known.append(
            create_trial(
                # The sampler ignores a failed trial, and keeps away from one that was pruned at once.
                state=TrialState.COMPLETE if score else TrialState.PRUNED,
                value=badness(metric, score.value) if score else None,
                params={key: _parsed(settings[key], axis) for key, axis in axes.items()},
                distributions=self._distributions(),
                intermediate_values=_progress(run, metric) if run and self.prunes else {},
            )
        )

    def to_learn(self, trial: Trial | None) -> list[Trial]:
        """The trials that must end and be passed to `learn` before this one starts, or a new one is drawn."""
        number = (trial and trial.combination.number) or len(self.trials) + 1
        return self.trials[len(self._known) : max(0, number - MOST_JOBS)]

    def draw(self) -> Trial:
        """Add a trial with settings that none has had, if such can be found."""
        tried = [trial.combination.settings for trial in self.trials]
        for drawn in self._candidates():
            settings = {
                key: axis.spell(drawn[key]) if isinstance(axis, Range) else drawn[key]
                for key, axis in self.space.axes.items()
            }
            if settings not in tried:
                break
        return self.add(settings)

    def _candidates(self) -> Iterator[Mapping[str, Any]]:
        """Values for the next trial: the sampler's, once it knows enough, and at last random ones."""
        from optuna.samplers import RandomSampler, TPESampler

        seed, place = self.sweep.trials[0].config.seed, len(self.trials)
        own_seed = int(np.random.SeedSequence([seed, place]).generate_state(1)[0])
        if place < _SPREAD_TRIALS:
            # A Latin hypercube: a few independent draws often bunch, and leave most of a range unseen.
            generator = np.random.default_rng(seed)
            yield {
                key: _at(
                    axis, (generator.permutation(_SPREAD_TRIALS)[place] + generator.random()) / _SPREAD_TRIALS
                )
                for key, axis in self.space.axes.items()
            }
        else:
            modelled = _study(self._known, sampler=TPESampler(n_startup_trials=0, seed=own_seed))
            yield from (modelled.ask(self._distributions()).params for _ in range(_MODELLED_DRAWS))
        random = _study([], sampler=RandomSampler(own_seed))
        yield from (random.ask(self._distributions()).params for _ in range(_RANDOM_DRAWS))

    def pruner(self) -> Pruner | None:
        """The pruner for a trial that starts now."""
        finished = [each for each in self._known if each.state.name == "COMPLETE"]
        return Pruner(self.sweep.metric, finished) if self.prunes else None

    def _distributions(self) -> dict[str, "optuna.distributions.BaseDistribution"]:
        return {key: _distribution(axis) for key, axis in self.space.axes.items()}

    def _typed_range(self, space: SearchSpace, key: str) -> Range:
        """The range, of whole numbers if the key takes no others. A Python model's go by their spelling."""
        own, first = space.ranges[key], space.combinations()[0]
        if key.startswith("network.args.") or not (own.low.is_integer() and own.high.is_integer()):
            return own
        between = dataclasses.replace(first, grid={**first.grid, key: str(own.low + 0.5)})
        try:
            combination_config(self._job, self._overrides, between)
        except ConfigError:
            return dataclasses.replace(own, whole=True)
        return dataclasses.replace(own, whole=False)


def _study(trials: Sequence["optuna.trial.FrozenTrial"], **parts: Any) -> "optuna.Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="minimize", **parts)
    study.add_trials(trials)
    return study


def _distribution(axis: Range | Sequence[str]) -> "optuna.distributions.BaseDistribution":
    from optuna import distributions

    if not isinstance(axis, Range):
        return distributions.CategoricalDistribution(axis)
    if axis.whole:
        return distributions.IntDistribution(int(axis.low), int(axis.high), axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, axis.log)


def _at(axis: Range | Sequence[str], share: float) -> str | float:
    return axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]


def _parsed(text: str, axis: Range | Sequence[str]) -> str | float:
    return (int if axis.whole else float)(text) if isinstance(axis, Range) else text


def _progress(run: Outcome, metric: str) -> dict[int, float]:
    """At each of the pruning percents that a run reached or stopped early before: its best score so far."""
    curves: Mapping[str, Any] = run.folder.history().curves
    steps, values = curves[metric].points() if metric in curves else ([], [])
    found: dict[int, float] = {}
    best = math.inf
    for step, value in zip(steps, values, strict=True):
        best = min(best, badness(metric, float(value)))
        passed = [each for each in _PRUNING_PERCENTS if 100 * step >= each * run.summary.total_steps]
        found = dict.fromkeys(passed, best) | found
    return dict.fromkeys(_PRUNING_PERCENTS, best) | found if run.state == "done" else found

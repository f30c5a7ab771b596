"""From a job and a search space to a sweep's trials, and the metric that ranks them."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lockgrad.errors import LockgradError
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import RateError, RateSchedule
from lockgrad_cli.check.inspection import job_warnings
from lockgrad_cli.config import JobConfig, load_config, refuse_idle, scheduled_rate, to_tree
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import look_from_child, require_runnable
from lockgrad_cli.distributed.process_group import require_system_with_ranks
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import RunFolder, folder_name
from lockgrad_cli.runs.history import Curve
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.sweep.space import NO_SCHEDULER, OPTIMIZER_PLACES, Combination, SearchSpace
from lockgrad_cli.train.datasets import DatasetCache, data_key
from lockgrad_cli.train.metrics import score_names
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics

TRAINING_PREFIX = "train_"
"""Begins the name of a metric that is measured on the training rows, since some runs do not validate."""

_KEPT_OPTIMIZER_KEYS = ("learning_rate", "grad_clip", "no_decay", "groups", "unique", "target", "lazy_mode")
_LONGEST_FOLDER_NAME = 60
_PLOTTED_RATES = 400


@dataclass(frozen=True, kw_only=True)
class MetricUnits:
    """What the meaning of a run's metrics depends on."""

    loss_name: str
    """`val_loss`, or else the training loss that would rank the run."""
    loss_scale: tuple[object, ...]
    """The loss function, the scale of its target, and the rows that it sums."""
    measure: str | None
    """`accuracy` or `rmse`, which depend on none of these."""
    monitor: str | None
    target: object
    seed: int

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        config, encoding = trainer.config, trainer.dataset.encoding
        names = trainer.objective.metric_names
        validates = trainer.validator is not None and "loss" in names
        sums_batches = not validates and config.loss is not None and not config.loss.averages
        return cls(
            loss_name="val_loss" if validates else trainer.objective.loss_name,
            loss_scale=(
                config.loss,
                f"{encoding.target_deviation:.6g}",
                sums_batches and trainer.loader.sampler.width,
            ),
            measure=next((name for name in names if not name.endswith("loss")), None),
            monitor=config.train.monitor,
            target=getattr(config.data, "target", None) if "rmse" in names or "accuracy" in names else None,
            seed=config.seed,
        )


def _shared_metric(runs: Sequence[MetricUnits]) -> str:
    """The name of a metric on which the runs can be compared. Raises `InputError` if there is none."""
    first, advice = runs[0], "sweep each of them on its own, with --set"
    if any(run.target != first.target for run in runs):
        raise InputError(f"the runs predict different targets, so no metric ranks them; {advice}")
    if first.monitor not in (None, "val_loss") and all(run.monitor == first.monitor for run in runs):
        return str(first.monitor)
    # A seed picks the training rows, and with them the target's scale, for every setting alike.
    scales = {run.seed: run.loss_scale for run in runs}
    if all(run.loss_name == first.loss_name and run.loss_scale == scales[run.seed] for run in runs):
        return first.loss_name
    if first.measure is None or any(run.measure != first.measure for run in runs):
        raise InputError(f"the runs' losses have different units, and they share no other metric; {advice}")
    validate = all(run.loss_name == "val_loss" for run in runs)
    return (VALIDATION_PREFIX if validate else TRAINING_PREFIX) + first.measure


def measure_on_training_rows(path: Path, dataset: Dataset) -> None:
    """Adds `train_accuracy` or `train_rmse` to a finished run's summary, with its baseline."""
    from lockgrad_cli.inference.trained import TrainedModel  # Few sweeps need it.

    with RunFolder.open(path).lock() as folder:
        run, summary = TrainedModel.open(path), folder.read_summary()
        encoding, rows = dataset.encoding, dataset.training
        metrics = run.evaluate(rows, encoding.prebatched)
        ((name, baseline),) = baseline_metrics(
            encoding, baseline_guess(encoding, rows), rows, score_names(encoding)[:1]
        ).items()
        final = summary.final | {TRAINING_PREFIX + name: metrics[name]}
        baselines = summary.baseline | {TRAINING_PREFIX + name: baseline}
        folder.write_summary(dataclasses.replace(summary, final=final, baseline=baselines))


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of a sweep."""

    combination: Combination
    label: str
    name: str
    """The name of its run folder, within the sweep's."""
    config: JobConfig
    total_steps: int
    steps_per_epoch: int
    digest: str
    """A hash of all that the run's result depends on."""
    refusal: str | None = None
    """Why the job cannot take the settings that a search drew. `config` is then that of other settings."""


def make_trial(trainer: Trainer, combination: Combination, label: str, name: str) -> Trial:
    return Trial(
        combination=combination,
        label=label,
        name=name,
        config=trainer.config,
        total_steps=trainer.total_steps,
        steps_per_epoch=trainer.steps_per_epoch,
        digest=_digest(trainer),
    )


@dataclass(frozen=True)
class Sweep:
    """One job's trials, checked and ready to run."""

    space: SearchSpace
    trials: Sequence[Trial]
    """Trials that share a dataset are next to each other."""
    datasets: DatasetCache
    notes: Sequence[str]
    warnings: Sequence[str]
    metric: str
    """What the runs are ranked by."""


def plan_sweep(job: Path, overrides: Sequence[str], space: SearchSpace) -> Sweep:
    """Make the trials. Raises `InputError` if any one's config is invalid, or if none could start."""
    space.refuse_replaced(overrides)
    datasets, trials, units, names = DatasetCache(), [], [], set[str]()
    warnings: list[str] = []
    combinations = space.combinations()
    configs = [combination_config(job, overrides, each) for each in combinations]
    refuse_idle(
        configs, [*overrides, *(override for each in combinations for override in each.grid_overrides)]
    )
    if any(config.parallel.devices > 1 for config in configs):
        require_system_with_ranks()
    drafts = [
        (combination, dataclasses.replace(config, seed=config.seed + offset))
        for combination, config in zip(combinations, configs, strict=True)
        for offset in range(space.seeds)
    ]
    for combination, config in sorted(drafts, key=lambda draft: data_key(draft[1])):
        look_from_child(config)
        trainer = Trainer(config, datasets.of(config))
        warnings += job_warnings(trainer)
        units.append(MetricUnits.of(trainer))
        label = combination.label
        label = f"{label} seed={config.seed}".strip() if space.seeds > 1 else label or config.name
        trials.append(make_trial(trainer, combination, label, _unused_name(label, names)))
    notes = _check_some_trial_runs(trials, datasets)
    if space.optimizers:
        own = [each for each in overrides if not _is_for_swept_optimizer(each)]
        unswept = _overrides(job, own, dataclasses.replace(combinations[0], optimizer=None, grid={}))
        notes += _dropped_arguments(load_config(job, unswept, allow_idle=True).optimizer, overrides)
    return Sweep(space, trials, datasets, notes, list(dict.fromkeys(warnings)), _shared_metric(units))


def combination_config(job: Path, overrides: Sequence[str], combination: Combination) -> JobConfig:
    return load_config(job, _overrides(job, overrides, combination), allow_idle=True)


def _overrides(job: Path, given: Sequence[str], combination: Combination) -> list[str]:
    """The overrides for one combination. A `--set` within a swept scheduler or optimizer applies to it."""
    if combination.scheduler:
        on_top = [each for each in given if _sets(each, "scheduler.", "scheduler_defaults")]
        others = [each for each in given if each not in on_top]
        given = [*others, *_scheduler_overrides(combination.scheduler), *on_top]
    if combination.optimizer:
        on_top = [each for each in given if _is_for_swept_optimizer(each)]
        given = [each for each in given if each not in on_top]
        kept = _optimizer_overrides(load_config(job, given, allow_idle=True), combination.optimizer)
        # A rate that the user typed comes again, so that it is refused if it has no effect.
        given = [
            *given,
            *kept,
            *on_top,
            *(each for each in given if _sets(each, "optimizer.lr=", "optimizer.learning_rate=")),
        ]
    return [*given, *combination.grid_overrides]


def _sets(override: str, *beginnings: str) -> bool:
    return override.strip().startswith(beginnings)


def _is_for_swept_optimizer(override: str) -> bool:
    """Whether it sets an optimizer's argument that is not carried over from the job's optimizer."""
    return any(
        _sets(override, f"{place}.")
        and not _sets(override, *(f"{place}.{key}" for key in ("lr", *_KEPT_OPTIMIZER_KEYS)))
        for place in OPTIMIZER_PLACES
    )


def _scheduler_overrides(type_name: str) -> list[str]:
    if type_name == NO_SCHEDULER:
        return ["scheduler=null", "scheduler_defaults=null"]
    return [f"scheduler={type_name}", "scheduler_defaults=proposed"]


def _optimizer_overrides(config: JobConfig, type_name: str) -> Iterator[str]:
    optimizers = {"optimizer": config.optimizer, **config.network.own_optimizers}
    accepted = {field.name for field in dataclasses.fields(Optimizer.types[type_name])}
    for place, optimizer in optimizers.items():
        if optimizer is not None:
            tree = to_tree(optimizer)
            kept = {key: tree[key] for key in _KEPT_OPTIMIZER_KEYS if key in tree and key in accepted}
            yield f"{place}={json.dumps({'type': type_name, **kept})}"


def _dropped_arguments(optimizer: Optimizer, overrides: Sequence[str]) -> list[str]:
    defaults = to_tree(type(optimizer)())
    changed = [key for key, value in to_tree(optimizer).items() if value != defaults.get(key)]
    given = {override.partition("=")[0].strip().removeprefix("optimizer.") for override in overrides}
    dropped = ", ".join(f"`{key}`" for key in changed if key not in {*_KEPT_OPTIMIZER_KEYS, *given})
    return (
        [f"Each optimizer runs with its own defaults, and not with the job's {dropped}."] if dropped else []
    )


def _check_some_trial_runs(trials: Sequence[Trial], datasets: DatasetCache) -> list[str]:
    """A fault that every run has is the job's, and is refused. Returns the notes of a sound run."""
    faults = []
    for trial in trials:
        dataset = datasets.of(trial.config)
        try:
            require_runnable(trial.config)
            trainer = Trainer(trial.config, dataset)
            trainer.check()
            return [*dataset.notes, *trainer.check_initial_weights()]
        except (InputError, LockgradError) as fault:
            faults.append(fault)
    raise faults[0]


def _unused_name(label: str, names: set[str]) -> str:
    """A folder name for the label that differs from `names` by more than case. It is added to them."""
    stem = name = folder_name(label, _LONGEST_FOLDER_NAME)
    number = 1
    while name.casefold() in names:
        number += 1
        name = f"{stem}-{number}"
    names.add(name.casefold())
    return name


def _digest(trainer: Trainer) -> str:
    config = dataclasses.replace(trainer.config, threads="auto")
    digest = hashlib.sha256(json.dumps([to_tree(config), trainer.dataset.fingerprint]).encode())
    for source in trainer.model.sources:
        digest.update(source.read_bytes())
    if (start := config.network.init_from) and start.exists():
        weights = (RunFolder.open(start).weights_path() if start.is_dir() else start).stat()
        digest.update(repr((weights.st_size, weights.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def planned_rates(trial: Trial) -> Curve:
    """The rate at evenly spaced steps. A scheduler that watches a metric is shown as if it never stalled."""
    schedule = RateSchedule(trial.config.scheduler or scheduled_rate(trial.config), trial.steps_per_epoch)
    start, curve = schedule.state(), Curve()
    for done in np.unique(np.linspace(0, trial.total_steps - 1, _PLOTTED_RATES).round()):
        schedule.load_state(start | {"steps": int(done)})
        try:
            curve.extend([done + 1], schedule.rates(1))
        except RateError:
            break
    return curve

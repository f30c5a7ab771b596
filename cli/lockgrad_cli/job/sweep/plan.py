"""From a job and the axes of a sweep to the config of each run."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lockgrad.core.errors import LockgradError
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import propose
from lockgrad_cli.config import GanNetwork, JobConfig, load_config, to_tree
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.devices import look_from_child
from lockgrad_cli.job.inspection import doubts
from lockgrad_cli.job.machine import require_runnable
from lockgrad_cli.job.model import check_initial_weights
from lockgrad_cli.job.sweep.axes import NO_SCHEDULER, Axes, Combination
from lockgrad_cli.job.sweep.datasets import Datasets, data_key
from lockgrad_cli.job.sweep.metric import Units, shared_metric
from lockgrad_cli.job.training import Training
from lockgrad_cli.job.updates import scheduled_rate
from lockgrad_cli.runs import RunFolder, folder_name

_KEPT_OPTIMIZER_KEYS = ("learning_rate", "grad_clip", "no_decay", "unique", "target", "lazy_mode")
_LONGEST_FOLDER_NAME = 60


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of a sweep."""

    combination: Combination
    label: str
    name: str
    """Of its folder, within the sweep's."""
    config: JobConfig
    total_steps: int
    steps_per_epoch: int
    units: Units
    digest: str
    """Of all that its result depends on."""


@dataclass(frozen=True)
class Plan:
    axes: Axes
    trials: Sequence[Trial]
    """Those that share a dataset are next to each other."""
    datasets: Datasets
    notes: Sequence[str]
    warnings: Sequence[str]
    metric: str
    """What the runs are ranked by."""


def make_plan(job: Path, overrides: Sequence[str], axes: Axes) -> Plan:
    """Raises `InputError` if any run's config is invalid, or if no run at all could start."""
    datasets, trials, names = Datasets(), [], set[str]()
    warnings: list[str] = []
    drafts = [draft for each in axes.combinations() for draft in _drafts(job, overrides, each, axes.seeds)]
    for draft in sorted(drafts, key=lambda draft: data_key(draft.config)):
        training = _training(job, draft, datasets)
        warnings += doubts(training.model, training.dataset)
        label = draft.combination.label
        label = f"{label} seed={draft.config.seed}".strip() if axes.seeds > 1 else label or draft.config.name
        trials.append(
            Trial(
                combination=draft.combination,
                label=label,
                name=_unused_name(label, names),
                config=training.config,
                total_steps=training.total_steps,
                steps_per_epoch=training.steps_per_epoch,
                units=Units.of(training),
                digest=_digest(training, datasets.of(draft.config).fingerprint),
            )
        )
    notes = _check_any(trials, datasets)
    if axes.optimizers:
        notes += _dropped_arguments(load_config(job, overrides).optimizer)
    metric = shared_metric([trial.units for trial in trials])
    return Plan(axes, trials, datasets, notes, list(dict.fromkeys(warnings)), metric)


@dataclass(frozen=True)
class _Draft:
    """A run's config but for a swept scheduler, whose arguments depend on the length of the data."""

    combination: Combination
    config: JobConfig
    overrides: Sequence[str]
    scheduler_overrides: Sequence[str]


def _drafts(job: Path, given: Sequence[str], combination: Combination, seeds: int) -> Iterator[_Draft]:
    grid = [f"{key}={value}" for key, value in combination.grid.items()]
    later: list[str] = []
    if combination.scheduler:
        later = [override for override in (*given, *grid) if override.strip().startswith("scheduler.")]
        given = [*(override for override in given if override not in later), "scheduler=null"]
        grid = [override for override in grid if override not in later]
    if combination.optimizer:
        given = [*given, *_optimizer_overrides(load_config(job, given), combination.optimizer)]
    overrides = [*given, *grid]
    config = load_config(job, overrides)
    for seed in range(config.seed, config.seed + seeds):
        yield _Draft(combination, dataclasses.replace(config, seed=seed), [*overrides, f"seed={seed}"], later)


def _optimizer_overrides(config: JobConfig, type_name: str) -> Iterator[str]:
    optimizers: dict[str, Optimizer | None] = {"optimizer": config.optimizer}
    if isinstance(config.network, GanNetwork):
        optimizers["network.generator.optimizer"] = config.network.generator.optimizer
        optimizers["network.discriminator.optimizer"] = config.network.discriminator.optimizer
    accepted = {field.name for field in dataclasses.fields(Optimizer.types[type_name])}
    for place, optimizer in optimizers.items():
        if optimizer is not None:
            tree = to_tree(optimizer)
            kept = {key: tree[key] for key in _KEPT_OPTIMIZER_KEYS if key in tree and key in accepted}
            yield f"{place}={json.dumps({'type': type_name, **kept})}"


def _dropped_arguments(optimizer: Optimizer) -> list[str]:
    defaults = to_tree(type(optimizer)())
    changed = [key for key, value in to_tree(optimizer).items() if value != defaults.get(key)]
    dropped = ", ".join(f"`{key}`" for key in changed if key not in _KEPT_OPTIMIZER_KEYS)
    return (
        [f"Each optimizer runs with its own defaults, and not with the job's {dropped}."] if dropped else []
    )


def _training(job: Path, draft: _Draft, datasets: Datasets) -> Training:
    look_from_child(draft.config)
    dataset = datasets.of(draft.config)
    training = Training(draft.config, dataset)
    type_name = draft.combination.scheduler
    if type_name is None or type_name == NO_SCHEDULER:
        return training
    with draft.config.blame("scheduler"):
        proposal = propose(type_name, learning_rate=scheduled_rate(draft.config), steps=training.total_steps)
    overrides = [*draft.overrides, f"scheduler={json.dumps(to_tree(proposal))}", *draft.scheduler_overrides]
    return Training(load_config(job, overrides), dataset)


def _check_any(trials: Sequence[Trial], datasets: Datasets) -> list[str]:
    """A fault that every run has is the job's, and is refused. Returns the notes of a sound run."""
    faults = []
    for trial in trials:
        dataset = datasets.of(trial.config)
        try:
            require_runnable(trial.config)
            training = Training(trial.config, dataset)
            training.check()
            return [*dataset.notes, *check_initial_weights(training.model, trial.config)]
        except (InputError, LockgradError) as fault:
            faults.append(fault)
    raise faults[0]


def _unused_name(label: str, names: set[str]) -> str:
    """Also unused on a file system that ignores case."""
    stem = name = folder_name(label, _LONGEST_FOLDER_NAME)
    number = 1
    while name.casefold() in names:
        number += 1
        name = f"{stem}-{number}"
    names.add(name.casefold())
    return name


def _digest(training: Training, data_fingerprint: str) -> str:
    config = dataclasses.replace(training.config, threads="auto")
    digest = hashlib.sha256(json.dumps([to_tree(config), data_fingerprint]).encode())
    for source in training.model.sources:
        digest.update(source.read_bytes())
    if (start := config.network.init_from) and start.exists():
        weights = (RunFolder.open(start).weights_path() if start.is_dir() else start).stat()
        digest.update(repr((weights.st_size, weights.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]

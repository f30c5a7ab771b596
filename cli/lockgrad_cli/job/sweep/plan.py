"""From a job and the axes of a sweep to the config of each run."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lockgrad.core.errors import LockgradError
from lockgrad.optim import Optimizer
from lockgrad_cli.config import GanNetwork, JobConfig, load_config, refuse_idle, to_tree
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.devices import look_from_child
from lockgrad_cli.job.inspection import doubts
from lockgrad_cli.job.machine import require_runnable
from lockgrad_cli.job.model import check_initial_weights
from lockgrad_cli.job.sweep.axes import NO_SCHEDULER, OPTIMIZER_PLACES, Axes, Combination
from lockgrad_cli.job.sweep.datasets import Datasets, data_key
from lockgrad_cli.job.sweep.metric import Units, shared_metric
from lockgrad_cli.job.training import Training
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
    axes.refuse_replaced(overrides)
    datasets, trials, names = Datasets(), [], set[str]()
    warnings: list[str] = []
    combinations = axes.combinations()
    configs = [load_config(job, _overrides(job, overrides, each), allow_idle=True) for each in combinations]
    refuse_idle(configs, [*overrides, *(override for each in combinations for override in _grid(each))])
    drafts = [
        (combination, dataclasses.replace(config, seed=config.seed + offset))
        for combination, config in zip(combinations, configs, strict=True)
        for offset in range(axes.seeds)
    ]
    for combination, config in sorted(drafts, key=lambda draft: data_key(draft[1])):
        look_from_child(config)
        training = Training(config, datasets.of(config))
        warnings += doubts(training)
        label = combination.label
        label = f"{label} seed={config.seed}".strip() if axes.seeds > 1 else label or config.name
        trials.append(
            Trial(
                combination=combination,
                label=label,
                name=_unused_name(label, names),
                config=training.config,
                total_steps=training.total_steps,
                steps_per_epoch=training.steps_per_epoch,
                units=Units.of(training),
                digest=_digest(training, training.dataset.fingerprint),
            )
        )
    notes = _check_any(trials, datasets)
    if axes.optimizers:
        own = [each for each in overrides if not _is_for_swept_optimizer(each)]
        unswept = _overrides(job, own, dataclasses.replace(combinations[0], optimizer=None, grid={}))
        notes += _dropped_arguments(load_config(job, unswept, allow_idle=True).optimizer, overrides)
    metric = shared_metric([trial.units for trial in trials])
    return Plan(axes, trials, datasets, notes, list(dict.fromkeys(warnings)), metric)


def _overrides(job: Path, given: Sequence[str], combination: Combination) -> list[str]:
    """What makes the job into this combination's. Keys under a swept scheduler or optimizer apply to it."""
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
    return [*given, *_grid(combination)]


def _grid(combination: Combination) -> list[str]:
    return [f"{key}={value}" for key, value in combination.grid.items()]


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


def _dropped_arguments(optimizer: Optimizer, overrides: Sequence[str]) -> list[str]:
    defaults = to_tree(type(optimizer)())
    changed = [key for key, value in to_tree(optimizer).items() if value != defaults.get(key)]
    given = {override.partition("=")[0].strip().removeprefix("optimizer.") for override in overrides}
    dropped = ", ".join(f"`{key}`" for key in changed if key not in {*_KEPT_OPTIMIZER_KEYS, *given})
    return (
        [f"Each optimizer runs with its own defaults, and not with the job's {dropped}."] if dropped else []
    )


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

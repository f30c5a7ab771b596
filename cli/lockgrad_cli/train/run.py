"""Opening a run: a new one from a config, or an earlier one from its last checkpoint."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad_cli.check.inspection import doubts
from lockgrad_cli.config import (
    ConfigError,
    Factory,
    JobConfig,
    Problem,
    PythonNetwork,
    dump_config,
    load_config,
    to_tree,
)
from lockgrad_cli.config.dump import changed_keys, fixed_values, recorded_values, written_values
from lockgrad_cli.config.load import read_text
from lockgrad_cli.data import Dataset, Encoding, LoadOptions, Task
from lockgrad_cli.data.encoding import SavedSplit
from lockgrad_cli.distributed.devices import device_note, require_runnable
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.errors import InputError
from lockgrad_cli.model import initial_run, load_initial_weights, saved_encoding
from lockgrad_cli.runs import RunFolder, Summary, dotted_values, source_copy
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.writer import RunWriter


def load_data(config: JobConfig, encoding: Encoding | None = None) -> Dataset:
    """The job's data, under the given encoding, or that of the run it starts from, or a new one."""
    try:
        folder = None if encoding else initial_run(config)
        earlier = folder and (load_config(folder.config_path, allow_idle=True), saved_encoding(folder))
    except InputError as error:
        raise config.error("network.init_from", str(error)) from None
    return _fine_tuning_data(config, folder, *earlier) if folder and earlier else _load(config, encoding)


def _load(config: JobConfig, encoding: Encoding | None) -> Dataset:
    data: Any = config.data
    seed, kept = config.seed, _kept_random_share(encoding) if _has_share(data) else None
    if kept:
        data, seed = dataclasses.replace(data, split="random", validation=kept.share), kept.seed
    with config.blame("data"):
        loading = LoadOptions(task=Task.of(config.loss), dtype=config.dtype, seed=seed, encoding=encoding)
        dataset: Dataset = data.load(loading)
    if kept:
        return dataclasses.replace(dataset, encoding=dataclasses.replace(dataset.encoding, drawn=kept))
    return dataset


def _has_share(data: Any) -> bool:
    """Whether rows are drawn from files for validation. A text's share is always its tail."""
    return isinstance(data.validation, float) and hasattr(data, "split") and bool(_paths(data))


def _paths(data: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(data).items() if isinstance(value, Path)}


def _kept_random_share(encoding: Encoding | None) -> SavedSplit | None:
    """The seed and size of a `random` share that was taken over. It goes by position, so it has no hashes."""
    return encoding.drawn if encoding and encoding.drawn and not encoding.drawn.limit else None


def _fine_tuning_data(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset:
    """The data under an earlier run's encoding, with a share that the run did not train on."""
    new: Any = config.data
    old: Any = earlier.data
    kept = _kept_random_share(encoding)
    plain = dataclasses.replace(encoding, drawn=None) if kept else encoding
    if not _has_share(new) or getattr(new, "target", None) != getattr(old, "target", None):
        return _load(config, plain)
    split = "random" if kept else getattr(old, "split", None) or "stratified"
    if _has_share(old) and plain.drawn and split == (new.split or "stratified"):
        return _load(config, plain)  # The source knows that run's rows by their hashes.

    before = _same_data(config, folder, earlier, encoding)
    if before is None or before.held_out_records is None:
        if new.split is None and _has_share(old) and _paths(new) == _paths(old):
            raise config.error(
                "data.validation",
                f"may hold out rows that {folder.path} trained on, since the data has changed; validate on "
                "another file, or set `data.split: stratified` if that run saw none of these rows",
            )
        dataset = _load(config, plain)
        dataset.notes.append(
            "The earlier run trained on all these rows, so validation flatters the model."
            if before
            else "If the earlier run trained on some of these rows, validation flatters the model."
        )
        return dataset

    if split == "random" and new.split in (None, "random"):
        seed, share = (kept.seed, kept.share) if kept else (earlier.seed, old.validation)
        drawn = SavedSplit(seed=seed, share=min(share, new.validation), limit=0, exceptions="")
        dataset = _load(config, dataclasses.replace(encoding, drawn=drawn))
        dataset.notes.append("Held out only rows that the earlier run held out, by its `random` split.")
    else:
        dataset = _load(config, plain)
    assert dataset.held_out_records is not None
    if not np.isin(dataset.held_out_records, before.held_out_records).all():
        raise config.error(
            "data.validation",
            f"would hold out rows that {folder.path} trained on; validate on another file, or as that run "
            f"did: `data.split: {json.dumps(to_tree(split))}`, `data.validation: {old.validation}`",
        )
    return dataset


def _same_data(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset | None:
    """The earlier run's dataset, if the job's files still give it."""
    if config.data.type_name == earlier.data.type_name:
        with contextlib.suppress(InputError):  # Files that it cannot read are not the ones that it read.
            data = dataclasses.replace(earlier.data, **_paths(config.data))
            dataset = _load(dataclasses.replace(earlier, data=data), encoding)
            return dataset if dataset.fingerprint == folder.read_summary().data_fingerprint else None
    return None


def new_run(
    config: JobConfig,
    dataset: Dataset,
    out: Path | None,
    observer: Observer,
    group: ProcessGroup = SINGLE_PROCESS,
) -> RunWriter:
    """A run at its start, in a new folder, which is locked until it is closed. A refusal makes none."""
    require_runnable(config, group)
    require_one_job(config, dataset, group)
    trainer = Trainer(config, dataset, group)
    trainer.check()
    for note in [*dataset.notes, *load_initial_weights(trainer.model, config, trainer.sharded)]:
        observer.note(note)
    for warning in doubts(trainer):
        observer.warning(warning)
    try_device(trainer, observer)
    folder = _new_folder(trainer, out) if group.is_leader else None
    path = group.broadcast(folder.path if folder else Path())
    return RunWriter(trainer, folder or RunFolder(path))


def try_device(trainer: Trainer, observer: Observer) -> None:
    """Say which device the job has got, and hold a GPU to the CPU's first step."""
    config = trainer.config
    if note := device_note(config, trainer.group):
        observer.note(note)
    if trainer.step.settings.gpu is not None and config.cuda.check_first_step:
        from lockgrad_cli.compare.first_step import check_first_step

        check_first_step(config, trainer.dataset, trainer.group)


def _new_folder(trainer: Trainer, out: Path | None) -> RunFolder:
    dataset = trainer.dataset
    summary = Summary(
        name=trainer.config.name, total_steps=trainer.total_steps, data_fingerprint=dataset.fingerprint
    )
    encoding = json.loads(dataset.encoding.to_json())
    return RunFolder.create(out, summary, config_text(trainer.config), encoding, trainer.model.sources)


def require_one_job(config: JobConfig, dataset: Dataset, group: ProcessGroup) -> None:
    """Each rank reads the config and the data for itself, perhaps from its own host's disk."""
    if group.size > 1:
        for what, own in (("config", dump_config(config)), ("data", dataset.fingerprint)):
            first, *others = group.all_gather(own)
            if strangers := [rank for rank, theirs in enumerate(others, start=1) if theirs != first]:
                raise InputError(f"rank {strangers[0]} has read other {what} than rank 0; give each the same")


def config_text(config: JobConfig) -> str:
    """The run folder's config.yaml, which names the folder's own copy of a Python model."""
    network = config.network
    if isinstance(network, PythonNetwork):
        copy = Factory(source_copy(network.factory.path), network.factory.name)
        config = dataclasses.replace(config, network=dataclasses.replace(network, factory=copy))
    return dump_config(config)


_SCHEDULE_LENGTHS = (".T_max", ".decay_steps", ".total_steps")


def lock_on_leader(path: Path, team: ProcessGroup) -> RunFolder:
    folder = RunFolder.open(path)
    return folder.lock() if team.is_leader else folder


def resume_run(
    folder: RunFolder,
    overrides: Sequence[str],
    observer: Observer,
    dataset: Dataset | None = None,
    team: ProcessGroup = SINGLE_PROCESS,
) -> RunWriter:
    """The run of a locked folder at its last whole checkpoint, or at its start. A refusal changes nothing."""
    saved, summary = load_config(folder.config_path), folder.read_summary()
    training = resumed_training(folder, overrides, dataset, team)
    training.check()
    try_device(training, observer)
    record = RunWriter(training, folder)
    _go_to_last_checkpoint(record, observer)
    _refuse_idle_changes(record, saved)
    if training.total_steps > summary.total_steps:
        _note_kept_length(saved, training.config, observer)
    if (
        overrides
        and team.is_leader
        and (text := config_text(training.config)) != read_text(folder.config_path)
    ):
        record.replace_config(text)
    return record


def resumed_training(
    folder: RunFolder,
    overrides: Sequence[str],
    dataset: Dataset | None = None,
    team: ProcessGroup = SINGLE_PROCESS,
) -> Trainer:
    """The run's job under the overrides, at its first step. The folder is only read."""
    saved = load_config(folder.config_path)
    config = load_config(folder.config_path, overrides)
    if recorded := team.run_on_leader(lambda: _values_in_checkpoint(folder)):
        _refuse_changes(saved, recorded, recorded_values(saved), "undo that edit, or start a new run")
    _refuse_changes(config, fixed_values(saved), fixed_values(config), "that needs a new run")
    require_runnable(config, team)
    dataset = dataset or load_data(config, saved_encoding(folder))
    require_one_job(config, dataset, team)
    if dataset.fingerprint != folder.read_summary().data_fingerprint:
        raise InputError(
            f"cannot resume {folder.path}: its data has changed since the run began; to train its model "
            "on the new data, start a run with `network.init_from` set to that folder"
        )
    return Trainer(config, dataset, team)


def _go_to_last_checkpoint(record: RunWriter, observer: Observer) -> None:
    training = record.training
    checkpoint = training.group.run_on_leader(lambda: record.folder.checkpoints.latest(observer.warning))
    if checkpoint is None:
        if not record.is_complete(finished=False):
            observer.note("The run has no checkpoint, so it starts again from its first step.")
            load_initial_weights(training.model, training.config, training.sharded)
    elif checkpoint.step > training.total_steps:
        problem = f"ends at step {training.total_steps}, and the run is at step {checkpoint.step}"
        raise training.config.error(training.length_key, problem)
    else:
        record.restore(checkpoint)


def _refuse_changes(config: JobConfig, before: dict[str, Any], after: dict[str, Any], advice: str) -> None:
    problems: list[Problem] = []
    for key in changed_keys(before, after)[:5]:
        was = f" from {json.dumps(before[key])}" if key in before else ""
        problems += config.error(key, f"cannot change{was} when a run is resumed; {advice}").problems
    if problems:
        raise ConfigError(problems)


def _values_in_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """What the run trained under, whatever its config.yaml says now. Format 1 did not keep it."""
    checkpoint = folder.checkpoints.latest(warn=lambda _: None)  # Restoring it gives the warnings.
    return checkpoint.state.get("fixed") if checkpoint else None


def _refuse_idle_changes(record: RunWriter, saved: JobConfig) -> None:
    """With no step left, a setting for training would only make config.yaml untrue."""
    config = record.training.config
    changed = changed_keys(written_values(saved), written_values(config))
    idle = [key for key in changed if key not in ("name", "threads") and not key.startswith("data.")]
    if idle and record.is_complete(record.finished):
        advice = f"to train on, raise `{record.limit_key}` with --set"
        raise config.error(idle[0], f"has no effect, since the run has nothing to add; {advice}")


def _note_kept_length(saved: JobConfig, config: JobConfig, observer: Observer) -> None:
    """Past a length that the user wrote, a cosine rises again, which a longer run seldom has in mind."""
    before = dict(dotted_values("scheduler", to_tree(saved.scheduler)))
    for key, value in dotted_values("scheduler", to_tree(config.scheduler)):
        if key.endswith(_SCHEDULE_LENGTHS) and before.get(key) == value:
            observer.note(f"The schedule keeps its length of {value:,}. To stretch it, --set {key}=null.")

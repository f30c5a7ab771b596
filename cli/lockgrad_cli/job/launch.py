"""Starting a run: from a config to a run folder that is ready to train in."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad_cli.config import Factory, JobConfig, PythonNetwork, dump_config, load_config, to_tree
from lockgrad_cli.data import Dataset, Encoding, Loading, Task
from lockgrad_cli.data.encoding import Drawn
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.devices import device_note
from lockgrad_cli.job.inspection import doubts
from lockgrad_cli.job.machine import require_runnable
from lockgrad_cli.job.model import initial_run, load_initial_weights, saved_encoding
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import RunFolder, Summary, source_copy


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
        loading = Loading(task=Task.of(config.loss), dtype=config.dtype, seed=seed, encoding=encoding)
        dataset: Dataset = data.load(loading)
    if kept:
        return dataclasses.replace(dataset, encoding=dataclasses.replace(dataset.encoding, drawn=kept))
    return dataset


def _has_share(data: Any) -> bool:
    """Whether rows are drawn from files for validation. A text's share is always its tail."""
    return isinstance(data.validation, float) and hasattr(data, "split") and bool(_paths(data))


def _paths(data: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(data).items() if isinstance(value, Path)}


def _kept_random_share(encoding: Encoding | None) -> Drawn | None:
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
        drawn = Drawn(seed=seed, share=min(share, new.validation), limit=0, exceptions="")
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
    config: JobConfig, dataset: Dataset, out: Path | None, observer: Observer, team: Team = ALONE
) -> Record:
    """A run at its start, in a new folder, which is locked until it is closed. A refusal makes none."""
    require_runnable(config, team)
    require_one_job(config, dataset, team)
    training = Training(config, dataset, team)
    training.check()
    for note in [*dataset.notes, *load_initial_weights(training.model, config, training.holdings)]:
        observer.note(note)
    for warning in doubts(training):
        observer.warning(warning)
    try_device(training, observer)
    folder = _new_folder(training, out) if team.leads else None
    path = team.agreed(folder.path if folder else Path())
    return Record(training, folder or RunFolder(path))


def try_device(training: Training, observer: Observer) -> None:
    """Say which device the job has got, and hold a GPU to the CPU's first step."""
    config = training.config
    if note := device_note(config, training.team):
        observer.note(note)
    if training.step.settings.gpu is not None and config.cuda.check_first_step:
        from lockgrad_cli.job.compare.first_step import check_first_step

        check_first_step(config, training.dataset, training.team)


def _new_folder(training: Training, out: Path | None) -> RunFolder:
    dataset = training.dataset
    summary = Summary(
        name=training.config.name, total_steps=training.total_steps, data_fingerprint=dataset.fingerprint
    )
    encoding = json.loads(dataset.encoding.to_json())
    return RunFolder.create(out, summary, config_text(training.config), encoding, training.model.sources)


def require_one_job(config: JobConfig, dataset: Dataset, team: Team) -> None:
    """Each rank reads the config and the data for itself, perhaps from its own host's disk."""
    if team.size > 1:
        for what, own in (("config", dump_config(config)), ("data", dataset.fingerprint)):
            first, *others = team.gathered(own)
            if strangers := [rank for rank, theirs in enumerate(others, start=1) if theirs != first]:
                raise InputError(f"rank {strangers[0]} has read other {what} than rank 0; give each the same")


def config_text(config: JobConfig) -> str:
    """The run folder's config.yaml, which names the folder's own copy of a Python model."""
    network = config.network
    if isinstance(network, PythonNetwork):
        copy = Factory(source_copy(network.factory.path), network.factory.name)
        config = dataclasses.replace(config, network=dataclasses.replace(network, factory=copy))
    return dump_config(config)

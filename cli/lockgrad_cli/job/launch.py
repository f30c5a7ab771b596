"""Starting a run: from a config to a run folder that is ready to train in."""

import dataclasses
import json
from pathlib import Path

from lockgrad_cli.config import Factory, JobConfig, PythonNetwork, dump_config
from lockgrad_cli.data import Dataset, Encoding, Loading, Task
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.devices import device_note
from lockgrad_cli.job.inspection import doubts
from lockgrad_cli.job.machine import require_runnable
from lockgrad_cli.job.model import initial_encoding, load_initial_weights
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import RunFolder, Summary, source_copy


def load_data(config: JobConfig, encoding: Encoding | None = None) -> Dataset:
    """The job's data, under the given encoding, or that of the run it starts from, or a new one."""
    encoding = encoding or initial_encoding(config)
    with config.blame("data"):
        task = Task.of(config.loss)
        return config.data.load(Loading(task=task, dtype=config.dtype, seed=config.seed, encoding=encoding))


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

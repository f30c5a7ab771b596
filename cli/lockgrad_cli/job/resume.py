"""Taking a run up again, with the changes that leave it the same run."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lockgrad.optim import Adagrad
from lockgrad_cli.config import ConfigError, JobConfig, load_config, to_tree
from lockgrad_cli.config.files import read_text
from lockgrad_cli.data import Dataset
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.launch import config_text, load_data, require_one_job, try_device
from lockgrad_cli.job.machine import require_runnable
from lockgrad_cli.job.model import load_initial_weights, saved_encoding
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import RunFolder, dotted_values

_SCHEDULE_LENGTHS = (".T_max", ".decay_steps", ".total_steps")
_FIXED_SECTIONS = ("seed", "dtype", "loss", "network", "data")
_FREE_KEYS = re.compile(
    r"""network\.(
        (?!args\.).*\.(shard|target)  # where a layer lies; a Python model's arguments are no layers
        | (generator|discriminator)\.optimizer\..*
    ) | data\.(  # where the rows lie and how they are spelt, which their fingerprint checks
        path | labels | validation\..* | separator | quotes | decimal | encoding | header_row | date_order
    )""",
    re.VERBOSE,
)


def locked_by_leader(path: Path, team: Team) -> RunFolder:
    folder = RunFolder.open(path)
    return folder.lock() if team.leads else folder


def reopened_run(
    folder: RunFolder,
    overrides: Sequence[str],
    observer: Observer,
    dataset: Dataset | None = None,
    team: Team = ALONE,
) -> Record:
    """The run of a locked folder at its last whole checkpoint, or at its start. A refusal changes nothing."""
    saved, summary = load_config(folder.config_path), folder.read_summary()
    training = resumed_training(folder, overrides, dataset, team)
    training.check()
    try_device(training, observer)
    record = Record(training, folder)
    _go_to_last_checkpoint(record, observer)
    if training.total_steps > summary.total_steps:
        _note_kept_length(saved, training.config, observer)
    if overrides and team.leads and (text := config_text(training.config)) != read_text(folder.config_path):
        record.replace_config(text)
    return record


def resumed_training(
    folder: RunFolder, overrides: Sequence[str], dataset: Dataset | None = None, team: Team = ALONE
) -> Training:
    """The run's job under the overrides, at its first step. The folder is only read."""
    saved = load_config(folder.config_path)
    config = load_config(folder.config_path, overrides)
    _refuse_changes(saved, config)
    require_runnable(config, team)
    dataset = dataset or load_data(config, saved_encoding(folder))
    require_one_job(config, dataset, team)
    if dataset.fingerprint != folder.read_summary().data_fingerprint:
        raise InputError(
            f"cannot resume {folder.path}: its data has changed since the run began; to train its model "
            "on the new data, start a run with `network.init_from` set to that folder"
        )
    return Training(config, dataset, team)


def _go_to_last_checkpoint(record: Record, observer: Observer) -> None:
    training = record.training
    checkpoint = training.team.ask_leader(lambda: record.folder.checkpoints.latest(observer.warning))
    if checkpoint is None:
        if not record.is_complete(finished=False):
            observer.note("The run has no checkpoint, so it starts again from its first step.")
            load_initial_weights(training.model, training.config, training.holdings)
    elif checkpoint.step > training.total_steps:
        problem = f"ends at step {training.total_steps}, and the run is at step {checkpoint.step}"
        raise training.config.error(training.length_key, problem)
    else:
        record.restore(checkpoint)


def _refuse_changes(saved: JobConfig, config: JobConfig) -> None:
    before, after = _fixed_values(saved), _fixed_values(config)
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    # A new type changes the keys beside it, which need no message of their own.
    retyped = tuple(key.removesuffix("type") for key in changed if key.endswith(".type"))
    named = [key for key in changed if key.endswith(".type") or not key.startswith(retyped)][:5]
    if named:
        raise ConfigError([problem for key in named for problem in _refusal(config, key, before).problems])


def _refusal(config: JobConfig, key: str, before: dict[str, Any]) -> ConfigError:
    was = f" from {json.dumps(before[key])}" if key in before else ""
    return config.error(key, f"cannot change{was} when a run is resumed; that needs a new run")


def _fixed_values(config: JobConfig) -> dict[str, Any]:
    """What the saved tensors and the run's place in its data depend on, by dotted key."""
    tree = to_tree(config)
    values = {
        key: value
        for section in _FIXED_SECTIONS
        for key, value in dotted_values(section, tree.get(section))
        if not _FREE_KEYS.fullmatch(key)
    }
    for part in ("generator", "discriminator"):
        own = tree["network"].get(part, {}).get("optimizer")
        if own and own["type"] != config.optimizer.type_name:
            values[f"network.{part}.optimizer.type"] = own["type"]
    for key, optimizer in config.optimizers.items():
        if isinstance(optimizer, Adagrad) and optimizer.initial_accumulator_value:
            values[f"{key}.initial_accumulator_value"] = optimizer.initial_accumulator_value
    return values | {
        "optimizer.type": config.optimizer.type_name,
        "train.accumulate": config.train.accumulate,
        "train.even_batches": config.train.even_batches,
    }


def _note_kept_length(saved: JobConfig, config: JobConfig, observer: Observer) -> None:
    """Past a length that the user wrote, a cosine rises again, which a longer run seldom has in mind."""
    before = dict(dotted_values("scheduler", to_tree(saved.scheduler)))
    for key, value in dotted_values("scheduler", to_tree(config.scheduler)):
        if key.endswith(_SCHEDULE_LENGTHS) and before.get(key) == value:
            observer.note(f"The schedule keeps its length of {value:,}. To stretch it, --set {key}=null.")

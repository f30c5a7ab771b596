"""Taking a run up again, with the changes that leave it the same run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lockgrad_cli.config import ConfigError, JobConfig, Problem, load_config, to_tree
from lockgrad_cli.config.dump import changed_keys, fixed_values, recorded_values, written_values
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
    _refuse_idle_changes(record, saved)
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
    if recorded := team.ask_leader(lambda: _values_in_checkpoint(folder)):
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


def _refuse_idle_changes(record: Record, saved: JobConfig) -> None:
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

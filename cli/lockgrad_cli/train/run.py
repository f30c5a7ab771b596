"""A run: a trainer with its folder. It is made from a config, or resumed from its last checkpoint."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lockgrad.optim.schedulers import RateError
from lockgrad_cli.config import ConfigError, JobConfig, Problem, load_config, to_tree
from lockgrad_cli.config.dump import changed_keys, dump_config, fixed_values, recorded_values, written_values
from lockgrad_cli.config.load import read_text
from lockgrad_cli.config.networks import Factory, PythonNetwork
from lockgrad_cli.data import Dataset
from lockgrad_cli.data.source import OtherData
from lockgrad_cli.distributed.devices import require_runnable
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.folder import RunFolder, source_copy
from lockgrad_cli.runs.summary import FORMAT, Status, Summary
from lockgrad_cli.train.datasets import load_data, saved_encoding
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.train.loading import source_paths
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics
from lockgrad_cli.train.writer import DivergedError, RunWriter

Preflight = Callable[[Trainer, Observer], None]
"""A caller's own checks of a job. They run after the trainer's, and before the folder is touched."""

_SCHEDULE_LENGTHS = (".T_max", ".decay_steps", ".total_steps")


class Run:
    """A trainer and the folder that it writes to, which rank 0 keeps locked until it is closed."""

    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self.trainer, self.folder = trainer, folder
        summary = trainer.group.run_on_leader(self._read_summary)
        self.writer = RunWriter(folder, summary, trainer.state, trainer.sharded, trainer.config)

    def train(self, observer: Observer, interrupt: Interrupt) -> None:
        """Train to the end, or raise a `TrainerError`. Either way the summary says how it ended."""
        if self.is_complete():
            observer.note(f"The run has nothing to add. To train on, raise `{self.limit_key}` with --set.")
            return
        try:
            with self.writer.opened():
                self.trainer.train(self.writer, observer, interrupt)
        except (InterruptedRunError, KeyboardInterrupt):
            self._end("interrupted")
            raise
        except DivergedError as error:
            from lockgrad_cli.train.divergence import explained  # A sound run does not wait for it.

            self._end("failed", str(error))
            with_cause = explained(error, self.trainer, self.folder, observer, interrupt)
            self._end("failed", str(with_cause))
            raise with_cause from None
        except BaseException as error:
            self._end("failed", str(error) or None)
            if isinstance(error, RateError):
                raise TrainerError(str(error)) from error
            raise
        finally:
            observer.stopped()

    def is_complete(self) -> bool:
        """Whether the folder holds the whole run already."""
        trainer, summary = self.trainer, self.writer.summary

        def on_disk() -> bool:
            if summary.status != "done" or not self.folder.model_path.exists():
                return False
            if not self.folder.checkpoints.files():  # They were deleted, which is no reason to train again.
                return summary.total_steps == trainer.total_steps
            return trainer.finished and summary.steps == trainer.state.steps

        return trainer.group.run_on_leader(on_disk)

    @property
    def limit_key(self) -> str:
        """The config key to raise for a finished run to go on."""
        return "train.early_stopping.patience" if self.trainer.early_stop else self.trainer.length_key

    def replace_config(self, config: JobConfig) -> None:
        """Write config.yaml in the present format, which the summary then names too. Only rank 0 calls it."""
        self.folder.write_config(_config_text(config))
        self.writer.summary = dataclasses.replace(self.writer.summary, format=FORMAT, name=config.name)
        self.folder.write_summary(self.writer.summary)

    def _read_summary(self) -> Summary:
        """The folder's summary with the monitored metric, and the baseline if the job has a target."""
        data, monitor = self.trainer.dataset, self.trainer.config.train.monitor
        summary = dataclasses.replace(self.folder.read_summary(), monitor=monitor)
        if (scorer := self.trainer.objective.scorer()) is None:
            return summary
        guess = baseline_guess(data.encoding, data.training)
        watched = [name for name in scorer.names if f"val_{name}" == monitor]
        judged = watched or [name for name in scorer.names if name in ("accuracy", "rmse")]
        metrics = baseline_metrics(data.encoding, guess, data.validation, judged) if data.validation else {}
        baseline = {f"val_{name}": value for name, value in metrics.items()}
        return dataclasses.replace(summary, baseline=dict(baseline), baseline_guess=guess)

    def _end(self, status: Status, reason: str | None = None) -> None:
        with contextlib.suppress(TrainerError):  # The error under way says more than this one would.
            self.writer.summarize(status, reason)


def new_run(
    config: JobConfig,
    dataset: Dataset,
    out: Path | None,
    observer: Observer,
    group: ProcessGroup,
    preflight: Preflight,
) -> Run:
    """A run at its start, in a new folder. A job that is refused gets no folder."""
    require_runnable(config, group)
    _require_same_job(config, dataset, group)
    trainer = Trainer(config, dataset, group)
    trainer.check()
    for note in [*dataset.notes, *trainer.load_initial_weights()]:
        observer.note(note)
    preflight(trainer, observer)
    folder = _new_folder(trainer, out) if group.is_leader else None
    path = group.broadcast(folder.path if folder else Path())
    return Run(trainer, folder or RunFolder(path))


def _new_folder(trainer: Trainer, out: Path | None) -> RunFolder:
    config, dataset = trainer.config, trainer.dataset
    summary = Summary(name=config.name, total_steps=trainer.total_steps, data_fingerprint=dataset.fingerprint)
    encoding = json.loads(dataset.encoding.to_json())
    return RunFolder.create(out, summary, _config_text(config), encoding, trainer.model.sources)


def _config_text(config: JobConfig) -> str:
    """The run folder's config.yaml, which names the folder's own copy of a Python model."""
    network = config.network
    if isinstance(network, PythonNetwork):
        copy = Factory(source_copy(network.factory.path), network.factory.name)
        config = dataclasses.replace(config, network=dataclasses.replace(network, factory=copy))
    return dump_config(config)


def _require_same_job(config: JobConfig, dataset: Dataset, group: ProcessGroup) -> None:
    """Each rank reads the config and the data for itself, perhaps from its own host's disk."""
    if group.size > 1:
        for what, own in (("config", dump_config(config)), ("data", dataset.fingerprint)):
            first, *others = group.all_gather(own)
            if differing := [rank for rank, theirs in enumerate(others, start=1) if theirs != first]:
                raise InputError(f"rank {differing[0]} has read other {what} than rank 0; give each the same")


def lock_on_leader(path: Path, group: ProcessGroup) -> RunFolder:
    folder = RunFolder.open(path)
    return folder.lock() if group.is_leader else folder


def resume_run(
    folder: RunFolder,
    overrides: Sequence[str],
    observer: Observer,
    group: ProcessGroup,
    preflight: Preflight,
    dataset: Dataset | None = None,
) -> Run:
    """The run of a locked folder at its last whole checkpoint, or at its start. A refusal changes nothing."""
    saved, trainer = resumed_trainer(folder, overrides, group, dataset)
    trainer.check()
    preflight(trainer, observer)
    run = Run(trainer, folder)
    checkpoint = group.run_on_leader(lambda: folder.checkpoints.latest(observer.warning))
    if checkpoint and checkpoint.step > trainer.total_steps:
        problem = f"ends at step {trainer.total_steps}, and the run is at step {checkpoint.step}"
        raise trainer.config.error(trainer.length_key, problem)
    if checkpoint:
        run.writer.restore(checkpoint)
    elif not run.is_complete():
        observer.note("The run has no checkpoint, so it starts again from its first step.")
        trainer.load_initial_weights()
    _refuse_idle_changes(run, saved)
    if trainer.total_steps > run.writer.summary.total_steps:
        _note_kept_length(saved, trainer.config, observer)
    if overrides and group.is_leader and _config_text(trainer.config) != read_text(folder.config_path):
        run.replace_config(trainer.config)
    return run


def resumed_trainer(
    folder: RunFolder,
    overrides: Sequence[str],
    group: ProcessGroup = SINGLE_PROCESS,
    dataset: Dataset | None = None,
) -> tuple[JobConfig, Trainer]:
    """The run's saved config, and its trainer under the overrides, at step 0. The folder is only read."""
    saved, summary = load_config(folder.config_path), folder.read_summary()
    config = load_config(folder.config_path, overrides)
    # A checkpoint has the settings that the run trained under, even if config.yaml was edited since.
    # Warnings of a damaged one come later, when the run is restored.
    checkpoint = group.run_on_leader(lambda: folder.checkpoints.latest(warn=lambda _: None))
    if checkpoint and (recorded := checkpoint.state.get("fixed")):  # Format 1 did not keep them.
        _refuse_changes(saved, recorded, recorded_values(saved), "undo that edit, or start a new run")
    _refuse_changes(config, fixed_values(saved), fixed_values(config), "that needs a new run")
    require_runnable(config, group)
    _require_data_in_place(config, folder)
    dataset = dataset or load_data(config, saved_encoding(folder))
    _require_same_job(config, dataset, group)
    if dataset.fingerprint != summary.data_fingerprint:
        raise InputError(
            f"cannot resume {folder.path}: its data has changed since the run began; to train its model "
            "on the new data, start a run with `network.init_from` set to that folder"
        )
    return saved, Trainer(config, dataset, group, one_host=group.size == 1)


def _require_data_in_place(config: JobConfig, folder: RunFolder) -> None:
    paths = source_paths(config.data)
    if isinstance(other := getattr(config.data, "validation", None), OtherData):
        paths |= {f"validation.{key}": path for key, path in source_paths(other).items()}
    if missing := {key: path for key, path in paths.items() if not path.exists()}:
        places = " and ".join(map(str, missing.values()))
        problem = f"cannot resume {folder.path}: its data is not at {places}"
        options = " ".join(f"--set data.{key}=PATH" for key in missing)
        raise InputError(f"{problem}; if it has moved, name it with `{options}`")


def _refuse_changes(config: JobConfig, before: dict[str, Any], after: dict[str, Any], advice: str) -> None:
    problems: list[Problem] = []
    for key in changed_keys(before, after)[:5]:
        was = f" from {json.dumps(before[key])}" if key in before else ""
        problems += config.error(key, f"cannot change{was} when a run is resumed; {advice}").problems
    if problems:
        raise ConfigError(problems)


def _refuse_idle_changes(run: Run, saved: JobConfig) -> None:
    """With no step left, a new setting for training would only make config.yaml untrue."""
    config = run.trainer.config
    changed = changed_keys(written_values(saved), written_values(config))
    idle = [key for key in changed if key not in ("name", "threads") and not key.startswith("data.")]
    if idle and run.is_complete():
        advice = f"to train on, raise `{run.limit_key}` with --set"
        raise config.error(idle[0], f"has no effect, since the run has nothing to add; {advice}")


def _note_kept_length(saved: JobConfig, config: JobConfig, observer: Observer) -> None:
    """Note a schedule that a longer run has outgrown: past its written length, a cosine rises again."""
    before = dict(dotted_values("scheduler", to_tree(saved.scheduler)))
    for key, value in dotted_values("scheduler", to_tree(config.scheduler)):
        if key.endswith(_SCHEDULE_LENGTHS) and before.get(key) == value:
            observer.note(f"The schedule keeps its length of {value:,}. To stretch it, --set {key}=null.")

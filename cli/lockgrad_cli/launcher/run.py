"""Starting a run: the checks that come before it, and running it on ranks that this process starts."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lockgrad_cli.check.inspection import job_warnings
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.distributed.devices import device_note, require_runnable
from lockgrad_cli.distributed.process_group import ProcessGroup, local_launcher
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.run import Run, lock_on_leader, new_run, resume_run, resumed_trainer
from lockgrad_cli.train.trainer import Trainer

if TYPE_CHECKING:
    from lockgrad_cli.launcher.worker import Worker

RunOpener = Callable[[Observer, ProcessGroup], Run]
"""A function that makes or resumes a run. It is pickled, and called on every rank."""


def starts_own_ranks(config: JobConfig, group: ProcessGroup) -> bool:
    """Whether the job needs ranks that no launcher has started. Refuses one that cannot have them."""
    devices = config.parallel.devices
    if group.size == devices:
        return False
    if group.size > 1:
        advice = f'start {devices}, or add --set "parallel={{strategy: data, devices: {group.size}}}"'
        if config.parallel.strategy != "none":
            advice = f"start {devices}, or add --set parallel.devices={group.size}"
        raise config.error("parallel.devices", f"is {devices}, and {group.size} ranks were started; {advice}")
    local_launcher()
    return True


def preflight_new_run(trainer: Trainer, observer: Observer) -> None:
    for warning in job_warnings(trainer):
        observer.warning(warning)
    try_device(trainer, observer)


def try_device(trainer: Trainer, observer: Observer) -> None:
    """Say which device the job has got. On a GPU, check the first step against the CPU's."""
    config = trainer.config
    if note := device_note(config, trainer.group):
        observer.note(note)
    if trainer.step.settings.gpu is not None and config.cuda.check_first_step:
        from lockgrad_cli.compare.first_step import check_first_step

        check_first_step(config, trainer.dataset, trainer.group)


def checked_new_run(config: JobConfig, out: Path | None) -> RunOpener:
    """Check a new job here, so that one that is refused starts no ranks."""
    check_for_this_machine(config, load_data(config)).check_initial_weights()
    return partial(load_new_run, config, out)


def checked_resumed_run(folder: RunFolder, overrides: Sequence[str]) -> RunOpener:
    _, trainer = resumed_trainer(folder, overrides)
    trainer.check()
    return partial(_resumed_run, folder.path, overrides)


def check_for_this_machine(config: JobConfig, dataset: Dataset) -> Trainer:
    """Refuse a job that cannot be split as it asks, or whose ranks together would not fit here."""
    trainer = Trainer(config, dataset, one_host=True)
    require_runnable(config)
    trainer.check()
    return trainer


class RunOnRanks:
    """A run on ranks that this process starts, and then only watches."""

    def __init__(self, count: int, observer: Observer, interrupt: Interrupt) -> None:
        self._count, self._observer, self._interrupt = count, observer, interrupt
        self.folder: RunFolder | None = None
        """The run's folder, once the ranks have opened it."""

    def train(self, opener: RunOpener) -> None:
        """Train, and return or raise as `Run.train` does. No rank is left, and the summary is written."""
        from lockgrad_cli.launcher.local import LocalRanks  # A run on one device does not wait for it.

        try:
            with LocalRanks(self._count, self._observer, self._interrupt) as ranks:
                self.folder = RunFolder(ranks.call(_open, opener))
                ranks.call(_train)
        except Exception as error:
            if self.folder:
                self.folder.mark_ended("failed", str(error))
            raise
        finally:
            self._observer.stopped()


def load_new_run(
    config: JobConfig,
    out: Path | None,
    observer: Observer,
    group: ProcessGroup,
    test_fold: HeldOutFold | None = None,
) -> Run:
    """Load a job's data and make its run. With the first two arguments bound, this is a `RunOpener`."""
    return new_run(config, load_data(config, test_fold=test_fold), out, observer, group, preflight_new_run)


def _resumed_run(path: Path, overrides: Sequence[str], observer: Observer, group: ProcessGroup) -> Run:
    return resume_run(lock_on_leader(path, group), overrides, observer, group, try_device)


def _open(worker: "Worker", opener: RunOpener) -> Path:
    worker.held = run = opener(worker.observer, worker.group)
    return run.folder.path


def _train(worker: "Worker") -> None:
    run: Run = worker.held
    with run.folder:
        run.train(worker.observer, worker.interrupt)

"""A run on ranks that this process starts. It checks the job first, and then only watches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lockgrad_cli.check.inspection import doubts
from lockgrad_cli.config import JobConfig
from lockgrad_cli.distributed.devices import device_note, gpu_memory, memory_share, require_runnable
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup, local_launcher
from lockgrad_cli.runs import RunFolder
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.run import Run, lock_on_leader, new_run, resume_run, resumed_trainer
from lockgrad_cli.train.trainer import Trainer

if TYPE_CHECKING:
    from lockgrad_cli.launcher.worker import Worker

Opener = Callable[[Observer, ProcessGroup], Run]
"""Makes or reopens a run, on every rank. It is pickled to get there."""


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
    for warning in doubts(trainer):
        observer.warning(warning)
    try_device(trainer, observer)


def try_device(trainer: Trainer, observer: Observer) -> None:
    """Say which device the job has got, and hold a GPU to the CPU's first step."""
    config = trainer.config
    if note := device_note(config, trainer.group):
        observer.note(note)
    if trainer.step.settings.gpu is not None and config.cuda.check_first_step:
        from lockgrad_cli.compare.first_step import check_first_step

        check_first_step(config, trainer.dataset, trainer.group)


def checked_new_run(config: JobConfig, out: Path | None) -> Opener:
    trainer = Trainer(config, load_data(config))
    check_for_this_machine(trainer)
    trainer.check_initial_weights()
    return partial(_new_run, config, out)


def checked_resumed_run(folder: RunFolder, overrides: Sequence[str]) -> Opener:
    _, trainer = resumed_trainer(folder, overrides)
    check_for_this_machine(trainer)
    return partial(_resumed_run, folder.path, overrides)


def check_for_this_machine(trainer: Trainer) -> None:
    """Refuse a job that cannot be split as it asks, or whose ranks together would not fit here."""
    config, parallel = trainer.config, trainer.config.parallel
    require_runnable(config)
    if parallel.strategy == "auto" and not (
        parallel.hardware.memory_gb or gpu_memory(config, SINGLE_PROCESS)
    ):
        # As the ranks will plan it, once they know that they all share this machine.
        hardware = replace(parallel.hardware, memory_gb=memory_share(parallel.devices) / 1e9)
        trainer = Trainer(replace(config, parallel=replace(parallel, hardware=hardware)), trainer.dataset)
    trainer.check(parallel.devices)


class RunOnRanks:
    def __init__(self, count: int, observer: Observer, interrupt: Interrupt) -> None:
        self._count, self._observer, self._interrupt = count, observer, interrupt
        self.folder: RunFolder | None = None
        """The run's, once the ranks have opened it."""

    def train(self, opener: Opener) -> None:
        """Returns and raises as `Run.train` does. No rank is left then, and the summary says how it ended."""
        from lockgrad_cli.launcher.local import LocalRanks  # A run on one device does not wait for it.

        try:
            with LocalRanks(self._count, self._observer, self._interrupt) as ranks:
                self.folder = RunFolder(ranks.call(_open, opener))
                ranks.call(_train)
        except Exception as error:
            if self.folder:
                self.folder.mark_failed(str(error))
            raise
        finally:
            self._observer.stopped()


def _new_run(config: JobConfig, out: Path | None, observer: Observer, group: ProcessGroup) -> Run:
    return new_run(config, load_data(config), out, observer, group, preflight_new_run)


def _resumed_run(path: Path, overrides: Sequence[str], observer: Observer, group: ProcessGroup) -> Run:
    return resume_run(lock_on_leader(path, group), overrides, observer, group, try_device)


def _open(worker: "Worker", opener: Opener) -> Path:
    worker.held = run = opener(worker.observer, worker.group)
    return run.folder.path


def _train(worker: "Worker") -> None:
    run: Run = worker.held
    with run.folder:
        run.train(worker.observer, worker.interrupt)

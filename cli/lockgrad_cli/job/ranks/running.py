"""A run on ranks that this process starts. It checks the job first, and then only watches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lockgrad_cli.config import JobConfig
from lockgrad_cli.job.devices import gpu_memory
from lockgrad_cli.job.interrupts import Interrupt
from lockgrad_cli.job.launch import load_data, new_run
from lockgrad_cli.job.loop import Loop
from lockgrad_cli.job.machine import memory_share, require_runnable
from lockgrad_cli.job.model import check_initial_weights
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.mpi import local_launcher
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.resume import locked_by_leader, reopened_run, resumed_training
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import RunFolder

if TYPE_CHECKING:
    from lockgrad_cli.job.ranks.member import Member

Opener = Callable[[Observer, Team], Record]
"""Makes or reopens a run, on every rank. It is pickled to get there."""


def starts_own_ranks(config: JobConfig, team: Team) -> bool:
    """Whether the job needs ranks that no launcher has started. Refuses one that cannot have them."""
    devices = config.parallel.devices
    if team.size == devices:
        return False
    if team.size > 1:
        advice = f'start {devices}, or add --set "parallel={{strategy: data, devices: {team.size}}}"'
        if config.parallel.strategy != "none":
            advice = f"start {devices}, or add --set parallel.devices={team.size}"
        raise config.error("parallel.devices", f"is {devices}, and {team.size} ranks were started; {advice}")
    local_launcher()
    return True


def checked_new_run(config: JobConfig, out: Path | None) -> Opener:
    training = Training(config, load_data(config))
    check_for_this_machine(training)
    check_initial_weights(training.model, config)
    return partial(_new_run, config, out)


def checked_resumed_run(folder: RunFolder, overrides: Sequence[str]) -> Opener:
    check_for_this_machine(resumed_training(folder, overrides))
    return partial(_resumed_run, folder.path, overrides)


def check_for_this_machine(training: Training) -> None:
    """Refuse a job that cannot be split as it asks, or whose ranks together would not fit here."""
    config, parallel = training.config, training.config.parallel
    require_runnable(config)
    if parallel.strategy == "auto" and not (parallel.hardware.memory_gb or gpu_memory(config, ALONE)):
        # As the ranks will plan it, once they know that they all share this machine.
        hardware = replace(parallel.hardware, memory_gb=memory_share(parallel.devices) / 1e9)
        training = Training(replace(config, parallel=replace(parallel, hardware=hardware)), training.dataset)
    training.check(parallel.devices)


class RunOnRanks:
    def __init__(self, count: int, observer: Observer, interrupt: Interrupt) -> None:
        self._count, self._observer, self._interrupt = count, observer, interrupt
        self.folder: RunFolder | None = None
        """The run's, once the ranks have opened it."""

    def train(self, opener: Opener) -> None:
        """Returns and raises as `Loop.run` does. No rank is left then, and the summary says how it ended."""
        from lockgrad_cli.job.ranks.local import LocalRanks  # A run on one device does not wait for it.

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


def _new_run(config: JobConfig, out: Path | None, observer: Observer, team: Team) -> Record:
    return new_run(config, load_data(config), out, observer, team)


def _resumed_run(path: Path, overrides: Sequence[str], observer: Observer, team: Team) -> Record:
    return reopened_run(locked_by_leader(path, team), overrides, observer, team=team)


def _open(member: "Member", opener: Opener) -> Path:
    member.held = record = opener(member.observer, member.team)
    return record.folder.path


def _train(member: "Member") -> None:
    record: Record = member.held
    with record.folder:
        Loop(record, member.observer, member.interrupt).run()

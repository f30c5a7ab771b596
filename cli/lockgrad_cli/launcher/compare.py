"""Where a comparison's sides run: in this process, or on ranks that it starts and keeps for the next case."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from lockgrad_cli.compare.sides import LocalSide, Side, Snapshot
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.process_group import launched_tasks
from lockgrad_cli.errors import InputError
from lockgrad_cli.launcher.run import check_for_this_machine
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Chunk, Observer
from lockgrad_cli.train.run import load_data
from lockgrad_cli.train.trainer import Trainer

if TYPE_CHECKING:
    from lockgrad_cli.launcher.local import LocalRanks
    from lockgrad_cli.launcher.worker import Worker


class SideLauncher:
    """For a `with` block, at whose end no rank is left."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._ranks: dict[tuple[int, int], LocalRanks] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def open(self, number: int, config: JobConfig, dataset: Dataset, *, exposed: bool) -> Side:
        """The side with this number, at its job's start. It takes the place of the last with that number."""
        devices = config.parallel.devices
        if devices == 1:
            return LocalSide(Trainer(config, dataset), exposed=exposed)
        if launched_tasks() > 1:
            raise InputError("`trainer compare` starts its own ranks; run it without mpiexec or srun")
        check_for_this_machine(Trainer(config, dataset))
        if (number, devices) not in self._ranks:
            from lockgrad_cli.launcher.local import LocalRanks

            self._ranks[number, devices] = self._stack.enter_context(
                LocalRanks(devices, Observer(), Interrupt())
            )
        return _SideOnRanks(self._ranks[number, devices], config, exposed)


class _SideOnRanks(Side):
    """Every rank holds a `LocalSide`, and they answer each call together."""

    def __init__(self, ranks: "LocalRanks", config: JobConfig, exposed: bool) -> None:
        self._ranks = ranks
        ranks.call(_open, config, exposed)

    def snapshot(self) -> Snapshot:
        snapshot: Snapshot = self._ranks.call(_on_side, LocalSide.snapshot)
        return snapshot

    def load(self, snapshot: Snapshot) -> None:
        self._ranks.call(_on_side, LocalSide.load, snapshot)

    def advance(self, count: int) -> Chunk:
        chunk: Chunk = self._ranks.call(_on_side, LocalSide.advance, count)
        return chunk


def _open(worker: "Worker", config: JobConfig, exposed: bool) -> None:
    worker.held = None  # The last case's memory is free before this one's is taken.
    worker.held = LocalSide(Trainer(config, load_data(config), worker.group), exposed=exposed)


def _on_side(worker: "Worker", method: Callable[..., Any], *arguments: object) -> Any:
    return method(worker.held, *arguments)

"""Where a comparison's sides run: in this process, or on ranks that it starts and keeps for the next case."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from lockgrad_cli.compare.comparison import OpenSide
from lockgrad_cli.compare.sides import LocalSide, Side, Snapshot
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.process_group import launched_tasks
from lockgrad_cli.errors import InputError
from lockgrad_cli.launcher.local import LocalRanks, Value
from lockgrad_cli.launcher.run import check_for_this_machine
from lockgrad_cli.launcher.worker import Worker
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Chunk, Observer
from lockgrad_cli.train.trainer import Trainer


@contextlib.contextmanager
def side_launcher() -> Iterator[OpenSide]:
    """Gives the function with which `compare` opens its sides. No rank is left at the block's end."""
    started: dict[tuple[int, int], LocalRanks] = {}

    def open_side(number: int, config: JobConfig, dataset: Dataset, instrumented: bool) -> Side:
        devices = config.parallel.devices
        if devices == 1:
            return LocalSide(Trainer(config, dataset), instrumented=instrumented)
        if launched_tasks() > 1:
            raise InputError("`trainer compare` starts its own ranks; run it without mpiexec or srun")
        check_for_this_machine(config, dataset)
        if (number, devices) not in started:
            started[number, devices] = stack.enter_context(LocalRanks(devices, Observer(), Interrupt()))
        return _SideOnRanks(started[number, devices], config, instrumented)

    with contextlib.ExitStack() as stack:
        yield open_side


class _SideOnRanks(Side):
    """Every rank holds a `LocalSide`, and they answer each call together."""

    def __init__(self, ranks: LocalRanks, config: JobConfig, instrumented: bool) -> None:
        self._ranks = ranks
        ranks.call(_open, config, instrumented)

    def snapshot(self) -> Snapshot:
        return self._ranks.call(_on_side, LocalSide.snapshot)

    def load(self, snapshot: Snapshot) -> None:
        self._ranks.call(_on_side, partial(LocalSide.load, snapshot=snapshot))

    def advance(self, count: int) -> Chunk:
        return self._ranks.call(_on_side, partial(LocalSide.advance, count=count))


def _open(worker: Worker, config: JobConfig, instrumented: bool) -> None:
    worker.held = None  # The last case's memory is free before this one's is taken.
    worker.held = LocalSide(Trainer(config, load_data(config), worker.group), instrumented=instrumented)


def _on_side(worker: Worker, method: Callable[[LocalSide], Value]) -> Value:
    return method(worker.held)

"""One run of a sweep, in a forked process, which inherits the loaded data and the compiled step."""

import contextlib
import dataclasses
import os
import signal
import time
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from lockgrad.core.errors import LockgradError
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.job.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.job.launch import config_text, load_data, new_run
from lockgrad_cli.job.loop import Loop
from lockgrad_cli.job.observer import Chunk, Observer
from lockgrad_cli.job.ranks.running import RunOnRanks, check_for_this_machine, starts_own_ranks
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.resume import locked_by_leader, reopened_run
from lockgrad_cli.job.sweep.metric import TRAINING_PREFIX, measure_on_training_rows
from lockgrad_cli.job.sweep.plan import Trial
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import RunFolder
from lockgrad_cli.runs.lock import is_locked

REPORT_SECONDS = 0.1


@dataclass(frozen=True)
class Message:
    """From a run to its supervisor."""

    step: int | None = None
    warning: str | None = None
    failure: str | None = None


class Worker(Observer):
    def __init__(
        self, trial: Trial, path: Path, threads: int, interrupt: Interrupt, pipe: Connection
    ) -> None:
        self._trial, self._path, self._threads = trial, path, threads
        self._interrupt, self._pipe = interrupt, pipe
        self._supervisor = os.getpid()
        self._reported = 0.0

    def run(self, dataset: Dataset, metric: str) -> None:
        try:
            # The runs of a sweep that was killed take a moment to save their checkpoints.
            while is_locked(self._path):
                if self._interrupt.signal_number or self._is_orphan():
                    return
                time.sleep(REPORT_SECONDS)
            self._train(dataset)
            if metric.startswith(TRAINING_PREFIX):
                measure_on_training_rows(self._path, dataset)
        except (InterruptedRunError, KeyboardInterrupt):
            return
        except (TrainerError, LockgradError, OSError, MemoryError) as error:
            self._send(Message(failure=str(error) or type(error).__name__))

    def warning(self, text: str) -> None:
        self._send(Message(warning=text))

    def stepped(self, chunk: Chunk) -> None:
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            self._send(Message(step=int(chunk.steps[-1])))
            if self._is_orphan():
                self._interrupt.signal_number = signal.SIGHUP

    def _train(self, dataset: Dataset) -> None:
        config = self._trial.config
        opener = partial(_record, config, self._path, self._threads)
        if starts_own_ranks(config, ALONE):
            check_for_this_machine(Training(config, dataset))
            RunOnRanks(config.parallel.devices, self, self._interrupt).train(opener)
            return
        record = opener(self, ALONE, dataset)
        with record.folder:
            Loop(record, self, self._interrupt).run()

    def _is_orphan(self) -> bool:
        return os.getppid() != self._supervisor

    def _send(self, message: Message) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._pipe.send(message)


def _record(
    config: JobConfig,
    path: Path,
    threads: int,
    observer: Observer,
    team: Team,
    dataset: Dataset | None = None,
) -> Record:
    dataset = dataset or load_data(config)
    if team.ask_leader(RunFolder(path).summary_path.exists):
        record = reopened_run(locked_by_leader(path, team), [f"threads={threads}"], observer, dataset, team)
    else:
        record = new_run(dataclasses.replace(config, threads=threads), dataset, path, observer, team)
    # The config that a user takes from the best run should not keep to that run's share of the cores.
    if team.leads:
        saved = dataclasses.replace(record.training.config, threads=config.threads)
        record.replace_config(config_text(saved))
    return record

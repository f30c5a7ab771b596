"""Runs a sweep's trials side by side. Each has a process, so that not even a crash stops the others."""

import contextlib
import dataclasses
import os
import signal
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from lockgrad.errors import LockgradError
from lockgrad.resources import available_threads
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.launcher.child import Child, forks, ready
from lockgrad_cli.launcher.run import (
    RunOnRanks,
    check_for_this_machine,
    preflight_new_run,
    starts_own_ranks,
    try_device,
)
from lockgrad_cli.memory import PROCESS_BYTES, memory_limit
from lockgrad_cli.runs.files import FileInUseError
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.lock import is_locked
from lockgrad_cli.sweep.results import Ranking, SweepFolder, TrialResult, result_of
from lockgrad_cli.sweep.search import MOST_JOBS, Pruner, Search
from lockgrad_cli.sweep.trials import TRAINING_PREFIX, Sweep, Trial, measure_on_training_rows
from lockgrad_cli.system import MOST_CHILDREN
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.train.observer import Chunk, Observer
from lockgrad_cli.train.run import Run, lock_on_leader, new_run, resume_run
from lockgrad_cli.train.trainer import Trainer

REPORT_SECONDS = 0.1


class TrialMessage(NamedTuple):
    """What a trial's process tells the supervisor."""

    step: int | None = None
    warning: str | None = None
    failure: str | None = None


class TrialRunner(Observer):
    """Runs one trial in a `Child`. A forked one inherits the loaded data and the compiled step."""

    def __init__(self, trial: Trial, path: Path, threads: int, pruner: Pruner | None) -> None:
        self._trial, self._path, self._threads, self._pruner = trial, path, threads, pruner
        self._supervisor = os.getpid()
        self._reported = 0.0

    def run(self, dataset: Dataset | None, metric: str, pipe: Connection, interrupt: Interrupt) -> None:
        self._pipe, self._interrupt = pipe, interrupt
        try:
            # The runs of a sweep that was killed take a moment to save their checkpoints.
            while is_locked(self._path):
                if self._interrupt.signal_number or self._is_orphan():
                    return
                time.sleep(REPORT_SECONDS)
            with interrupt.at_once():
                dataset = dataset or load_data(self._trial.config)
            self._train(dataset)
            if metric.startswith(TRAINING_PREFIX):
                measure_on_training_rows(self._path, dataset)
        except (InterruptedRunError, KeyboardInterrupt):
            return
        except (TrainerError, LockgradError, OSError, MemoryError) as error:
            self._send(TrialMessage(failure=str(error) or type(error).__name__))

    def warning(self, text: str) -> None:
        self._send(TrialMessage(warning=text))

    def stepped(self, chunk: Chunk) -> None:
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            self._send(TrialMessage(step=int(chunk.steps[-1])))
            if self._is_orphan():
                self._interrupt.signal_number = signal.SIGTERM

    def _train(self, dataset: Dataset) -> None:
        config = self._trial.config
        opener = partial(_open_run, config, self._path, self._threads, self._pruner)
        if starts_own_ranks(config, SINGLE_PROCESS):
            check_for_this_machine(config, dataset)
            RunOnRanks(config.parallel.devices, self, self._interrupt).train(opener)
            return
        run = opener(self, SINGLE_PROCESS, dataset)
        with run.folder:
            run.train(self, self._interrupt)

    def _is_orphan(self) -> bool:
        """A spawned child learns this from its pipe, which a forked one's siblings would hold open."""
        return forks() and os.getppid() != self._supervisor

    def _send(self, message: TrialMessage) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(message)


def _open_run(
    config: JobConfig,
    path: Path,
    threads: int,
    pruner: Pruner | None,
    observer: Observer,
    group: ProcessGroup,
    dataset: Dataset | None = None,
) -> Run:
    dataset = dataset or load_data(config)
    if group.run_on_leader(RunFolder(path).summary_path.exists):
        folder = lock_on_leader(path, group)
        run = resume_run(folder, [f"threads={threads}"], observer, group, try_device, dataset)
    else:
        shared = dataclasses.replace(config, threads=threads)
        run = new_run(shared, dataset, path, observer, group, preflight_new_run)
    run.trainer.pruner = pruner
    # The config that a user takes from the best run should not keep to that run's share of the cores.
    if group.is_leader:
        run.replace_config(dataclasses.replace(run.trainer.config, threads=config.threads))
    return run


class SweepObserver:
    """Follows a sweep. This one shows nothing."""

    def started(self, sweep: Sweep, total: int, left: int, jobs: int) -> None:
        """Of `total` runs, `left` are about to run, `jobs` at a time. The others were done before."""

    def stepped(self, trial: Trial, step: int) -> None:
        """A trial has reached `step`: 0 when it starts."""

    def warning(self, text: str) -> None:
        """Something went wrong that a run could recover from."""

    def ended(self, result: TrialResult) -> None:
        """A trial's process is over."""

    def stopped(self) -> None:
        """No more will run."""


def run_trials(
    sweep: Sweep,
    search: Search | None,
    folder: SweepFolder,
    jobs: int | None,
    observer: SweepObserver,
    interrupt: Interrupt,
) -> Ranking:
    """Run every trial that is neither done nor pruned, `jobs` at a time, and rank them all."""
    supervisor = _Supervisor(sweep, search, folder, observer, interrupt)
    try:
        supervisor.run(jobs)
    finally:
        supervisor.kill_all()
        observer.stopped()
    return supervisor.save_ranking()


class _Supervisor:
    def __init__(
        self,
        sweep: Sweep,
        search: Search | None,
        folder: SweepFolder,
        observer: SweepObserver,
        interrupt: Interrupt,
    ) -> None:
        self._sweep, self._search, self._folder = sweep, search, folder
        self._observer, self._interrupt = observer, interrupt
        self._children: dict[Connection, tuple[Trial, Child]] = {}
        self._results_in_use = False
        self._failures: dict[str, str] = {}
        self._results: dict[str, TrialResult] = {}
        for trial in folder.trials:
            self._read_result(trial)

    def save_ranking(self) -> Ranking:
        """Rank the runs as they stand, and write that down: a killed sweep still has its best run."""
        ranking = Ranking(self._sweep, self._results.values())
        self._folder.write_record(ranking)
        self._folder.write_results(ranking.rows())
        return ranking

    def _save_progress(self) -> None:
        """To look at results.csv in a spreadsheet must not stop the runs."""
        if self._results_in_use:
            self._folder.write_record(Ranking(self._sweep, self._results.values()))
            return
        try:
            self.save_ranking()
        except FileInUseError:
            self._results_in_use = True
            self._observer.warning(f"{self._folder.results_path} is in use; close it before the sweep ends.")

    def run(self, jobs: int | None) -> None:
        self._save_progress()
        waiting = deque(
            result.trial
            for result in self._results.values()
            if result.state not in ("done", "pruned") or result.score is None
        )
        left, examples = len(waiting) + self._undrawn, self._sweep.trials if self._search else list(waiting)
        jobs = min(jobs or self._room_for(examples), left, MOST_JOBS if self._search else MOST_CHILDREN)
        self._observer.started(self._sweep, self._folder.run_count, left, jobs)
        if not left:
            return
        if examples[0].config.device == "cpu":  # A GPU that was opened before a fork is unusable after it.
            self._compile_ahead(examples[0], jobs)
        while (waiting or self._undrawn or self._children) and not self._interrupt.signal_number:
            if len(self._children) < jobs and (trial := self._next(waiting)):
                self._start(trial, jobs)
            else:
                self._listen()
        for _, child in self._children.values():
            child.ask_to_stop()  # Its run saves a checkpoint first.
        while self._children:
            self._listen()

    def kill_all(self) -> None:
        for _, child in self._children.values():
            child.kill()

    @property
    def _undrawn(self) -> int:
        return self._folder.run_count - len(self._folder.trials)

    def _read_result(self, trial: Trial) -> TrialResult:
        failure = self._failures.get(trial.name)
        self._results[trial.name] = result_of(trial, self._sweep.metric, self._folder.path, failure)
        return self._results[trial.name]

    def _next(self, waiting: deque[Trial]) -> Trial | None:
        """The trial to start now. In a search there is none until those that it learns from have ended."""
        search = self._search
        if search is None or not (waiting or self._undrawn):
            return waiting.popleft() if waiting else None
        earlier = search.to_learn(waiting[0] if waiting else None)
        if any(trial in earlier for trial, _ in self._children.values()):
            return None
        for trial in earlier:
            result = self._results[trial.name]
            search.learn(None if result.state == "failed" else result.outcome)
        if not waiting:
            waiting.append(self._read_result(search.draw()).trial)
            self._save_progress()
        return waiting.popleft()

    def _room_for(self, trials: Sequence[Trial]) -> int:
        """How many runs the cores and the memory hold, judged by the first and by the last."""
        needs, own_process = [1], 0 if forks() else PROCESS_BYTES
        for trial in [*trials[-1:], *trials[:1]]:
            with contextlib.suppress(InputError, LockgradError):  # The run itself will report it.
                trainer = Trainer(trial.config, self._sweep.datasets.of(trial.config))
                needs.append((trainer.memory() + own_process) * trial.config.parallel.devices)
        threads = max((trial.config.threads for trial in trials if trial.config.threads != "auto"), default=1)
        devices = max((trial.config.parallel.devices for trial in trials), default=1)
        return max(1, min(available_threads() // max(threads, devices), memory_limit().each // max(needs)))

    def _compile_ahead(self, trial: Trial, jobs: int) -> None:
        """Compile first: every trial that the code fits then inherits it, or finds it in the cache."""
        if trial.config.parallel.devices > 1:  # Ranks are new processes, which inherit nothing.
            return
        config = dataclasses.replace(trial.config, threads=_threads(trial, jobs))
        with contextlib.suppress(InputError, LockgradError, InterruptedRunError), self._interrupt.at_once():
            trainer = Trainer(config, self._sweep.datasets.of(config))
            trainer.check()
            trainer.prepare()

    def _start(self, trial: Trial, jobs: int) -> None:
        self._observer.stepped(trial, 0)
        if trial.refusal:
            self._observer.ended(self._results[trial.name])
            return
        dataset = self._sweep.datasets.of(trial.config) if forks() else None
        pruner = self._search.pruner() if self._search else None
        runner = TrialRunner(trial, self._folder.path / trial.name, _threads(trial, jobs), pruner)
        child = Child(partial(runner.run, dataset, self._sweep.metric), self._interrupt)
        self._children[child.pipe] = trial, child

    def _listen(self) -> None:
        for pipe in ready(self._children, REPORT_SECONDS):
            try:
                message: TrialMessage = pipe.recv()
            except (EOFError, OSError):
                self._finish(*self._children.pop(pipe))
            else:
                self._take(self._children[pipe][0], message)

    def _take(self, trial: Trial, message: TrialMessage) -> None:
        if message.step is not None:
            self._observer.stepped(trial, message.step)
        if message.warning is not None and message.warning not in self._sweep.warnings:
            self._observer.warning(f"{trial.label}: {message.warning}")
        if message.failure is not None:
            self._failures[trial.name] = message.failure

    def _finish(self, trial: Trial, child: Child) -> None:
        # The key that stops a sweep may also end a process that has yet to set its handlers.
        if (code := child.join()) and not self._interrupt.signal_number:
            how = f"was ended by a signal: {signal.strsignal(-code)}" if code < 0 else "crashed"
            self._failures[trial.name] = f"its process {how}"
            RunFolder(self._folder.path / trial.name).mark_ended("failed", self._failures[trial.name])
        self._observer.ended(self._read_result(trial))
        self._save_progress()


def _threads(trial: Trial, jobs: int) -> int:
    return max(1, available_threads() // jobs) if trial.config.threads == "auto" else trial.config.threads

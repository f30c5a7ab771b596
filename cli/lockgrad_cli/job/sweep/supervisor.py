"""Runs a sweep's trials side by side. Each has a process, so that not even a crash stops the others."""

import contextlib
import dataclasses
import multiprocessing
import signal
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from lockgrad.backends.cpu.threads import available_threads
from lockgrad.core.errors import LockgradError
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.job.sweep.plan import Plan, Trial
from lockgrad_cli.job.sweep.results import Result, result_of
from lockgrad_cli.job.sweep.worker import REPORT_SECONDS, Message, Worker
from lockgrad_cli.job.training import Training
from lockgrad_cli.memory import memory_limit
from lockgrad_cli.runs import RunFolder


class SweepObserver:
    """Follows a sweep. This one shows nothing."""

    def started(self, plan: Plan, left: Sequence[Trial], jobs: int) -> None:
        """The trials in `left` are about to run, `jobs` at a time. The others were done before."""

    def stepped(self, trial: Trial, step: int) -> None:
        """A trial has reached `step`: 0 when it starts."""

    def warning(self, text: str) -> None:
        """Something went wrong that a run could recover from."""

    def ended(self, result: Result) -> None:
        """A trial's process is over."""

    def stopped(self) -> None:
        """No more will run."""


def run_trials(
    plan: Plan, folder: Path, jobs: int | None, observer: SweepObserver, interrupt: Interrupt
) -> dict[str, str]:
    """Runs every trial that is not done. Returns the reasons of those that failed, by name."""
    results = [result_of(trial, plan.metric, folder) for trial in plan.trials]
    left = [result.trial for result in results if result.state != "done" or result.score is None]
    supervisor = _Supervisor(plan, folder, observer, interrupt)
    try:
        supervisor.run(left, jobs)
    finally:
        supervisor.kill_all()
        observer.stopped()
    return supervisor.failures


@dataclass
class _Child:
    trial: Trial
    process: BaseProcess


class _Supervisor:
    def __init__(self, plan: Plan, folder: Path, observer: SweepObserver, interrupt: Interrupt) -> None:
        self._plan, self._folder, self._observer, self._interrupt = plan, folder, observer, interrupt
        self._children: dict[Connection, _Child] = {}
        self.failures: dict[str, str] = {}

    def run(self, trials: Sequence[Trial], jobs: int | None) -> None:
        jobs = min(jobs or self._room_for(trials), len(trials))
        self._observer.started(self._plan, trials, jobs)
        if not trials:
            return
        if trials[0].config.device == "cpu":  # A GPU that was opened before a fork is unusable after it.
            self._compile_ahead(trials[0], jobs)
        waiting = deque(trials)
        while (waiting or self._children) and not self._interrupt.signal_number:
            if waiting and len(self._children) < jobs:
                self._start(waiting.popleft(), jobs)
            else:
                self._listen()
        for child in self._children.values():
            child.process.terminate()  # A run takes SIGTERM as a request to save a checkpoint.
        while self._children:
            self._listen()

    def kill_all(self) -> None:
        for pipe, child in self._children.items():
            child.process.kill()
            child.process.join()
            pipe.close()

    def _room_for(self, trials: Sequence[Trial]) -> int:
        """How many runs the cores and the memory hold, judged by the first and by the last."""
        needs = [1]
        for trial in [*trials[-1:], *trials[:1]]:
            with contextlib.suppress(InputError, LockgradError):  # The run itself will report it.
                training = Training(trial.config, self._plan.datasets.of(trial.config))
                needs.append(training.memory() * trial.config.parallel.devices)
        threads = max((trial.config.threads for trial in trials if trial.config.threads != "auto"), default=1)
        devices = max((trial.config.parallel.devices for trial in trials), default=1)
        return max(1, min(available_threads() // max(threads, devices), memory_limit().each // max(needs)))

    def _compile_ahead(self, trial: Trial, jobs: int) -> None:
        """Every run then inherits the loaded compiler, and the code too unless its graph is another."""
        if trial.config.parallel.devices > 1:  # Ranks are new processes, which inherit nothing.
            return
        config = dataclasses.replace(trial.config, threads=_threads(trial, jobs))
        with contextlib.suppress(InputError, LockgradError, InterruptedRunError), self._interrupt.at_once():
            training = Training(config, self._plan.datasets.of(config))
            training.check()
            training.prepare()

    def _start(self, trial: Trial, jobs: int) -> None:
        dataset = self._plan.datasets.of(trial.config)
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        worker = Worker(trial, self._folder / trial.name, _threads(trial, jobs), self._interrupt, sender)
        process = context.Process(target=worker.run, args=[dataset, self._plan.metric])
        process.start()
        sender.close()
        self._children[receiver] = _Child(trial, process)
        self._observer.stepped(trial, 0)

    def _listen(self) -> None:
        for pipe in wait(list(self._children), timeout=REPORT_SECONDS):
            assert isinstance(pipe, Connection)
            try:
                message: Message = pipe.recv()
            except EOFError:
                pipe.close()
                self._finish(self._children.pop(pipe))
            else:
                self._take(self._children[pipe].trial, message)

    def _take(self, trial: Trial, message: Message) -> None:
        if message.step is not None:
            self._observer.stepped(trial, message.step)
        if message.warning is not None and message.warning not in self._plan.warnings:
            self._observer.warning(f"{trial.label}: {message.warning}")
        if message.failure is not None:
            self.failures[trial.name] = message.failure

    def _finish(self, child: _Child) -> None:
        trial = child.trial
        child.process.join()
        if code := child.process.exitcode:
            how = f"was ended by a signal: {signal.strsignal(-code)}" if code < 0 else "crashed"
            self.failures[trial.name] = f"its process {how}"
            RunFolder(self._folder / trial.name).mark_failed(self.failures[trial.name])
        child.process.close()
        self._observer.ended(result_of(trial, self._plan.metric, self._folder, self.failures.get(trial.name)))


def _threads(trial: Trial, jobs: int) -> int:
    return max(1, available_threads() // jobs) if trial.config.threads == "auto" else trial.config.threads

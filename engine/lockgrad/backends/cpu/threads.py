"""The worker threads that all programs in a process share, and whether a short step gains from them."""

import atexit
import os
import threading

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.native import runtime_function
from lockgrad.core.storage import allocate
from lockgrad.ir.dtypes import INT64, Array, Spec

MOST_THREADS = 256

_TRIAL_TOGETHER, _TRIAL_ALONE = 0.002, 0.0005  # seconds; the workers must first wake
_SHORTEST_STAY, _LONGEST_STAY = 0.002, 0.25
_STAY_GROWTH = 4
_CLEAR_GAIN = 0.98


class ThreadTuner:
    """Runs a short step on all threads or on one, whichever is faster, and tries the other now and then.

    Which is faster depends on how far apart the cores are, and on what else runs on them. Both can change
    from one second to the next. A single delay, such as the workers' start, can mislead a trial, so a new
    choice is tried again soon, and less often each time that it wins. No result depends on the answer.
    """

    def __init__(self, guessed_step_seconds: float) -> None:
        self.together = True
        self._step_seconds = dict.fromkeys((True, False), guessed_step_seconds)
        """The latest time of a step, by `together`."""
        self._in_trial = False
        self._period = self._stay = _SHORTEST_STAY
        self._steps, self._seconds = 0, 0.0

    def steps_until_review(self) -> int:
        return max(int((self._period - self._seconds) / self._step_seconds[self.together]), 0) + 1

    def record(self, steps: int, seconds: float) -> None:
        self._steps += steps
        self._seconds += seconds
        latest = self._step_seconds[self.together] = max(self._seconds / self._steps, 1e-9)
        if self._seconds < self._period:
            return
        if not self._in_trial:
            self.together = not self.together
            self._period = _TRIAL_TOGETHER if self.together else _TRIAL_ALONE
        elif latest <= _CLEAR_GAIN * self._step_seconds[not self.together]:
            self._period = self._stay = _SHORTEST_STAY
        else:
            self.together = not self.together
            self._period = self._stay = min(_STAY_GROWTH * self._stay, _LONGEST_STAY)
        self._in_trial = not self._in_trial
        self._steps, self._seconds = 0, 0.0


class _Pool:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """Start with no workers, as a forked process must: it has none of its parent's threads."""
        spec = Spec((MOST_THREADS, table.MAILBOX_LENGTH), INT64)
        self._mailboxes = allocate(spec, alignment=8 * table.MAILBOX_LENGTH)
        self._mailboxes.fill(0)
        self._address: int = self._mailboxes.ctypes.data
        self._workers: list[tuple[threading.Thread, threading.Event]] = []
        self._in_use = threading.Lock()
        self._stopping = False

    def run(self, phases: int, bases: Array, threads: int) -> None:
        """Run a step for each row of `bases`."""
        arguments = (phases, bases.ctypes.data, bases.shape[1], len(bases))
        run_steps = runtime_function("run_steps", len(arguments) + 1)
        if threads == 1:
            run_steps(*arguments, 0)
            return
        with self._in_use:
            awake: Array = self._mailboxes[1:threads, table.MAIL_AWAKE]
            try:
                awake.fill(1)
                self._wake(threads - 1)
                run_steps(*arguments, self._address)
            finally:
                awake.fill(0)

    def stop(self) -> None:
        """End the workers, which must have left native code before the interpreter unloads it."""
        self._stopping = True
        self._wake(len(self._workers))
        for thread, _ in self._workers:
            thread.join()

    def _wake(self, count: int) -> None:
        while len(self._workers) < count:
            alarm = threading.Event()
            mailbox = self._mailboxes[len(self._workers) + 1].ctypes.data
            thread = threading.Thread(target=self._work, args=(mailbox, alarm), name="lockgrad", daemon=True)
            thread.start()
            self._workers.append((thread, alarm))
        for _, alarm in self._workers[:count]:
            alarm.set()

    def _work(self, mailbox: int, alarm: threading.Event) -> None:
        while not self._stopping and alarm.wait() and not self._stopping:
            alarm.clear()
            runtime_function("serve", 1)(mailbox)


pool = _Pool()
atexit.register(pool.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.restart)

"""The standing worker threads, which all programs in a process share."""

import atexit
import os
import threading

from lockgrad.backends.cpu import table
from lockgrad.backends.cpu.native import runtime_function
from lockgrad.core.dtypes import INT64, Array, Spec
from lockgrad.core.storage import allocate

MOST_THREADS = 256


class _Pool:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """A forked process has none of its parent's threads."""
        self._mailboxes = allocate(
            Spec((MOST_THREADS, table.MAILBOX_LENGTH), INT64), 8 * table.MAILBOX_LENGTH
        )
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
        """The workers must have left native code before the interpreter unloads it."""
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

"""A process that does one piece of work, reports through a pipe, and stops when its parent asks or ends.

This module imports little, so that a spawned process has its signal handlers before it loads the work.
"""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Callable, Collection
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from lockgrad_cli import system
from lockgrad_cli.train.interrupts import Interrupt, catching_interrupts

Work = Callable[[Connection, Interrupt], None]


def forks() -> bool:
    """Whether a child inherits what this process has loaded. If not, its work is pickled."""
    return system.START_METHOD == "fork"


class Child:
    def __init__(self, work: Work, interrupt: Interrupt) -> None:
        """Starts `work(pipe, interrupt)`. What it sends arrives at `self.pipe`, which closes at its end."""
        context: Any = multiprocessing.get_context(system.START_METHOD)
        near, far = context.Pipe()
        self.pipe: Connection = near
        # A forked process has this one's signal handlers, which write to its copy of `interrupt`.
        target, arguments = (work, [far, interrupt]) if forks() else (_receive_work, [far])
        self._process: BaseProcess = context.Process(target=target, args=arguments)
        with far, contextlib.nullcontext() if forks() else system.children_ignoring_ctrl_c():
            self._process.start()
        if not forks():
            self._send(work)

    def ask_to_stop(self) -> None:
        """The work finds SIGTERM in its `Interrupt`. On Windows, to send that signal would kill it."""
        if forks():
            self._process.terminate()
        else:
            self._send(None)

    def kill(self) -> None:
        self._process.kill()
        self.join()

    def join(self) -> int:
        """Waits for the end, and returns the exit code: minus the signal's number, if one ended it."""
        self._process.join()
        code = self._process.exitcode or 0
        self._process.close()
        self.pipe.close()
        return code

    def _send(self, message: Work | None) -> None:
        with contextlib.suppress(OSError):  # The process has ended, which the next read shows.
            self.pipe.send(message)


def ready(pipes: Collection[Connection], seconds: float) -> list[Connection]:
    """Waits up to so long for some of the children's pipes to hold a message, or to be closed."""
    try:
        found = wait(list(pipes), seconds)
    except InterruptedError:  # On Windows, Ctrl-C ends the wait even if its handler raises nothing.
        return []
    return [pipe for pipe in pipes if pipe in found]


def _receive_work(pipe: Connection) -> None:
    def stop_when_told() -> None:
        with contextlib.suppress(EOFError, OSError):  # The parent has ended.
            pipe.recv()
        signal.raise_signal(signal.SIGTERM)

    system.prepare_console()
    with catching_interrupts() as interrupt, contextlib.suppress(EOFError):
        work: Work | None = pipe.recv()
        if work:  # Ctrl-C may have cut the sending of it short.
            threading.Thread(target=stop_when_told, daemon=True).start()
            work(pipe, interrupt)

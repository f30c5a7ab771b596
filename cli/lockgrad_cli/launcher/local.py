"""Ranks that this process starts on its own machine, and that never outlive it.

Windows refuses them earlier, which the tests of `sys.platform` tell the type checker.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Self, TypeVar, TypeVarTuple

from lockgrad.resources import available_threads
from lockgrad_cli.distributed.process_group import (
    LAUNCHER_VARIABLES,
    SHARED_MEMORY_ONLY,
    local_launcher,
    unlink_shared_memory,
)
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.launcher.worker import ObserverEvent, RankTask, TaskResult, Worker, main
from lockgrad_cli.system import STOP_SIGNALS
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")

_PROGRAM = f"from {main.__module__} import main; main()"
_POLL_SECONDS = 0.05
_SET_CHILD_SUBREAPER = 36


class LocalRanks:
    """MPI ranks on this machine. They live for a `with` block, in which `call` runs functions on them.

    They are in a session of their own, so a terminal's signals reach only this process, which passes on
    what `interrupt` holds. Calls of rank 0's observer are repeated on `observer`.
    """

    def __init__(self, count: int, observer: Observer, interrupt: Interrupt) -> None:
        self._count, self._observer, self._interrupt = count, observer, interrupt
        self._ranks: dict[Connection, int] = {}
        self._process_ids: list[int] = []
        self._passed_on = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            receiver, rendezvous = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._launcher = self._launch(rendezvous)
            stack.callback(self._end)
            stack.enter_context(_suspended_together(self._launcher.pid))
            self._receive_ranks(receiver)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def call(self, function: Callable[[Worker, *Arguments], Value], *arguments: *Arguments) -> Value:
        """Run the function on every rank. Returns rank 0's result, or raises what any rank raised."""
        self._send(RankTask(function, arguments))
        results: dict[int, Value] = {}
        while len(results) < self._count:
            self._pass_on_interrupt()
            for link in wait(list(self._ranks), _POLL_SECONDS):
                assert isinstance(link, Connection)
                message = self._read(link)
                if isinstance(message, BaseException):
                    raise message
                if isinstance(message, ObserverEvent):
                    if message.method == "started":  # From now on there is progress to save first.
                        self._interrupt.raises = False
                    getattr(self._observer, message.method)(*message.arguments)
                else:
                    results[self._ranks[link]] = message.value
        return results[0]

    def _launch(self, rendezvous: socket.socket) -> subprocess.Popen[bytes]:
        if sys.platform == "win32":
            raise NotImplementedError
        launcher = local_launcher()
        with contextlib.ExitStack() as stack:
            inherited = [rendezvous.fileno(), os.dup(1), os.dup(2)]
            for copy in inherited[1:]:
                stack.callback(os.close, copy)
            # A batch system signals every process of a job. The launcher would answer by killing the
            # ranks before they have saved a checkpoint, so it inherits these signals blocked.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            # With -P, a user's file such as random.py in the current folder hides no module.
            program = [sys.executable, "-P", "-c", _PROGRAM, *map(str, inherited)]
            return subprocess.Popen(
                [launcher, "-n", str(self._count), *program],
                env=_environment(self._count),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=inherited,
                start_new_session=True,
            )

    def _receive_ranks(self, receiver: socket.socket) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        while len(self._ranks) < self._count:
            if wait([receiver], _POLL_SECONDS):
                greeting, (descriptor,), _, _ = socket.recv_fds(receiver, 64, 1)
                rank, process_id = map(int, greeting.split())
                self._ranks[Connection(descriptor)] = rank
                self._process_ids.append(process_id)
            elif self._launcher.poll() is not None:
                self._log.seek(0)
                said = self._log.read().decode(errors="replace").strip()
                raise TrainerError(f"the {self._count} ranks did not start: {said}")

    def _send(self, message: RankTask | int) -> None:
        for link in self._ranks:
            with contextlib.suppress(OSError):  # The rank has died, which the next read shows.
                link.send(message)

    def _read(self, link: Connection) -> ObserverEvent | TaskResult | BaseException:
        try:
            message: ObserverEvent | TaskResult | BaseException = link.recv()
        except (EOFError, OSError):
            causes = "it was killed, crashed or ran out of memory"
            raise TrainerError(f"rank {self._ranks[link]} of {self._count} died: {causes}") from None
        return message

    def _pass_on_interrupt(self) -> None:
        if self._interrupt.signal_number is not None and not self._passed_on:
            self._send(self._interrupt.signal_number)
            self._passed_on = True

    def _end(self) -> None:
        """The launcher would take seconds to end the ranks, so it is killed with them."""
        for process_id in self._process_ids:
            unlink_shared_memory(process_id)  # They may not have got far enough to do it themselves.
        _kill_group(self._launcher)
        for link in self._ranks:
            link.close()


def _environment(count: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not LAUNCHER_VARIABLES.fullmatch(name)}
    defaults = {"OMP_NUM_THREADS": str(max(1, available_threads() // count))}
    return defaults | inherited | SHARED_MEMORY_ONLY


def _kill_group(leader: subprocess.Popen[bytes]) -> None:
    """Kill the process group of the launcher and its ranks, and return once none of it is left."""
    if sys.platform == "win32":
        raise NotImplementedError
    # The ranks would otherwise pass to the system's first process, which in a container may reap none.
    _adopt_orphans(True)
    try:
        # Of a group that has ended, macOS says that it is forbidden.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-leader.pid, 0)
    finally:
        _adopt_orphans(False)


def _adopt_orphans(whether: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(whether), 0, 0, 0)


@contextlib.contextmanager
def _suspended_together(group: int) -> Iterator[None]:
    """Within the block, Ctrl-Z stops a process group with this process, and `fg` wakes it."""
    if sys.platform == "win32":
        raise NotImplementedError

    def suspend(number: int, frame: object) -> None:
        os.killpg(group, signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)
        os.killpg(group, signal.SIGCONT)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)

"""The program of each rank that `LocalRanks` starts, and the messages that pass between the two.

A rank receives a `RankTask`, or the number of a signal to act on. It sends `ObserverEvent`s and then a
`TaskResult`; or else an exception, after which the ranks are of no more use.
"""

import contextlib
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from lockgrad_cli.distributed.process_group import FailureChannel, ProcessGroup, init_process_group
from lockgrad_cli.system import STOP_SIGNALS
from lockgrad_cli.train.interrupts import Interrupt, catching_interrupts
from lockgrad_cli.train.observer import Observer


class RankTask(NamedTuple):
    """A request to every rank: run `function(worker, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class ObserverEvent(NamedTuple):
    """A call of rank 0's `Observer`, to be repeated on that of the process that started it."""

    method: str
    arguments: tuple[Any, ...]


class TaskResult(NamedTuple):
    """A rank's word that its task is over. Only rank 0 sends the function's value."""

    value: Any


@dataclass
class Worker:
    """One rank, as the tasks that run on it see it."""

    group: ProcessGroup
    observer: Observer
    """On rank 0 it reports to the process that started the ranks. On the others it shows nothing."""
    interrupt: Interrupt
    held: Any = None
    """Whatever one task leaves for the next."""


class _ForwardingObserver(Observer):
    def __init__(self, link: Connection) -> None:
        def sender(method: str) -> Any:
            return lambda *arguments: link.send(ObserverEvent(method, arguments))

        for method in vars(Observer):
            if not method.startswith("_"):
                setattr(self, method, sender(method))


def main() -> None:
    """A rank's entry point. Its arguments are the descriptors that `LocalRanks` passed down."""
    if sys.platform == "win32":
        raise NotImplementedError
    rendezvous, output, errors = map(int, sys.argv[1:])
    # What a model prints goes straight to the user. The launcher's own output is set aside.
    for given, standard in ((output, 1), (errors, 2)):
        os.dup(standard)  # The launcher takes a closed pipe for the end of the rank.
        os.dup2(given, standard)
    link = _connect(rendezvous)
    tasks: queue.SimpleQueue[RankTask] = queue.SimpleQueue()
    with catching_interrupts() as interrupt:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        threading.Thread(target=_listen, args=(link, tasks, interrupt), daemon=True).start()
        try:
            _serve(link, tasks, interrupt)
        except Exception as error:  # MPI would not start.
            link.send(error)
        threading.Event().wait()


def _connect(rendezvous: int) -> Connection:
    """A link that only this rank holds open, so that either end sees at once when the other has died."""
    if sys.platform == "win32":
        raise NotImplementedError
    near, far = socket.socketpair()
    with socket.socket(fileno=rendezvous) as parent, far:
        socket.send_fds(parent, [f"{os.environ['PMI_RANK']} {os.getpid()}".encode()], [far.fileno()])
    return Connection(near.detach())


def _listen(link: Connection, tasks: queue.SimpleQueue[RankTask], interrupt: Interrupt) -> None:
    """Receive until the link closes, then exit. The main thread cannot: it may be stuck in a collective."""
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                message: RankTask | int = link.recv()
                if isinstance(message, int):
                    interrupt.signal_number = message
                else:
                    tasks.put(message)
    finally:
        os._exit(1)


def _serve(link: Connection, tasks: queue.SimpleQueue[RankTask], interrupt: Interrupt) -> None:
    group = init_process_group()
    failures = FailureChannel(group)
    worker = Worker(group, _ForwardingObserver(link) if group.is_leader else Observer(), interrupt)
    try:
        while True:
            task = tasks.get()
            value = task.function(worker, *task.arguments)
            sys.stdout.flush()
            link.send(TaskResult(value if group.is_leader else None))
    except BaseException as error:
        report = failures.judge(error)
        if report.reports:
            link.send(report.error)

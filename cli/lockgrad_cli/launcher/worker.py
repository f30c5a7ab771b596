"""The program of each rank that `LocalRanks` starts, and the messages that pass between the two."""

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
from lockgrad_cli.train.interrupts import STOP_SIGNALS, Interrupt, catching_interrupts
from lockgrad_cli.train.observer import Observer


class Call(NamedTuple):
    """To every rank: run `function(member, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class StopRequest(NamedTuple):
    """To every rank: act as if this signal had come."""

    signal_number: int


class ObserverEvent(NamedTuple):
    """From rank 0: a call of its `Observer`."""

    method: str
    arguments: tuple[Any, ...]


class CallResult(NamedTuple):
    """From every rank: the call is over. Only rank 0 sends its value."""

    value: Any


class CallFailure(NamedTuple):
    """From one rank: the call has raised, and the ranks are of no more use."""

    error: BaseException


@dataclass
class Worker:
    """What a function that is called on the ranks has to work with."""

    group: ProcessGroup
    observer: Observer
    """Rank 0's leads to the observer of the process that started it. The others' lead nowhere."""
    interrupt: Interrupt
    held: Any = None
    """Whatever one call leaves for the next."""


class _Relay(Observer):
    def __init__(self, link: Connection) -> None:
        def sender(method: str) -> Any:
            return lambda *arguments: link.send(ObserverEvent(method, arguments))

        for method in vars(Observer):
            if not method.startswith("_"):
                setattr(self, method, sender(method))


def main() -> None:
    reception, output, errors = map(int, sys.argv[1:])
    # What a model prints goes straight to the user. The launcher's own output is set aside.
    for given, standard in ((output, 1), (errors, 2)):
        os.dup(standard)  # The launcher takes a closed pipe for the end of the rank.
        os.dup2(given, standard)
    link = _introduce(reception)
    calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
    with catching_interrupts() as interrupt:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        threading.Thread(target=_listen, args=(link, calls, interrupt), daemon=True).start()
        try:
            _serve(link, calls, interrupt)
        except Exception as error:  # MPI would not start.
            link.send(CallFailure(error))
        threading.Event().wait()


def _introduce(reception: int) -> Connection:
    """A link that only this rank holds open, so that either end sees at once when the other has died."""
    near, far = socket.socketpair()
    with socket.socket(fileno=reception) as door, far:
        socket.send_fds(door, [f"{os.environ['PMI_RANK']} {os.getpid()}".encode()], [far.fileno()])
    return Connection(near.detach())


def _listen(link: Connection, calls: "queue.SimpleQueue[Call]", interrupt: Interrupt) -> None:
    """It has a thread of its own, since the main one may be waiting in a collective for a dead rank."""
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                message: Call | StopRequest = link.recv()
                if isinstance(message, StopRequest):
                    interrupt.signal_number = message.signal_number
                else:
                    calls.put(message)
    finally:
        os._exit(1)


def _serve(link: Connection, calls: "queue.SimpleQueue[Call]", interrupt: Interrupt) -> None:
    group = init_process_group()
    failures = FailureChannel(group)
    worker = Worker(group, _Relay(link) if group.is_leader else Observer(), interrupt)
    try:
        while True:
            call = calls.get()
            value = call.function(worker, *call.arguments)
            sys.stdout.flush()
            link.send(CallResult(value if group.is_leader else None))
    except BaseException as error:
        verdict = failures.judge(error)
        if verdict.reports:
            link.send(CallFailure(verdict.error))

"""The program of a rank that `LocalRanks` started: it does what it is asked, until nobody is left to ask."""

import contextlib
import os
import queue
import signal
import socket
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from lockgrad_cli.job.interrupts import STOP_SIGNALS, Interrupt, catching_interrupts
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.failing import Failures
from lockgrad_cli.job.ranks.messages import Call, Event, Failure, Result, Stop
from lockgrad_cli.job.ranks.mpi import join
from lockgrad_cli.job.ranks.team import Team


@dataclass
class Member:
    """What a function that is called on the ranks has to work with."""

    team: Team
    observer: Observer
    """Rank 0's leads to the observer of the process that started it. The others' lead nowhere."""
    interrupt: Interrupt
    held: Any = None
    """Whatever one call leaves for the next."""


class _Relay(Observer):
    def __init__(self, link: Connection) -> None:
        def sender(method: str) -> Any:
            return lambda *arguments: link.send(Event(method, arguments))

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
            link.send(Failure(error))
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
                message: Call | Stop = link.recv()
                if isinstance(message, Stop):
                    interrupt.signal_number = message.signal_number
                else:
                    calls.put(message)
    finally:
        os._exit(1)


def _serve(link: Connection, calls: "queue.SimpleQueue[Call]", interrupt: Interrupt) -> None:
    team = join()
    failures = Failures(team)
    member = Member(team, _Relay(link) if team.leads else Observer(), interrupt)
    try:
        while True:
            call = calls.get()
            value = call.function(member, *call.arguments)
            sys.stdout.flush()
            link.send(Result(value if team.leads else None))
    except BaseException as error:
        verdict = failures.judge(error)
        if verdict.reports:
            link.send(Failure(verdict.error))

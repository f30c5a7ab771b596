"""The ranks of a job, as one of them sees the others."""

import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

Value = TypeVar("Value")


class Team:
    """Every rank runs the same code, and makes the same calls here in the same order.

    With no communicator the team is this process alone, which needs no MPI.
    """

    def __init__(self, communicator: "MPI.Intracomm | None" = None) -> None:
        self.communicator = communicator
        self.rank = 0 if communicator is None else communicator.rank
        self.size = 1 if communicator is None else communicator.size
        self.leads = self.rank == 0
        """Whether this is the rank that draws the progress and writes the run folder."""
        host, cores = socket.gethostname(), _cores()
        everyone = self.gathered((host, cores))
        nearby = [theirs for name, theirs in everyone if name == host]
        self.place = sum(name == host for name, _ in everyone[: self.rank])
        """Its number among the ranks on this machine."""
        self.neighbours = len(nearby)
        """How many ranks share this machine, this one included."""
        self.rivals = sum(1 for theirs in nearby if theirs & cores)
        """How many of them may run on its cores. A launcher may have given each its own."""

    def agreed(self, value: Value) -> Value:
        """Rank 0's value: for whatever a clock, a file or a processor's rounding might make differ."""
        return value if self.communicator is None else self.communicator.bcast(value)

    def gathered(self, value: Value) -> list[Value]:
        """Each rank's value, in the ranks' order."""
        return [value] if self.communicator is None else self.communicator.allgather(value)

    def ask_leader(self, question: Callable[[], Value]) -> Value:
        """What the function returns on rank 0, where alone it is called."""
        if self.communicator is None:
            return question()
        answer: Value = self.communicator.bcast(question() if self.leads else None)
        return answer


def _cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}


ALONE = Team()

"""An error on some or all of a job's ranks as one report, and an end to them all."""

import socket
import time
import traceback
from typing import NamedTuple

from lockgrad.core.errors import LockgradError
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.job.ranks.team import Team

PATIENCE_SECONDS = 2.0
"""How long a rank that has failed waits for the others to fail alike."""

_EXPECTED = (TrainerError, LockgradError, OSError, MemoryError, KeyboardInterrupt)


class Verdict(NamedTuple):
    error: BaseException
    """What to report. It can be pickled."""
    reports: bool
    """Whether this rank is the one to report it: the lowest of those that failed."""
    unanimous: bool
    """Whether every rank failed. If not, the others wait in a collective until they are killed."""


class Failures:
    """Made by every rank while all is well: it needs a channel that no half-finished collective is on."""

    def __init__(self, team: Team) -> None:
        assert team.communicator is not None
        self._channel = team.communicator.Dup()

    def judge(self, error: BaseException) -> Verdict:
        """Find out, without waiting on any rank for long, which others have failed too."""
        channel, deadline = self._channel, time.monotonic() + PATIENCE_SECONDS
        for higher in range(channel.rank + 1, channel.size):
            channel.Isend(b"", higher).Free()
        everyone = channel.Ibarrier()
        while not (unanimous := everyone.Test()) and time.monotonic() < deadline:
            time.sleep(0.002)
        if unanimous:
            for lower in range(channel.rank):
                channel.Recv(bytearray(), lower)
        reports = channel.rank == 0 or not (unanimous or channel.Iprobe())
        return Verdict(self._explained(error, name_rank=not unanimous), reports, unanimous)

    def abort(self, exit_code: int) -> None:
        self._channel.Abort(exit_code)

    def _explained(self, error: BaseException, name_rank: bool) -> BaseException:
        rank = f"rank {self._channel.rank} on {socket.gethostname()}"
        if not isinstance(error, _EXPECTED):
            return TrainerError(f"{rank} raised:\n{''.join(traceback.format_exception(error)).rstrip()}")
        if name_rank and self._channel.rank and isinstance(error, TrainerError):
            named = TrainerError(f"{rank}: {error}")
            named.exit_code = error.exit_code
            return named
        return error

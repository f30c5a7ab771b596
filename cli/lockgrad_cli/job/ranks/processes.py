"""Treating a launcher and its ranks, which form a process group, as one child of this process."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

_SET_CHILD_SUBREAPER = 36


def end_group(leader: "subprocess.Popen[bytes]") -> None:
    """Kill the leader's group, and return once none of it is left."""
    with _adopting_orphans():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-leader.pid, 0)


@contextlib.contextmanager
def suspended_together(group: int) -> Iterator[None]:
    """Ctrl-Z stops the group with this process, and `fg` wakes it."""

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


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    """The ranks would otherwise pass to the system's first process, which in a container may reap none."""

    def adopt(whether: bool) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(whether), 0, 0, 0)

    adopt(True)
    try:
        yield
    finally:
        adopt(False)

"""The ranks of a job: joining them through MPI, collectives on Python values, and failing together."""

import contextlib
import importlib.util
import os
import re
import shutil
import socket
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from lockgrad.errors import LockgradError
from lockgrad.messages import install_advice
from lockgrad_cli import system
from lockgrad_cli.errors import InputError, TrainerError

if TYPE_CHECKING:
    from mpi4py import MPI

Value = TypeVar("Value")

PATIENCE_SECONDS = 2.0
"""How long a rank that has failed waits for the others to fail alike."""

LAUNCHER_VARIABLES = re.compile(r"(PMI|PMIX|OMPI|HYDI|HYDRA|SLURM_STEP|MPI_LOCAL)[A-Z_]*")
"""The environment variables by which a launcher tells a process that it is a rank."""

SHARED_MEMORY_ONLY = (
    # MPICH's wheel for macOS has libfabric alone, whose sockets can only be kept to the loopback interface.
    {"FI_TCP_IFACE": "lo0", "FI_SOCKETS_IFACE": "lo0"}
    if sys.platform == "darwin"
    else {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
)
"""With this in the ranks' environment, none of them listens on the network."""

_INSTALL = install_advice("mpi")
_LAUNCH_ADVICE = "use the `mpiexec` beside `trainer`, or `srun --mpi=pmi2`"
_LOCAL_LAUNCHER = "mpiexec.gforker"
_SHARED_MEMORY_FILE = re.compile(r"/dev/shm/mpich_shm\S*$", re.MULTILINE)
_EXPECTED = (TrainerError, LockgradError, OSError, MemoryError, KeyboardInterrupt)


class ProcessGroup:
    """The ranks of a job. Each runs the same code, and makes the same calls here in the same order.

    With no communicator the group is this process alone, which needs no MPI.
    """

    def __init__(self, communicator: "MPI.Intracomm | None" = None) -> None:
        self.communicator = communicator
        self.rank = 0 if communicator is None else communicator.rank
        self.size = 1 if communicator is None else communicator.size
        self.is_leader = self.rank == 0
        """Whether this is the rank that draws the progress and writes the run folder."""
        host = socket.gethostname()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        everyone = self.all_gather((host, cores))
        nearby = [theirs for name, theirs in everyone if name == host]
        self.local_rank = sum(name == host for name, _ in everyone[: self.rank])
        """This rank's number among the ranks on this machine."""
        self.local_size = len(nearby)
        """How many ranks share this machine, this one included."""
        self.core_sharers = sum(1 for theirs in nearby if theirs & cores)
        """How many ranks may run on this one's cores. A launcher may have given each its own."""

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value: for whatever a clock, a file or a processor's rounding might make differ."""
        return value if self.communicator is None else self.communicator.bcast(value)

    def all_gather(self, value: Value) -> list[Value]:
        """Each rank's value, in the ranks' order."""
        return [value] if self.communicator is None else self.communicator.allgather(value)

    def run_on_leader(self, function: Callable[[], Value]) -> Value:
        """Call the function on rank 0 alone, and give every rank its result."""
        return cast(Value, self.broadcast(function() if self.is_leader else None))


SINGLE_PROCESS = ProcessGroup()


def launched_ranks() -> int:
    """How many ranks the user's `mpiexec` or `srun` started, of which this process is one.

    It is 1 without a launcher, and under one whose tasks cannot meet: each is then a job of its own.
    """
    count = launched_tasks()
    if count == 1 or "PMI_SIZE" in os.environ:
        return count
    can_meet = _may_speak_pmix() if "PMIX_RANK" in os.environ else "OMPI_COMM_WORLD_SIZE" in os.environ
    return count if can_meet else 1


def launched_tasks() -> int:
    """How many processes a launcher started, with MPI or without, of which this is one."""
    sizes = map(os.environ.get, ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
    return next((int(size) for size in sizes if size), 1)


def _may_speak_pmix() -> bool:
    """MPICH's wheel speaks PMI alone, and under PMIx aborts the process that starts it."""
    from importlib.metadata import distributions

    uses_wheel = "MPI4PY_LIBMPI" not in os.environ and any(distributions(name="mpich"))
    return importlib.util.find_spec("mpi4py") is not None and not uses_wheel


def require_system_with_ranks() -> None:
    if system.WINDOWS:
        raise InputError(
            "a job on several devices does not run on Windows; run it in WSL, or on one device, which uses "
            "every core, with --set parallel=null"
        )


def _require_mpi() -> None:
    require_system_with_ranks()
    if importlib.util.find_spec("mpi4py") is None:
        raise InputError(f"a job on several devices needs MPI; {_INSTALL}")


def local_launcher() -> str:
    """MPICH's launcher for one machine. Unlike its `mpiexec`, it listens on no network interface."""
    _require_mpi()
    if launched_tasks() > 1:
        how = "through PMIx, which the `mpich` wheel lacks" if "PMIX_RANK" in os.environ else "without MPI"
        raise InputError(f"these tasks were started {how}, so they cannot meet; {_LAUNCH_ADVICE}")
    folders = [str(Path(sys.executable).parent), sysconfig.get_path("scripts"), *os.get_exec_path()]
    launcher = shutil.which(_LOCAL_LAUNCHER, path=os.pathsep.join(folders))
    if launcher is None:
        raise InputError(
            f"starting ranks needs MPICH's {_LOCAL_LAUNCHER}; {_INSTALL}, "
            "or start them with your own MPI: mpiexec -n DEVICES trainer ..."
        )
    return launcher


def init_process_group() -> ProcessGroup:
    """Start MPI in this process, which a launcher made one of a job's ranks."""
    _require_mpi()
    import mpi4py

    expected = launched_ranks()
    os.environ.setdefault("MPIR_CVAR_SUPPRESS_ABORT_MESSAGE", "1")
    # After a few calls MPICH would turn to collectives that sum in another order, so that a resume
    # changed bits. They also spin, which is 20 times slower where ranks outnumber the cores.
    os.environ.setdefault("MPIR_CVAR_DEVICE_COLLECTIVES", "none")
    mpi4py.rc.thread_level = "serialized"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(f"mpi4py finds no MPI library; {_INSTALL}") from error
    if MPI.COMM_WORLD.size != expected:
        raise InputError(
            f"the launcher started {expected} ranks, and MPI sees {MPI.COMM_WORLD.size}: they are of "
            f"different makes; {_LAUNCH_ADVICE}"
        )
    MPI.COMM_WORLD.Barrier()
    unlink_shared_memory(os.getpid())
    return ProcessGroup(MPI.COMM_WORLD)


def unlink_shared_memory(process_id: int) -> None:
    """MPICH removes its file only at a clean end. Once every rank has mapped it, it needs no name."""
    with contextlib.suppress(OSError):  # The process has ended, or the system has no /proc.
        mappings = Path(f"/proc/{process_id}/maps").read_text(encoding="utf-8", errors="replace")
        for name in _SHARED_MEMORY_FILE.findall(mappings):
            Path(name).unlink(missing_ok=True)


class FailureReport(NamedTuple):
    error: BaseException
    """What to report. It can be pickled."""
    reports: bool
    """Whether this rank is the one to report it: the lowest of those that failed."""
    unanimous: bool
    """Whether every rank failed. If not, the others wait in a collective until they are killed."""


class FailureChannel:
    """Lets failed ranks agree on one report. It is made early, as it needs a communicator of its own."""

    def __init__(self, group: ProcessGroup) -> None:
        assert group.communicator is not None
        self._channel = group.communicator.Dup()

    def judge(self, error: BaseException) -> FailureReport:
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
        return FailureReport(self._explained(error, name_rank=not unanimous), reports, unanimous)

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

"""Finding MPI, and joining the job that a launcher started."""

import contextlib
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from lockgrad_cli.errors import InputError
from lockgrad_cli.job.ranks.team import Team

INSTALL_COMMAND = "pip install 'lockgrad[mpi]'"

LAUNCHER_VARIABLES = re.compile(r"(PMI|PMIX|OMPI|HYDI|HYDRA|SLURM_STEP|MPI_LOCAL)[A-Z_]*")
"""How a launcher tells a process that it is a rank."""

SHARED_MEMORY_ONLY = (
    # MPICH's wheel for macOS has libfabric alone, whose sockets can only be kept to the loopback interface.
    {"FI_TCP_IFACE": "lo0", "FI_SOCKETS_IFACE": "lo0"}
    if sys.platform == "darwin"
    else {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
)
"""With this in the ranks' environment, none of them listens on the network."""

_LAUNCH_ADVICE = "use the `mpiexec` beside `trainer`, or `srun --mpi=pmi2`"
_LOCAL_LAUNCHER = "mpiexec.gforker"
_SHARED_MEMORY_FILE = re.compile(r"/dev/shm/mpich_shm\S*$", re.MULTILINE)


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


def require_mpi() -> None:
    if importlib.util.find_spec("mpi4py") is None:
        raise InputError(f"a job on several devices needs MPI; install it with: {INSTALL_COMMAND}")


def local_launcher() -> str:
    """MPICH's launcher for one machine. Unlike its `mpiexec`, it listens on no network interface."""
    require_mpi()
    if launched_tasks() > 1:
        how = "through PMIx, which the `mpich` wheel lacks" if "PMIX_RANK" in os.environ else "without MPI"
        raise InputError(f"these tasks were started {how}, so they cannot meet; {_LAUNCH_ADVICE}")
    folders = [str(Path(sys.executable).parent), sysconfig.get_path("scripts"), *os.get_exec_path()]
    launcher = shutil.which(_LOCAL_LAUNCHER, path=os.pathsep.join(folders))
    if launcher is None:
        raise InputError(
            f"starting ranks needs MPICH's {_LOCAL_LAUNCHER}; install it with: {INSTALL_COMMAND}, "
            "or start them with your own MPI: mpiexec -n DEVICES trainer ..."
        )
    return launcher


def join() -> Team:
    """Start MPI in this process, which a launcher made one of a job's ranks."""
    require_mpi()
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
        raise InputError(f"mpi4py finds no MPI library; install one with: {INSTALL_COMMAND}") from error
    if MPI.COMM_WORLD.size != expected:
        raise InputError(
            f"the launcher started {expected} ranks, and MPI sees {MPI.COMM_WORLD.size}: they are of "
            f"different makes; {_LAUNCH_ADVICE}"
        )
    MPI.COMM_WORLD.Barrier()
    unlink_shared_memory(os.getpid())
    return Team(MPI.COMM_WORLD)


def unlink_shared_memory(process_id: int) -> None:
    """MPICH removes its file only at a clean end. Once every rank has mapped it, it needs no name."""
    with contextlib.suppress(OSError):  # The process has ended, or the system has no /proc.
        mappings = Path(f"/proc/{process_id}/maps").read_text(errors="replace")
        for name in _SHARED_MEMORY_FILE.findall(mappings):
            Path(name).unlink(missing_ok=True)

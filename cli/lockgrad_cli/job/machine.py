"""What a job asks of the machine that it runs on, and whether the machine has it."""

import contextlib
import os
from pathlib import Path

from lockgrad.core.errors import DeviceError
from lockgrad.step import Settings
from lockgrad_cli.config import JobConfig
from lockgrad_cli.job.devices import device_of, gpu_memory, require_device
from lockgrad_cli.job.ranks.team import ALONE, Team

PROCESS_BYTES = 100_000_000
"""About what a rank takes apart from its tensors: Python, NumPy, LLVM and MPI."""

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_ASSUMED_DEVICES_PER_HOST = 8
_UNITS = ("kB", "MB", "GB", "TB", "PB", "EB")


def step_settings(config: JobConfig, team: Team = ALONE) -> Settings:
    return Settings(
        mode=config.mode,
        device=device_of(config, team),
        threads=_threads(config, team),
        cpu_target=config.cpu_target,
        tf32=config.cuda.tf32,
    )


def require_runnable(config: JobConfig, team: Team = ALONE) -> None:
    """A step can be checked and printed for a processor that is not here, but not run."""
    require_device(config, team)
    if config.mode == "static" and device_of(config, team) == "cpu":
        from lockgrad.backends.cpu.target import check_runnable

        try:
            check_runnable(config.cpu_target)
        except DeviceError as error:
            raise config.error(
                "mode" if config.cpu_target == "native" else "cpu_target", str(error)
            ) from None


def _threads(config: JobConfig, team: Team) -> int | None:
    """A machine's ranks divide its threads among them."""
    if config.threads != "auto":
        return max(1, config.threads // team.neighbours)
    if team.size == 1:
        return None
    from lockgrad.backends.cpu.threads import available_threads

    return max(1, available_threads() // team.rivals)


def device_memory(config: JobConfig, team: Team) -> int:
    """The bytes that each device may fill, which are the same on every rank."""
    if (given := config.parallel.hardware.memory_gb) is not None:
        return int(given * 1e9)
    sharing = team.neighbours if team.size > 1 else min(config.parallel.devices, _ASSUMED_DEVICES_PER_HOST)
    return min(team.gathered(gpu_memory(config, team) or memory_share(sharing)))


def memory_share(ranks: int) -> int:
    """What each of so many ranks on this machine has for its tensors."""
    return max(memory_bytes() // ranks - PROCESS_BYTES, 1)


def require_memory(config: JobConfig, needed: int, ranks: int = 1) -> None:
    """Refuse a job whose `ranks` on this machine, at an estimate of `needed` bytes each, do not fit."""
    if needed * ranks <= (present := memory_bytes()):
        return
    share, advice = "to train", "make the network or `data.batch_size` smaller"
    if config.parallel.devices > 1:
        share = f"on each of {ranks:,} ranks" if ranks > 1 else "on each device"
        advice += ", or spread the ranks over more hosts; `trainer plan` shows what each holds"
    problem = f"needs about {size_in_words(needed)} of memory {share}"
    raise config.error("network", f"{problem}, and this machine has {size_in_words(present)}; {advice}")


def memory_bytes() -> int:
    """The machine's memory, or its container's share."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # The file says "max" where there is no limit.
            limits.append(int(path.read_text()))
    return min(limits)


def size_in_words(count: int) -> str:
    power = min(max((len(str(count)) - 1) // 3, 1), len(_UNITS))
    return f"{count / 1000**power:,.1f} {_UNITS[power - 1]}"

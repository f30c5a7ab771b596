"""What a job asks of the machine that it runs on, and whether the machine has it."""

import contextlib
import os
from pathlib import Path

from lockgrad.core.errors import DeviceError
from lockgrad.step import Settings
from lockgrad_cli.config import JobConfig

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_UNITS = ("kB", "MB", "GB", "TB", "PB", "EB")


def step_settings(config: JobConfig) -> Settings:
    """How the job's steps are run. Devices that have no back end are refused here."""
    if config.device.startswith("cuda"):
        raise config.error("device", "this release has no CUDA back end; use `cpu`")
    if config.parallel.devices > 1:
        advice = "use `parallel: {strategy: none, devices: 1}`"
        raise config.error("parallel.devices", f"this release trains on one device; {advice}")
    threads = None if config.threads == "auto" else config.threads
    return Settings(mode=config.mode, threads=threads, cpu_target=config.cpu_target)


def require_runnable(config: JobConfig) -> None:
    """A step can be checked and printed for a processor that is not here, but not run."""
    if config.mode == "static":
        from lockgrad.backends.cpu.target import check_runnable

        try:
            check_runnable(config.cpu_target)
        except DeviceError as error:
            raise config.error(
                "mode" if config.cpu_target == "native" else "cpu_target", str(error)
            ) from None


def require_memory(config: JobConfig, needed: int) -> None:
    """Refuse a job that is estimated to need more bytes than there are."""
    if needed > (present := memory_bytes()):
        raise config.error(
            "network",
            f"needs about {size_in_words(needed)} of memory to train, and this machine has "
            f"{size_in_words(present)}; make the network or `data.batch_size` smaller",
        )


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

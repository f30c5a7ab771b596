"""The device, the threads and the memory that each rank of a job gets."""

import os
from typing import NamedTuple

from lockgrad.errors import DeviceError
from lockgrad.step import Settings
from lockgrad_cli.config import JobConfig
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.memory import PROCESS_BYTES, memory_limit

_WAY_OUT = "To train without a GPU, set `device: cpu`"


class _Finding(NamedTuple):
    fault: str | None
    """Why the GPU cannot be used."""
    memory: int


_findings: dict[int, _Finding] = {}
"""For each GPU that has been looked for."""


def device_of(config: JobConfig, team: ProcessGroup) -> str:
    """`cpu` or `cuda:N`. Only `auto` has to look for a GPU."""
    if config.device == "cpu" or (config.device == "auto" and _why_no_gpu(config, team)):
        return "cpu"
    return f"cuda:{_gpu_numbers(config, team)[0]}"


def require_device(config: JobConfig, team: ProcessGroup) -> None:
    if config.device.startswith("cuda") and (cause := _why_no_gpu(config, team)):
        raise config.error("device", f"cannot use `{config.device}`: {cause}. {_WAY_OUT}")


def device_note(config: JobConfig, team: ProcessGroup) -> str | None:
    """What the config does not say about where the job runs."""
    if config.device == "cpu":
        return None
    if cause := _why_no_gpu(config, team):
        return f"`device: auto` takes the CPU: {cause}."
    from lockgrad.backends.cuda import open_gpu

    number = _gpu_numbers(config, team)[0]
    return f"Using cuda:{number}, {open_gpu(number).driver.name}. The CUDA back end is experimental."


def gpu_memory(config: JobConfig, team: ProcessGroup) -> int | None:
    """In bytes, if the job has a GPU."""
    return None if config.device == "cpu" or _why_no_gpu(config, team) else _finding(config, team).memory


def missing_gpu_warning(config: JobConfig) -> str | None:
    """For a job that is only checked here, and may be run elsewhere."""
    cause = config.device.startswith("cuda") and _why_no_gpu(config, SINGLE_PROCESS)
    return f"This machine cannot run it on `{config.device}`: {cause}." if cause else None


def look_from_child(config: JobConfig) -> None:
    """Look for the job's GPU without starting the driver here, which would be of no use after a fork."""
    if config.device != "cpu" and (number := _gpu_numbers(config, SINGLE_PROCESS)[-1]) not in _findings:
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(1) as pool:
            _findings[number] = pool.apply(_look_for, [number])


def _gpu_numbers(config: JobConfig, team: ProcessGroup) -> range:
    """This rank's GPU. For a process that has yet to start a job's ranks, all of theirs."""
    first = int(config.device.partition(":")[2] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and "," not in visible:  # A batch system, or the user, has picked this process's GPU.
        return range(first, first + 1)
    return range(first + team.place, first + team.place + config.parallel.devices // team.size)


def _why_no_gpu(config: JobConfig, team: ProcessGroup) -> str | None:
    """The same on every rank."""
    cause = next(filter(None, team.all_gather(_finding(config, team).fault)), None)
    return f"each rank needs a GPU, and {cause}" if cause and config.parallel.devices > 1 else cause


def _finding(config: JobConfig, team: ProcessGroup) -> _Finding:
    if (number := _gpu_numbers(config, team)[-1]) not in _findings:
        _findings[number] = _look_for(number)
    return _findings[number]


def _look_for(number: int) -> _Finding:
    from lockgrad.backends.cuda import require_gpu, total_bytes

    try:
        require_gpu(number)
        return _Finding(None, total_bytes(number))
    except DeviceError as error:
        return _Finding(str(error), 0)


_ASSUMED_DEVICES_PER_HOST = 8


def step_settings(config: JobConfig, group: ProcessGroup = SINGLE_PROCESS) -> Settings:
    return Settings(
        mode=config.mode,
        device=device_of(config, group),
        threads=_threads(config, group),
        cpu_target=config.cpu_target,
        tf32=config.cuda.tf32,
    )


def require_runnable(config: JobConfig, group: ProcessGroup = SINGLE_PROCESS) -> None:
    """A step can be checked and printed for a processor that is not here, but not run."""
    require_device(config, group)
    if config.mode == "static" and device_of(config, group) == "cpu":
        from lockgrad.backends.cpu.target import check_runnable

        try:
            check_runnable(config.cpu_target)
        except DeviceError as error:
            raise config.error(
                "mode" if config.cpu_target == "native" else "cpu_target", str(error)
            ) from None


def _threads(config: JobConfig, group: ProcessGroup) -> int | None:
    """A machine's ranks divide its threads among them."""
    if config.threads != "auto":
        return max(1, config.threads // group.local_size)
    if group.size == 1:
        return None
    from lockgrad.resources import available_threads

    return max(1, available_threads() // group.core_sharers)


def device_memory(config: JobConfig, group: ProcessGroup, *, one_host: bool = False) -> int:
    """The bytes that each device may fill, which are the same on every rank."""
    if (given := config.parallel.hardware.memory_gb) is not None:
        return int(given * 1e9)
    planned = config.parallel.devices if one_host else min(config.parallel.devices, _ASSUMED_DEVICES_PER_HOST)
    sharing = group.local_size if group.size > 1 else planned
    own = gpu_memory(config, group) or max(memory_limit(sharing).each - PROCESS_BYTES, 1)
    return min(group.all_gather(own))

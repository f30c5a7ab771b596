"""The device, the threads and the memory that each rank of a job gets."""

import os
from typing import NamedTuple

from lockgrad.errors import DeviceError
from lockgrad.resources import available_threads
from lockgrad.step import Settings
from lockgrad_cli import system
from lockgrad_cli.config import JobConfig
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup, require_system_with_ranks
from lockgrad_cli.memory import PROCESS_BYTES, memory_limit

_ASSUMED_DEVICES_PER_HOST = 8


class _GpuProbe(NamedTuple):
    fault: str | None
    """Why the GPU cannot be used."""
    memory: int


_probes: dict[int, _GpuProbe] = {}
"""What was found for each GPU number. Probing starts the driver, so it is done once."""


def _device(config: JobConfig, group: ProcessGroup) -> str:
    """`cpu` or `cuda:N`. Only `auto` has to look for a GPU."""
    if config.device == "cpu" or (config.device == "auto" and _find_gpu(config, group).fault):
        return "cpu"
    return f"cuda:{_gpu_numbers(config, group)[0]}"


def device_note(config: JobConfig, group: ProcessGroup) -> str | None:
    """A note for the user on which device a job that may use a GPU has got."""
    if config.device == "cpu":
        return None
    if cause := _find_gpu(config, group).fault:
        return f"`device: auto` takes the CPU: {cause}."
    from lockgrad.backends.cuda import open_gpu

    number = _gpu_numbers(config, group)[0]
    return f"Using cuda:{number}, {open_gpu(number).driver.name}. The CUDA back end is experimental."


def missing_gpu(config: JobConfig, group: ProcessGroup = SINGLE_PROCESS) -> str | None:
    """Why a job that asks for a GPU by name cannot have it, if it cannot."""
    return _find_gpu(config, group).fault if config.device.startswith("cuda") else None


def look_from_child(config: JobConfig) -> None:
    """Look for the job's GPU without starting the driver here, which would be of no use after a fork."""
    if config.device == "cpu" or system.START_METHOD != "fork":
        return
    if (number := _gpu_numbers(config, SINGLE_PROCESS)[-1]) not in _probes:
        import multiprocessing

        with multiprocessing.get_context(system.START_METHOD).Pool(1) as pool:
            _probes[number] = pool.apply(_probe, [number])


def _gpu_numbers(config: JobConfig, group: ProcessGroup) -> range:
    """This rank's GPU. For a process that has yet to start a job's ranks, all of theirs."""
    first = int(config.device.partition(":")[2] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and "," not in visible:  # A batch system, or the user, has picked this process's GPU.
        return range(first, first + 1)
    return range(first + group.local_rank, first + group.local_rank + config.parallel.devices // group.size)


def _find_gpu(config: JobConfig, group: ProcessGroup) -> _GpuProbe:
    """This rank's GPU. If any rank cannot use its own, every rank gets that fault, and no memory."""
    if (number := _gpu_numbers(config, group)[-1]) not in _probes:
        _probes[number] = _probe(number)
    if fault := next(filter(None, group.all_gather(_probes[number].fault)), None):
        return _GpuProbe(f"each rank needs a GPU, and {fault}" if config.parallel.devices > 1 else fault, 0)
    return _probes[number]


def _probe(number: int) -> _GpuProbe:
    from lockgrad.backends.cuda import require_gpu, total_bytes

    try:
        require_gpu(number)
        return _GpuProbe(None, total_bytes(number))
    except DeviceError as error:
        return _GpuProbe(str(error), 0)


def step_settings(config: JobConfig, group: ProcessGroup = SINGLE_PROCESS) -> Settings:
    return Settings(
        mode=config.mode,
        device=_device(config, group),
        threads=_threads(config, group),
        cpu_target=config.cpu_target,
        tf32=config.cuda.tf32,
    )


def require_runnable(config: JobConfig, group: ProcessGroup = SINGLE_PROCESS) -> None:
    """Refuse a job for a processor that is not here. Such a job can still be checked and printed."""
    if config.parallel.devices > 1:
        require_system_with_ranks()
    if cause := missing_gpu(config, group):
        advice = "To train without a GPU, set `device: cpu`"
        raise config.error("device", f"cannot use `{config.device}`: {cause}. {advice}")
    if config.mode == "static" and _device(config, group) == "cpu":
        from lockgrad.backends.cpu.target import check_runnable

        try:
            check_runnable(config.cpu_target)
        except DeviceError as error:
            key = "mode" if config.cpu_target == "native" else "cpu_target"
            raise config.error(key, str(error)) from None


def _threads(config: JobConfig, group: ProcessGroup) -> int | None:
    """A machine's ranks divide its threads among them."""
    if config.threads != "auto":
        return max(1, config.threads // group.local_size)
    return None if group.size == 1 else max(1, available_threads() // group.core_sharers)


def device_memory(config: JobConfig, group: ProcessGroup, *, one_host: bool = False) -> int:
    """The bytes that each device may fill, which are the same on every rank."""
    if (given := config.parallel.hardware.memory_gb) is not None:
        return int(given * 1e9)
    planned = config.parallel.devices if one_host else min(config.parallel.devices, _ASSUMED_DEVICES_PER_HOST)
    sharing = group.local_size if group.size > 1 else planned
    on_gpu = _find_gpu(config, group).memory if config.device != "cpu" else 0
    return min(group.all_gather(on_gpu or max(memory_limit(sharing).each - PROCESS_BYTES, 1)))

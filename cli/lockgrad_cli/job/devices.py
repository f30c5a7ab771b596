"""Which device a job's steps run on."""

import os
from typing import NamedTuple

from lockgrad.core.errors import DeviceError
from lockgrad_cli.config import JobConfig
from lockgrad_cli.job.ranks.team import ALONE, Team

_WAY_OUT = "To train without a GPU, set `device: cpu`"


class _Finding(NamedTuple):
    fault: str | None
    """Why the GPU cannot be used."""
    memory: int


_findings: dict[int, _Finding] = {}
"""For each GPU that has been looked for."""


def device_of(config: JobConfig, team: Team) -> str:
    """`cpu` or `cuda:N`. Only `auto` has to look for a GPU."""
    if config.device == "cpu" or (config.device == "auto" and _why_no_gpu(config, team)):
        return "cpu"
    return f"cuda:{_gpu_numbers(config, team)[0]}"


def require_device(config: JobConfig, team: Team) -> None:
    if config.device.startswith("cuda") and (cause := _why_no_gpu(config, team)):
        raise config.error("device", f"cannot use `{config.device}`: {cause}. {_WAY_OUT}")


def device_note(config: JobConfig, team: Team) -> str | None:
    """What the config does not say about where the job runs."""
    if config.device == "cpu":
        return None
    if cause := _why_no_gpu(config, team):
        return f"`device: auto` takes the CPU: {cause}."
    from lockgrad.backends.cuda import open_gpu

    number = _gpu_numbers(config, team)[0]
    return f"Using cuda:{number}, {open_gpu(number).driver.name}. The CUDA back end is experimental."


def gpu_memory(config: JobConfig, team: Team) -> int | None:
    """In bytes, if the job has a GPU."""
    return None if config.device == "cpu" or _why_no_gpu(config, team) else _finding(config, team).memory


def missing_gpu_warning(config: JobConfig) -> str | None:
    """For a job that is only checked here, and may be run elsewhere."""
    cause = config.device.startswith("cuda") and _why_no_gpu(config, ALONE)
    return f"This machine cannot run it on `{config.device}`: {cause}." if cause else None


def look_from_child(config: JobConfig) -> None:
    """Look for the job's GPU without starting the driver here, which would be of no use after a fork."""
    if config.device != "cpu" and (number := _gpu_numbers(config, ALONE)[-1]) not in _findings:
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(1) as pool:
            _findings[number] = pool.apply(_look_for, [number])


def _gpu_numbers(config: JobConfig, team: Team) -> range:
    """This rank's GPU. For a process that has yet to start a job's ranks, all of theirs."""
    first = int(config.device.partition(":")[2] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and "," not in visible:  # A batch system, or the user, has picked this process's GPU.
        return range(first, first + 1)
    return range(first + team.place, first + team.place + config.parallel.devices // team.size)


def _why_no_gpu(config: JobConfig, team: Team) -> str | None:
    """The same on every rank."""
    cause = next(filter(None, team.gathered(_finding(config, team).fault)), None)
    return f"each rank needs a GPU, and {cause}" if cause and config.parallel.devices > 1 else cause


def _finding(config: JobConfig, team: Team) -> _Finding:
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

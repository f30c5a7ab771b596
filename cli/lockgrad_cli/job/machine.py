"""What a job asks of the machine that it runs on, and whether the machine has it."""

from lockgrad.core.errors import DeviceError
from lockgrad.step import Settings
from lockgrad_cli.config import JobConfig
from lockgrad_cli.job.devices import device_of, gpu_memory, require_device
from lockgrad_cli.job.ranks.team import ALONE, Team
from lockgrad_cli.memory import PROCESS_BYTES, memory_limit

_ASSUMED_DEVICES_PER_HOST = 8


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
    return max(memory_limit(ranks).each - PROCESS_BYTES, 1)

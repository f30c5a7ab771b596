"""Timing each kernel of a run's compiled step."""

from collections import defaultdict

from lockgrad.backends.cpu.program import CpuProgram, KernelTime
from lockgrad_cli.config import JobConfig
from lockgrad_cli.train.trainer import Trainer


def require_profilable(config: JobConfig) -> None:
    given = {"mode": config.mode, "device": config.device, "parallel.devices": config.parallel.devices}
    for key, needed in {"mode": "static", "device": "cpu", "parallel.devices": 1}.items():
        if given[key] != needed:
            raise config.error(key, f"--profile times the kernels of one CPU, so it needs `{key}: {needed}`")


class Profile:
    """Compiles the train step, and times its kernels from then on. That changes no result."""

    def __init__(self, trainer: Trainer) -> None:
        trainer.prepare()
        self._schedule = trainer.state.schedule
        programs = (trainer.step.prepare(**example) for example in trainer.example_inputs())
        self._programs = [program for program in programs if isinstance(program, CpuProgram)]
        for program in self._programs:
            program.start_profile()

    @property
    def steps(self) -> int:
        """How many steps have run, with those after a divergence, which the run itself does not count."""
        return int(self._schedule.state()["steps"])

    def kernels(self) -> list[KernelTime]:
        """The kernels' times, slowest first. A kernel that a layer runs several times is listed once."""
        alike = defaultdict(list)
        for program in self._programs:
            for each in program.profile():
                alike[each.title, each.layer].append((each.seconds, each.operations, each.bytes))
        summed = (KernelTime(*names, *map(sum, zip(*parts, strict=True))) for names, parts in alike.items())
        return sorted((each for each in summed if each.seconds), key=lambda each: -each.seconds)

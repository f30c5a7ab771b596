"""What there is to compare: a job under each side's override, or the built-in examples."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from lockgrad.core.wording import did_you_mean
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler, propose
from lockgrad.step import Mode
from lockgrad_cli.config import JobConfig, load_config, to_tree
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.examples import find_example

_HOW_IT_RUNS = ("mode", "device", "threads", "cpu_target", "parallel")
"""The keys that promise to change no result."""

_SCHEDULED_RATE = 0.5


@dataclass(frozen=True)
class Case:
    name: str
    sides: tuple[str, ...]
    configs: tuple[JobConfig, ...]

    @property
    def alike(self) -> bool:
        """Whether the sides differ only in how they run."""
        first, second = self.configs
        same_way = {key: getattr(first, key) for key in _HOW_IT_RUNS}
        return bool(to_tree(first) == to_tree(dataclasses.replace(second, **same_way)))


def job_case(job: Path, sides: Sequence[str], overrides: Sequence[str] = (), name: str = "") -> Case:
    # The built-in cases, which have names, share overrides that need not matter to each of them.
    configs = tuple(
        load_config(job, [*overrides, override], allow_idle=bool(name))
        for override in list(map(_override, sides))
    )
    return Case(name or configs[0].name, tuple(sides), configs)


def built_in_cases(sides: Sequence[str], overrides: Sequence[str], steps: int) -> list[Case]:
    """The GAN, the linear step under each optimizer and scheduler, the sparse embedding and the branch."""

    def case(example: str, variant: str = "", *changes: str) -> Case:
        changed = [f"train.steps={steps}", *changes, *overrides]
        return job_case(find_example(example), sides, changed, f"{example} {variant}".rstrip())

    def scheduled(name: str) -> Case:
        scheduler = to_tree(propose(name, learning_rate=_SCHEDULED_RATE, steps=steps))
        return case("linear", name, f"scheduler={json.dumps(scheduler)}")

    return [
        case("gan"),
        *(case("linear", name, f"optimizer={name}") for name in Optimizer.types),
        *map(scheduled, Scheduler.types),
        case("embedding"),
        case("branch"),
    ]


def _override(side: str) -> str:
    modes = get_args(Mode)
    if side in modes:
        return f"mode={side}"
    if "=" in side:
        return side
    advice = did_you_mean(side, modes) or f"write {', '.join(modes)}, or one override such as `threads=1`"
    raise InputError(f"`{side}` is no side to compare; {advice}")

"""Comparing a job under two settings, or each built-in example, from loading it to the first difference."""

import dataclasses
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from lockgrad.messages import did_you_mean
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import RateError, Scheduler, propose
from lockgrad.step import Mode
from lockgrad_cli.compare.findings import Comparison, Difference
from lockgrad_cli.compare.lockstep import Lockstep
from lockgrad_cli.compare.reference import Reference
from lockgrad_cli.compare.sides import Side, Snapshot
from lockgrad_cli.config import JobConfig, load_config, to_tree
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import require_runnable
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.init.examples import find_example
from lockgrad_cli.memory import require_memory
from lockgrad_cli.train.datasets import DatasetCache
from lockgrad_cli.train.trainer import Trainer

_HOW_IT_RUNS = ("mode", "device", "threads", "cpu_target", "parallel")
"""The keys that promise to change no result."""

FEWEST_STEPS = 3
"""Steps to compare however slow they are: what was frozen at the first step shows only in the next."""

_SCHEDULED_RATE = 0.5


@dataclass(frozen=True)
class CompareCase:
    """One job, with its config under each side's override."""

    name: str
    sides: tuple[str, ...]
    configs: tuple[JobConfig, ...]

    @property
    def alike(self) -> bool:
        """Whether the sides differ only in how they run."""
        first, second = self.configs
        same_way = {key: getattr(first, key) for key in _HOW_IT_RUNS}
        return bool(to_tree(first) == to_tree(dataclasses.replace(second, **same_way)))


def job_case(job: Path, sides: Sequence[str], overrides: Sequence[str] = (), name: str = "") -> CompareCase:
    # The built-in cases, which have names, share overrides that need not matter to each of them.
    own = list(map(_override, sides))
    configs = tuple(load_config(job, [*overrides, each], allow_idle=bool(name)) for each in own)
    return CompareCase(name or configs[0].name, tuple(sides), configs)


def built_in_cases(sides: Sequence[str], overrides: Sequence[str], steps: int) -> list[CompareCase]:
    """The GAN, the linear step under each optimizer and scheduler, the sparse embedding and the branch."""

    def case(example: str, variant: str = "", *changes: str) -> CompareCase:
        changed = [f"train.steps={steps}", *changes, *overrides]
        return job_case(find_example(example), sides, changed, f"{example} {variant}".rstrip())

    def scheduled(name: str) -> CompareCase:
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


@dataclass(frozen=True)
class StepLimit:
    """How long to compare, if the job is no shorter."""

    steps: int
    seconds: float | None = None
    """Once the steps have taken this long, no more are begun."""

    def reached(self, steps: int, seconds: float) -> bool:
        late = self.seconds is not None and seconds >= self.seconds
        return steps >= self.steps or (late and steps >= FEWEST_STEPS)


class CompareObserver:
    """Follows a comparison. This one shows nothing."""

    def working(self, name: str, task: str, share: float) -> None:
        """The named case is at this task, and has done this share of its steps, from 0 to 1."""

    def stopped(self) -> None:
        """There is nothing more to follow."""


OpenSide = Callable[[int, JobConfig, Dataset, bool], Side]
"""Makes side 0 or 1 at its job's start, instrumented or not, in place of the last side of that number."""


def compare(
    cases: Sequence[CompareCase], limit: StepLimit, observer: CompareObserver, open_side: OpenSide
) -> list[Comparison]:
    try:
        return [_Comparer(case, limit, observer, open_side).run() for case in cases]
    except RateError as error:
        raise TrainerError(str(error)) from error


class _Comparer:
    def __init__(
        self, case: CompareCase, limit: StepLimit, observer: CompareObserver, open_side: OpenSide
    ) -> None:
        self._case, self._observer, self._open_side, self._alike = case, observer, open_side, case.alike
        self._report("loading", 0)
        for config in case.configs:
            require_runnable(config)
        datasets = DatasetCache()
        jobs = [(config, datasets.of(config)) for config in case.configs]
        # The coarser side leads, since the finer one can take its state without loss.
        self._swapped = [config.dtype for config in case.configs] == ["float64", "float32"]
        self._jobs: Sequence[tuple[JobConfig, Dataset]] = jobs[::-1] if self._swapped else jobs
        self._reference = Reference(*self._jobs[0])
        require_memory(self._reference.comparison_bytes, "the comparison", "compare a smaller network")
        self._total_steps = min(self._reference.trainer.total_steps, Trainer(*self._jobs[1]).total_steps)
        self._limit = dataclasses.replace(limit, steps=min(limit.steps, self._total_steps))

    def run(self) -> Comparison:
        self._report("compiling", 0)
        lockstep = Lockstep(self._open(instrumented=False), self._reference, alike=self._alike)
        difference = lockstep.check_start() or self._step_together(lockstep)
        steps = lockstep.states[0].steps_done
        self._report("running each side by itself", 1)
        runs = lockstep.run_freely(self._steps_to_plot(lockstep) if difference else steps)
        difference = difference or lockstep.check_grouping(runs)
        if difference and difference.kind == "step":
            self._report("locating the difference", 1)
            difference = self._located(difference, lockstep.before)
        return Comparison(
            name=self._case.name,
            sides=self._case.sides,
            steps=steps,
            total_steps=self._total_steps,
            difference=difference and self._as_given(difference),
            gaps=sorted(lockstep.gaps.values(), key=lambda gap: (not gap.differs, -gap.relative)),
            runs=tuple(runs[::-1] if self._swapped else runs),
            diverged=lockstep.diverged,
        )

    def _open(self, *, instrumented: bool) -> list[Side]:
        return [self._open_side(number, *job, instrumented) for number, job in enumerate(self._jobs)]

    def _step_together(self, lockstep: Lockstep) -> Difference | None:
        limit, began, steps = self._limit, time.monotonic(), 0
        while not (limit.reached(steps, seconds := time.monotonic() - began) or lockstep.diverged):
            steps += 1
            share = max((steps - 1) / limit.steps, seconds / limit.seconds if limit.seconds else 0)
            self._report(f"step {steps:,}", min(share, 1))
            if difference := lockstep.step():
                return difference
        return None

    def _steps_to_plot(self, lockstep: Lockstep) -> int:
        """Past a difference the curves go on, to show what it does to the run."""
        if self._limit.seconds is None:
            return self._limit.steps
        each = sum(run.seconds for run in lockstep.run_freely(1))
        return min(self._limit.steps, max(FEWEST_STEPS, int(self._limit.seconds / each)))

    def _located(self, difference: Difference, before: Sequence[Snapshot]) -> Difference:
        """Repeat the step with instrumented sides, to name the first inner tensor that differs, if any."""
        sides = self._open(instrumented=True)
        for side, snapshot in zip(sides, before, strict=True):
            side.load(snapshot)
        inner = Lockstep(sides, Reference(*self._jobs[0], instrumented=True), alike=self._alike).step()
        if inner is None or inner.tensor == difference.tensor:
            return difference
        return dataclasses.replace(inner, seen_in=difference.tensor)

    def _as_given(self, difference: Difference) -> Difference:
        """The difference with its sides back in the user's order."""
        if not self._swapped:
            return difference
        if difference.kind == "grouping":
            return dataclasses.replace(difference, wrong=tuple(1 - each for each in difference.wrong))
        return dataclasses.replace(difference, shapes=difference.shapes[::-1], values=difference.values[::-1])

    def _report(self, task: str, share: float) -> None:
        self._observer.working(self._case.name, task, share)

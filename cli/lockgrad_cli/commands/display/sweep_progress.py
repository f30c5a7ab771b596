"""A sweep's progress: live bars in a terminal, and a line per run anywhere else."""

import contextlib
import sys
import time
from collections.abc import Sequence

from lockgrad.core.wording import counted, shortened
from lockgrad_cli.commands.display.live import LiveArea, bar
from lockgrad_cli.commands.display.plots import plot_width
from lockgrad_cli.commands.display.text import Part, Styled, is_terminal, print_line, print_warning, render
from lockgrad_cli.job.sweep import Plan, Result, SweepObserver, Trial
from lockgrad_cli.runs import wording

_MOST_BARS = 8


def sweep_observer() -> SweepObserver:
    return LiveSweep() if is_terminal(sys.stdout) else PlainSweep()


class _Sweep(SweepObserver):
    _ended = _total = 0

    def started(self, plan: Plan, left: Sequence[Trial], jobs: int) -> None:
        self._total, self._ended = len(plan.trials), len(plan.trials) - len(left)
        facts = [counted(self._total, "run")]
        facts += [f"{self._ended:,} done before"] if self._ended else []
        facts += [f"{jobs} at a time"] if left else []
        with contextlib.suppress(OSError):
            print_line("Sweeping ", Styled(plan.trials[0].config.name, "bold"), f": {', '.join(facts)}")

    def warning(self, text: str) -> None:
        print_warning(text)


class PlainSweep(_Sweep):
    def ended(self, result: Result) -> None:
        self._ended += 1
        outcome = result.reason or ""
        if result.state == "done" and result.score:
            outcome = f"{result.score.metric} {wording.metric(result.score.metric, result.score.value)}"
        with contextlib.suppress(OSError):
            print_line(
                f"[{self._ended}/{self._total}] {result.trial.label}  {result.state}  {outcome}".rstrip()
            )


class LiveSweep(_Sweep):
    _area: LiveArea | None = None

    def __init__(self) -> None:
        self._shares: dict[str, tuple[str, float]] = {}
        """The label of each trial that is running, and the share of its steps that are done."""
        self._failed = 0

    def started(self, plan: Plan, left: Sequence[Trial], jobs: int) -> None:
        super().started(plan, left, jobs)
        self._label_width = min(max(len(trial.label) for trial in plan.trials), plot_width() // 2)
        self._began, self._ended_before = time.monotonic(), self._ended
        self._area = LiveArea()
        self._draw()

    def stepped(self, trial: Trial, step: int) -> None:
        self._shares[trial.name] = trial.label, step / trial.total_steps
        self._draw()

    def ended(self, result: Result) -> None:
        del self._shares[result.trial.name]
        self._ended += 1
        self._failed += result.state == "failed"
        self._draw()

    def stopped(self) -> None:
        if self._area:
            with contextlib.suppress(OSError):
                self._area.close()

    def _draw(self) -> None:
        progress = self._ended + sum(share for _, share in self._shares.values())
        facts = [f"{self._ended}/{self._total} runs", *([f"{self._failed} failed"] if self._failed else [])]
        if made := progress - self._ended_before:
            left = (time.monotonic() - self._began) * (self._total - progress) / made
            facts.append(f"{wording.clock(left)} left")
        running = list(self._shares.values())[:_MOST_BARS]
        lines: list[list[Part]] = [
            *(self._bar(label, share, "") for label, share in running),
            self._bar("all", progress / self._total, "bold"),
            [Styled(" · ".join(facts), "dim")],
        ]
        if self._area:
            with contextlib.suppress(OSError):
                self._area.show("\n".join(render(line, sys.stdout) for line in lines))

    def _bar(self, label: str, share: float, style: str) -> list[Part]:
        name = Styled(shortened(label, self._label_width).ljust(self._label_width + 1), style)
        return [name, *bar(share, plot_width() - self._label_width - 7), f" {int(100 * share):3}%"]

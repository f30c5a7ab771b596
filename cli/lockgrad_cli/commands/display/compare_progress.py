"""A comparison's progress: a live bar in a terminal, and nothing anywhere else."""

import sys
import time
from collections.abc import Sequence

from lockgrad.core.wording import shortened
from lockgrad_cli.commands.display.live import LiveArea, bar
from lockgrad_cli.commands.display.plots import plot_width
from lockgrad_cli.commands.display.text import Styled, is_terminal, render
from lockgrad_cli.job.compare import CompareObserver

_PAUSE_SECONDS = 0.1


def compare_observer(names: Sequence[str]) -> CompareObserver:
    """For the cases of these names, which are compared in this order."""
    return LiveComparison(names) if is_terminal(sys.stdout) else CompareObserver()


class LiveComparison(CompareObserver):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._area = LiveArea()
        self._due = 0.0

    def working(self, name: str, task: str, share: float) -> None:
        # The tasks before and after the steps are told once each, and may take long.
        if (now := time.monotonic()) < self._due and 0 < share < 1:
            return
        self._due = now + _PAUSE_SECONDS
        done = (self._names.index(name) + share) / len(self._names)
        label = [Styled(shortened(name, 40), "bold"), Styled(f" {task}", "dim")]
        self._area.show(render([*bar(done, plot_width() // 3), " ", *label], sys.stdout))

    def stopped(self) -> None:
        self._area.close()

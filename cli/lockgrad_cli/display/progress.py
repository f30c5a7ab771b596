"""What a run draws as it trains: a live bar in a terminal or plain lines elsewhere."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import counted, shortened
from lockgrad_cli.display.plots import plot_width
from lockgrad_cli.display.runs import labelled
from lockgrad_cli.display.terminal import (
    SEPARATOR,
    LiveArea,
    Part,
    Styled,
    bar,
    is_terminal,
    print_line,
    print_notes,
    print_warning,
    render_lines,
)
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.metrics import MOST_AVERAGED_STEPS, averaged_steps
from lockgrad_cli.train.observer import Chunk, Observer

_SPEED_WINDOW_SECONDS = 10
_LEAST_TIMED_SECONDS = 0.1
"""No speed is shown before this time: the slow first step alone would inflate the time left."""
_LONGEST_NAME = 24


def progress_observer() -> Observer:
    return LiveProgress() if is_terminal() else PlainProgress()


class _Progress(Observer):
    """Tracks a run's step, metrics and speed. A subclass says how to draw them, and how often."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._name = ""
        self._step = self._total_steps = self._epoch = 0
        self._undrawn: list[Chunk] = []
        self._recent: dict[str, Array] = {}
        """The latest values of each loss."""
        self._training: dict[str, float] = {}
        self._validation: Mapping[str, float] = {}
        self._marks: deque[tuple[float, int]] = deque()
        """The time and the step at each of the recent drawings."""
        self._due = -math.inf

    def note(self, text: str) -> None:
        print_notes(text)

    def warning(self, text: str) -> None:
        print_warning(text)

    def started(self, name: str, step: int, total_steps: int) -> None:
        self._name, self._step, self._total_steps = name, step, total_steps
        self._marks.append((self._clock(), step))

    def stepped(self, chunk: Chunk) -> None:
        self._undrawn.append(chunk)
        if (now := self._clock()) >= self._due:
            self._take_in(now)
            # A closed terminal or a full disk under the log is no reason to lose the run.
            with contextlib.suppress(OSError):
                self._draw()
            self._due = now + self._pause()

    def validated(self, step: int, metrics: Mapping[str, float]) -> None:
        self._validation = metrics

    def _draw(self) -> None:
        raise NotImplementedError

    def _pause(self) -> float:
        raise NotImplementedError

    def _take_in(self, now: float) -> None:
        """Absorbs the new chunks. The losses shown are means of the latest steps, as a final loss is."""
        chunks, self._undrawn = self._undrawn, []
        last = chunks[-1]
        self._step, self._epoch = int(last.steps[-1]), int(last.epochs[-1])
        for name in last.losses:
            losses = [self._recent.get(name, np.empty(0)), *(chunk.losses[name] for chunk in chunks)]
            self._recent[name] = np.concatenate(losses)[-MOST_AVERAGED_STEPS:]
            with np.errstate(all="ignore"):
                self._training[name] = float(self._recent[name][-averaged_steps(self._step) :].mean())
        self._training["lr"] = float(last.rates[-1])
        self._marks.append((now, self._step))
        while len(self._marks) > 2 and now - self._marks[1][0] > _SPEED_WINDOW_SECONDS:
            self._marks.popleft()

    def _pace(self) -> list[str]:
        """The recent speed and the time left, once they are known."""
        (then, earlier), (now, step) = self._marks[0], self._marks[-1]
        if step == earlier or now - then < _LEAST_TIMED_SECONDS:
            return []
        left = (self._total_steps - step) * (now - then) / (step - earlier)
        return [formatting.speed(step - earlier, now - then), f"{formatting.clock(left)} left"]

    def _share(self) -> float:
        return self._step / max(self._total_steps, 1)


class PlainProgress(_Progress):
    """A line at the first step and the last, and at growing intervals between them, to keep a log short."""

    _last_pause = 0.5

    def started(self, name: str, step: int, total_steps: int) -> None:
        super().started(name, step, total_steps)
        verb, start = ("Resuming", f", from step {step:,}") if step else ("Training", "")
        with contextlib.suppress(OSError):
            print_line(f"{verb} {name}: {counted(total_steps, 'step')}{start}")

    def stopped(self) -> None:
        if self._undrawn:
            self._take_in(self._clock())
            with contextlib.suppress(OSError):
                self._draw()

    def _draw(self) -> None:
        position = [f"step {self._step:,}/{self._total_steps:,}", f"epoch {self._epoch:,}"]
        metrics = {**self._training, **self._validation}
        values = [f"{name} {formatting.metric(name, value)}" for name, value in metrics.items()]
        print_line("  ".join(position + values + self._pace()))

    def _pause(self) -> float:
        self._last_pause = min(self._last_pause * 1.5, 30)
        return self._last_pause


class LiveProgress(_Progress):
    """A bar and the latest metrics, redrawn in place."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(clock)
        self._area = LiveArea()

    def compiling(self) -> None:
        self._area.show(render_lines([[Styled("Preparing the step…", "dim")]]))

    def started(self, name: str, step: int, total_steps: int) -> None:
        super().started(name, step, total_steps)
        self._draw()

    def stopped(self) -> None:
        self._area.close()

    def _draw(self) -> None:
        name = shortened(self._name, _LONGEST_NAME)
        total = f"{self._total_steps:,}"
        position = f" {int(100 * self._share()):3}%  {self._step:>{len(total)},}/{total}"
        width = max(plot_width() - len(name) - len(position) - 2, 5)
        pace = [f"epoch {self._epoch:,}", *self._pace()] if self._epoch else []
        lines: list[list[Part]] = [
            [Styled(name, "bold"), " ", *bar(self._share(), width), position],
            [*labelled(self._training), SEPARATOR if pace else "", Styled(" · ".join(pace), "dim")],
            labelled(self._validation),
        ]
        self._area.show(render_lines(filter(None, lines)))

    def _pause(self) -> float:
        return 0.125

"""Line plots of a value against the step."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lockgrad_cli.display.terminal import (
    Part,
    Styled,
    has_colour,
    has_unicode,
    render,
    terminal_width,
)
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.history import Curve, Floats, spans_decades

PLOT_HEIGHT = 14
_WIDEST = 110
_NARROWEST = 24

COLOURS = (6, 3, 5, 2, 4, 1)
"""The series' colours in turn, from the terminal's own palette, which suits its background."""
_FRAME_COLOUR = 8
_MARKERS = "*o+x#@"
_ROUNDING = 1e-9


@dataclass(frozen=True)
class PlotSeries:
    label: str
    """The name in the legend. A plot whose labels are all empty has none."""
    curve: Curve

    @classmethod
    def of(cls, label: str, steps: ArrayLike, values: ArrayLike) -> "PlotSeries":
        curve = Curve()
        curve.extend(steps, values)
        return cls(label, curve)


def plot_width() -> int:
    return max(_NARROWEST, min(terminal_width(), _WIDEST))


def draw_plot(
    title: str,
    series: Sequence[PlotSeries],
    *,
    height: int = PLOT_HEIGHT,
    linear: bool = False,
    width: int | None = None,
) -> str:
    """Values that span decades get a log scale, unless `linear`. Dense curves are drawn as local means."""
    width = width or plot_width()
    series = [one for one in series if len(one.curve)]
    if not series:
        return render([Styled(title, "bold"), Styled("  no finite values", "dim")])
    points = [np.array(one.curve.points(limit=2 * width)) for one in series]
    logarithmic = not linear and spans_decades(np.concatenate([values for _, values in points]))
    legend = _legend(title, [one.label for one in series], logarithmic, width)
    return "\n".join([*legend, _canvas(points, logarithmic, width, height)])


def side_by_side(plots: Sequence[str], width: int) -> str:
    """Joins drawn plots into columns of `width`."""
    from rich.text import Text

    rows = itertools.zip_longest(*(plot.splitlines() for plot in plots), fillvalue="")
    return "\n".join(
        "".join(line + " " * (width - Text.from_ansi(line).cell_len) for line in row).rstrip() for row in rows
    )


def sparkline(curve: Curve, width: int = 40) -> str:
    """The curve in one line of text."""
    _, values = curve.points(limit=width)
    heights = np.log(values) if spans_decades(values) else values
    levels = "▁▂▃▄▅▆▇█" if has_unicode() else "_.-=+*#@"
    shares = (heights - heights.min()) / (np.ptp(heights) or 1)
    return "".join(levels[round(share * (len(levels) - 1))] for share in shares)


def _canvas(points: Sequence[np.ndarray], logarithmic: bool, width: int, height: int) -> str:
    import plotext

    figure = plotext.figure
    figure.clear.all()
    plotext.terminal.limit(width=False, height=False)
    figure.theme("colorless")
    figure.plot_size(width, height)
    figure.axes(pixel=plotext.pixel(foreground=_FRAME_COLOUR))
    scale = np.log10 if logarithmic else np.asarray
    # Later signals cover earlier ones, and the first series matters most.
    for index, (steps, values) in reversed(list(enumerate(points))):
        colour = plotext.pixel(foreground=COLOURS[index % len(COLOURS)])
        marker = plotext.marker(_marker(index) or "braille", pixel=colour)
        figure.draw(figure.signal(steps.tolist(), scale(values).tolist(), marker=marker).lines())

    steps, values = np.concatenate(points, axis=1)
    across = step_axis(steps, most=min(width // 8, 8))
    up = (log_axis if logarithmic else linear_axis)(values, most=height // 2)
    for name, axis, place in (("x", across, np.asarray), ("y", up, scale)):
        figure.ruler(name).lim(*place([axis.low, axis.high]).tolist())
        figure.ruler(name).ticks(place(axis.ticks).tolist(), list(map(formatting.round_number, axis.ticks)))
    drawing: str = figure.build().string(colorless=not has_colour())
    # plotext paints a coloured frame on white, whatever the terminal's own background is.
    return "\n".join(line.rstrip() for line in re.sub(r"\x1b\[48;[\d;]*m", "", drawing).splitlines())


def _marker(index: int) -> str | None:
    """The character that draws a series where Braille dots are lacking, or no colour tells them apart."""
    if has_unicode() and (index == 0 or has_colour()):
        return None
    return _MARKERS[index % len(_MARKERS)]


def _legend(title: str, labels: Sequence[str], logarithmic: bool, width: int) -> list[str]:
    lines: list[list[Part]] = [[Styled(title, "bold"), Styled(" (log scale)" if logarithmic else "", "dim")]]
    for index, label in enumerate([] if labels == [title] or not any(labels) else labels):
        key = Styled(f"  {(_marker(index) or '⠒') * 2} ", f"color({COLOURS[index % len(COLOURS)]})")
        used = sum(len(part if isinstance(part, str) else part.text) for part in lines[-1])
        if used + len(key.text) + len(label) > width:
            lines.append([])
        lines[-1] += [key, label]
    return [render(line) for line in lines]


class Axis(NamedTuple):
    """A range and its ticks. Matplotlib's locators would make every run import that slow library."""

    low: float
    high: float
    ticks: list[float]


def step_axis(steps: Floats, most: int) -> Axis:
    """An axis that starts at 0, unless the curves begin in mid-run."""
    first, last = float(steps.min()), max(float(steps.max()), 1)
    first = 0 if first <= last / 2 or first == last else first
    gap = max(_gap(first, last, most), 1)
    return Axis(first, last, [index * gap for index in range(math.ceil(first / gap), int(last / gap) + 1)])


def linear_axis(values: Floats, most: int) -> Axis:
    """An axis that starts and ends on a tick."""
    low, high = float(values.min()), float(values.max())
    # The local means of a constant differ by rounding, and by no more than its labels could show.
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-300):
        margin = max(abs(high), 1e-300) if high else 1
        low, high = low - margin, high + margin
    gap = _gap(low, high, most - 1)
    indexes = range(math.floor(low / gap + _ROUNDING), math.ceil(high / gap - _ROUNDING) + 1)
    ticks = [index * gap for index in indexes]
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Floats, most: int) -> Axis:
    low, high = float(values.min()), float(values.max())
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    decades = math.log10(high) - math.log10(low)
    factors = next((each for each in ((1, 2, 5), (1, 3)) if len(each) * decades <= most - 2), (1,))
    candidates = (float(f"{factor}e{exponent}") for exponent in exponents for factor in factors)
    ticks = [tick for tick in candidates if low <= tick <= high]
    return Axis(low, high, ticks[:: math.ceil(len(ticks) / most)])


def _gap(low: float, high: float, parts: int) -> float:
    """The least of 1, 2 or 5 times a power of ten that cuts the range into at most so many parts."""
    least = high / parts - low / parts
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least * (1 - _ROUNDING))

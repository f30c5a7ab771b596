"""Line plots of a value against the step."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lockgrad_cli.commands.display.text import (
    Part,
    Styled,
    has_colour,
    has_unicode,
    render,
    terminal_width,
    write,
)
from lockgrad_cli.runs import Curve, spans_decades, wording

PLOT_HEIGHT = 14
_WIDEST = 110
_NARROWEST = 24

COLOURS = (6, 3, 5, 2, 4, 1)
"""Of the series in turn. These are the terminal's own, which suit its background."""
_FRAME_COLOUR = 8
_MARKERS = "*o+x#@"


@dataclass(frozen=True)
class Series:
    label: str
    curve: Curve

    @classmethod
    def of(cls, label: str, steps: ArrayLike, values: ArrayLike) -> "Series":
        curve = Curve()
        curve.extend(steps, values)
        return cls(label, curve)


def print_plot(
    title: str, series: Sequence[Series], *, height: int = PLOT_HEIGHT, linear: bool = False
) -> None:
    """Values that span decades get a log scale, unless `linear`. Dense curves are drawn as local means."""
    write(draw_plot(title, series, height=height, linear=linear))


def plot_width() -> int:
    return max(_NARROWEST, min(terminal_width(), _WIDEST))


def draw_plot(
    title: str,
    series: Sequence[Series],
    *,
    height: int = PLOT_HEIGHT,
    linear: bool = False,
    width: int | None = None,
) -> str:
    width = width or plot_width()
    series = [one for one in series if len(one.curve)]
    if not series:
        return render([Styled(title, "bold"), Styled("  no finite values", "dim")], sys.stdout)
    points = [np.array(one.curve.points(limit=2 * width)) for one in series]
    logarithmic = not linear and spans_decades(np.concatenate([values for _, values in points]))
    legend = _legend(title, [one.label for one in series], logarithmic, width)
    return "\n".join([*legend, _canvas(points, logarithmic, width, height)])


def sparkline(curve: Curve, width: int = 40) -> str:
    """The curve in one line of text."""
    _, values = curve.points(limit=width)
    heights = np.log(values) if spans_decades(values) else values
    levels = "▁▂▃▄▅▆▇█" if has_unicode(sys.stdout) else "_.-=+*#@"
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
    first, last = _limits(steps)
    low, high = _limits(values)
    across = [tick for tick in _ticks(first, last, width // 12) if tick == round(tick)]
    up = (_log_ticks if logarithmic else _ticks)(low, high, height // 2)
    figure.ruler("x").lim(first, last).ticks(across, [f"{tick:,.0f}" for tick in across])
    figure.ruler("y").lim(*scale([low, high]).tolist())
    figure.ruler("y").ticks(scale(up).tolist(), [wording.round_number(tick) for tick in up])
    drawing: str = figure.build().string(colorless=not has_colour(sys.stdout))
    return "\n".join(line.rstrip() for line in drawing.splitlines())


def _marker(index: int) -> str | None:
    """The character that draws a series where Braille dots are lacking, or no colour tells them apart."""
    if has_unicode(sys.stdout) and (index == 0 or has_colour(sys.stdout)):
        return None
    return _MARKERS[index % len(_MARKERS)]


def _legend(title: str, labels: Sequence[str], logarithmic: bool, width: int) -> list[str]:
    lines: list[list[Part]] = [[Styled(title, "bold"), Styled(" (log scale)" if logarithmic else "", "dim")]]
    for index, label in enumerate([] if labels == [title] else labels):
        key = Styled(f"  {(_marker(index) or '⠒') * 2} ", f"color({COLOURS[index % len(COLOURS)]})")
        used = sum(len(part if isinstance(part, str) else part.text) for part in lines[-1])
        if used + len(key.text) + len(label) > width:
            lines.append([])
        lines[-1] += [key, label]
    return [render(line, sys.stdout) for line in lines]


def _limits(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    # The local means of a constant differ by rounding alone.
    margin = (abs(high) / 2 or 1) if math.isclose(low, high, rel_tol=1e-6) else 0
    return low - margin, high + margin


def _ticks(low: float, high: float, most: int) -> list[float]:
    """Round values in the range: the multiples of 1, 2 or 5 times a power of ten."""
    least_gap = high / most - low / most
    decade = 10.0 ** math.floor(math.log10(least_gap))
    gap = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least_gap)
    return [index * gap for index in range(math.ceil(low / gap - 1e-9), math.floor(high / gap + 1e-9) + 1)]


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        candidates = (float(f"{factor}e{exponent}") for exponent in exponents for factor in factors)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= most:
            break
    return ticks[:: math.ceil(len(ticks) / most)]

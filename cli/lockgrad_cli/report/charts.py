"""The report's charts as SVG. No text of the user's goes into one: names and legends are the page's."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lockgrad.ir.dtypes import Array
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.history import Floats

Line = tuple[Floats, Floats]

_FEW_POINTS = 12
_MOST_POINTS = 400
MOST_DOTS = 1000
_GREY = "#7d8590"
"""Legible on a light page and on a dark one."""


def colour(index: int) -> str:
    """Ten strong colours, then their ten pale partners."""
    lap, place = divmod(index % 20, 10)
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * place + lap))


def training_curves(lines: Mapping[int, Line], framed: Floats, scale: str, identifier: str) -> str:
    """A metric by step, with room for the `framed` values. Run N's line has an id that ends in `-run-N`."""
    axes = Figure(figsize=(7, 3.4)).add_axes((0.1, 0.14, 0.87, 0.83))
    axes.set_yscale(scale)
    # The first runs are the best of a sweep, so they are drawn last, on top.
    for index, (steps, values) in reversed(list(lines.items())):
        marker = "o" if len(steps) <= _FEW_POINTS else ""
        gid = f"{identifier}-run-{index}"
        axes.plot(steps, values, color=colour(index), linewidth=1.4, marker=marker, markersize=3, gid=gid)
    # The local means of a constant differ by rounding, which is not to fill the chart.
    axes.dataLim.intervaly = float(f"{framed.min():.9g}"), float(f"{framed.max():.9g}")
    axes.autoscale_view()
    _style(axes, "step")
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    low, high = axes.get_ylim()
    if scale == "log" and high / 1000 < low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    return _svg(axes, identifier)


def shares(
    lines: Sequence[Line],
    guide: tuple[float, float] | None,
    labels: tuple[str, str],
    identifier: str,
    *,
    dotted: bool = False,
    top: float = 1.0,
) -> str:
    """One share against another, up to `top`. `guide` is the heights of a dashed line at its two ends."""
    axes = _square(labels)
    if guide:
        axes.plot([0, 1], guide, color=_GREY, linewidth=1, linestyle=(0, (4, 3)))
    for index, (x, y) in enumerate(lines):
        kept, width = _evenly_along(x, y), 2 if len(lines) == 1 else 1.3
        axes.plot(x[kept], y[kept], color=colour(index), linewidth=width, marker="o" * dotted, markersize=4.5)
    limits = -0.02 * top, 1.02 * top
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))
    return _svg(axes, identifier)


def _evenly_along(x: Floats, y: Floats) -> Array:
    """The places of a bounded number of a curve's points, which are about equally far apart on it."""
    if len(x) <= _MOST_POINTS:
        return np.arange(len(x))
    travelled = np.cumsum(abs(np.diff(x, prepend=x[0])) + abs(np.diff(y, prepend=y[0])))
    return np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _MOST_POINTS)))


def predicted_against_true(predicted: Floats, true: Floats, identifier: str) -> str:
    """A dot for each of a seeded sample of the rows."""
    axes = _square(("predicted", "true"))
    chosen = np.random.default_rng(0).permutation(len(true))[:MOST_DOTS]
    predicted, true = predicted[chosen], true[chosen]
    ends = [min(predicted.min(), true.min()), max(predicted.max(), true.max())]
    axes.plot(ends, ends, color=_GREY, linewidth=1, linestyle=(0, (4, 3)))
    alpha = 0.7 if len(true) < 200 else 0.35
    axes.plot(predicted, true, "o", color=colour(0), markersize=3.5, markeredgewidth=0, alpha=alpha)
    return _svg(axes, identifier)


def error_histogram(errors: Floats, weights: Floats, identifier: str) -> str:
    """The errors' spread. The outer bars also hold the largest hundredth, to leave the rest room."""
    axes = _square(("predicted − true", "share of rows"))
    reach = float(np.quantile(abs(errors), 0.99, method="higher")) or 1.0
    bins = int(np.clip(np.sqrt(len(errors)), 7, 41)) | 1
    heights, edges = np.histogram(errors.clip(-reach, reach), bins, (-reach, reach), weights=weights)
    axes.bar(edges[:-1], heights / weights.sum(), 0.9 * np.diff(edges), align="edge", color=colour(0))
    axes.axvline(0, color=_GREY, linewidth=1, linestyle=(0, (4, 3)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))
    return _svg(axes, identifier)


def _square(labels: tuple[str, str]) -> Axes:
    axes = Figure(figsize=(3.9, 3.5), layout="constrained").add_subplot()
    _style(axes, labels[0])
    axes.set_ylabel(labels[1], color=_GREY, fontsize=9.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def _style(axes: Axes, x_label: str) -> None:
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(color=_GREY, alpha=0.22, linewidth=0.7)
    axes.tick_params(which="both", length=0, labelcolor=_GREY, labelsize=9.5, pad=5)
    axes.set_xlabel(x_label, color=_GREY, fontsize=9.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: formatting.round_number(value)))
        axis.set_minor_locator(NullLocator())


def _svg(axes: Axes, identifier: str) -> str:
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    # The salt keeps the ids of two charts on one page apart, and the same from one report to the next.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": identifier}):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
    document = text.getvalue()
    return document[document.index("<svg") :]

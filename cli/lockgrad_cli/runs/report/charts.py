"""The report's charts, as SVG whose lines the page's style sheet can pick out by run."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lockgrad_cli.runs import wording
from lockgrad_cli.runs.curves import Floats
from lockgrad_cli.runs.report.reported import ReportedRun

_POINTS = 400
_FEW_RUNS = 3
_FEW_POINTS = 12
_GREY = "#7d8590"
"""Legible on a light page and on a dark one."""


def run_colour(index: int) -> str:
    """Ten strong colours, then their ten pale partners."""
    lap, place = divmod(index % 20, 10)
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * place + lap))


def framed_values(metric: str, runs: Sequence[ReportedRun]) -> Floats:
    """The values that a chart makes room for. A run that diverged may leave the frame."""
    holding = [run for run in runs if len(run.curves.get(metric, ()))]
    sound = [run for run in holding if run.outcome.state != "failed"] or holding
    return np.concatenate([_points(metric, run, len(runs))[1] for run in sound])


def chart(metric: str, runs: Sequence[ReportedRun], *, logarithmic: bool, identifier: str) -> str:
    """An <svg> element in which the line of run N has an id that ends in `-run-N`."""
    figure = Figure(figsize=(7, 3.4))
    axes = figure.add_axes((0.1, 0.14, 0.87, 0.83))
    axes.set_yscale("log" if logarithmic else "linear")
    # The first runs are the best of a sweep, so they are drawn last, on top.
    for index, run in reversed(list(enumerate(runs))):
        if len(run.curves.get(metric, ())):
            steps, values = _points(metric, run, len(runs))
            axes.plot(
                steps,
                values,
                color=run_colour(index),
                linewidth=1.4,
                marker="o" if len(steps) <= _FEW_POINTS else "",
                markersize=3,
                gid=f"{identifier}-run-{index}",
            )
    framed = framed_values(metric, runs)
    # The local means of a constant differ by rounding, which is not to fill the chart.
    axes.dataLim.intervaly = float(f"{framed.min():.9g}"), float(f"{framed.max():.9g}")
    axes.autoscale_view()
    _style(axes, logarithmic)
    return _svg(figure, identifier)


def _points(metric: str, run: ReportedRun, run_count: int) -> tuple[Floats, Floats]:
    """Many noisy curves must be smoother than a few, to be told apart. A rate has no noise."""
    return run.curves[metric].points(_POINTS if metric == "lr" or run_count <= _FEW_RUNS else _POINTS // 5)


def _style(axes: Axes, logarithmic: bool) -> None:
    axes.spines[:].set_visible(False)
    axes.grid(color=_GREY, alpha=0.22, linewidth=0.7)
    axes.tick_params(which="both", length=0, labelcolor=_GREY, labelsize=9.5, pad=5)
    axes.set_xlabel("step", color=_GREY, fontsize=9.5)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: wording.round_number(value)))
        axis.set_minor_locator(NullLocator())
    low, high = axes.get_ylim()
    if logarithmic and high / 1000 < low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _svg(figure: Figure, identifier: str) -> str:
    text = io.StringIO()
    # The salt keeps the ids of two charts on one page apart, and the same from one report to the next.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": identifier}):
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    document = text.getvalue()
    return document[document.index("<svg") :]

"""One HTML page about some runs. It holds no script and fetches nothing. Importing this loads matplotlib."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lockgrad import __version__
from lockgrad.messages import counted
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.history import Curve, Floats, spans_decades
from lockgrad_cli.runs.metrics import in_reading_order
from lockgrad_cli.runs.ranking import Outcome, table_columns

_POINTS = 400
_FEW_RUNS = 3
_FEW_POINTS = 12
_GREY = "#7d8590"
"""Legible on a light page and on a dark one."""


@dataclass(frozen=True)
class ReportedRun:
    """All that the page shows of one run."""

    label: str
    outcome: Outcome
    curves: Mapping[str, Curve]
    config: Mapping[str, Any]
    config_text: str


@dataclass(frozen=True)
class _Chart:
    metric: str
    svgs: dict[str, str]
    """The drawing on a `linear` scale, and on a `log` scale if that suits the metric."""
    opens_on_log: bool


def report_page(title: str, runs: Sequence[ReportedRun], score: str | None = None) -> str:
    """Fills in report.html. `score` is the metric that the runs are ranked by, if not the usual one."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals.update(counted=counted, formatting=formatting, run_colour=_run_colour)
    outcomes = [run.outcome for run in runs]
    metrics = in_reading_order(name for run in runs for name, curve in run.curves.items() if len(curve))
    return templates.get_template("report.html").render(
        title=title,
        version=__version__,
        runs=runs,
        columns=table_columns(outcomes, score),
        footnotes=_footnotes(outcomes),
        charts=[_chart(metric, runs, number) for number, metric in enumerate(metrics)],
        differences=differences([run.config for run in runs]),
    )


def differences(configs: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each config, its values of the dotted keys on which the configs do not all agree."""
    flat = [{key: _text(value) for key, value in dotted_values("", config)} for config in configs]
    return [
        {key: value for key, value in own.items() if any(other.get(key) != value for other in flat)}
        for own in flat
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _footnotes(runs: Sequence[Outcome]) -> Iterator[str]:
    if any(run.best_step for run in runs):
        yield "The validation metrics are those of the best step, whose weights predict."
    if guesses := sorted({formatting.baseline_name(run.baseline.metric) for run in runs if run.baseline}):
        yield f"The baseline always predicts {' or '.join(guesses)} of the training rows."


def _run_colour(index: int) -> str:
    """Ten strong colours, then their ten pale partners."""
    lap, place = divmod(index % 20, 10)
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * place + lap))


def _chart(metric: str, runs: Sequence[ReportedRun], number: int) -> _Chart:
    # Many noisy curves must be smoother than a few, to be told apart. A rate has no noise.
    limit = _POINTS if metric == "lr" or len(runs) <= _FEW_RUNS else _POINTS // 5
    lines = {n: run.curves[metric].points(limit) for n, run in enumerate(runs) if run.curves.get(metric)}
    # A run that diverged may leave the frame.
    sound = [index for index in lines if runs[index].outcome.state != "failed"] or list(lines)
    framed = np.concatenate([lines[index][1] for index in sound])
    scales = ["linear", "log"] if framed.min() > 0 and not metric.endswith("accuracy") else ["linear"]
    svgs = {scale: _draw(lines, framed, scale, f"{scale}{number}") for scale in scales}
    return _Chart(metric, svgs, opens_on_log=metric != "lr" and spans_decades(framed))


def _draw(lines: Mapping[int, tuple[Floats, Floats]], framed: Floats, scale: str, identifier: str) -> str:
    """An <svg> element with room for the `framed` values. Run N's line has an id that ends in `-run-N`."""
    figure = Figure(figsize=(7, 3.4))
    axes = figure.add_axes((0.1, 0.14, 0.87, 0.83))
    axes.set_yscale(scale)
    # The first runs are the best of a sweep, so they are drawn last, on top.
    for index, (steps, values) in reversed(list(lines.items())):
        axes.plot(
            steps,
            values,
            color=_run_colour(index),
            linewidth=1.4,
            marker="o" if len(steps) <= _FEW_POINTS else "",
            markersize=3,
            gid=f"{identifier}-run-{index}",
        )
    # The local means of a constant differ by rounding, which is not to fill the chart.
    axes.dataLim.intervaly = float(f"{framed.min():.9g}"), float(f"{framed.max():.9g}")
    axes.autoscale_view()
    _style(axes)
    return _svg(figure, identifier)


def _style(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.grid(color=_GREY, alpha=0.22, linewidth=0.7)
    axes.tick_params(which="both", length=0, labelcolor=_GREY, labelsize=9.5, pad=5)
    axes.set_xlabel("step", color=_GREY, fontsize=9.5)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: formatting.round_number(value)))
        axis.set_minor_locator(NullLocator())
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log" and high / 1000 < low:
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

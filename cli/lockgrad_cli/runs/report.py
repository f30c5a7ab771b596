"""One HTML page about some runs. It holds no script and fetches nothing. Importing this loads matplotlib."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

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

__all__ = ["ReportedRun", "report_page"]


@dataclass(frozen=True)
class ReportedRun:
    label: str
    outcome: Outcome
    curves: Mapping[str, Curve]
    config: Mapping[str, Any]
    config_text: str


def differences(configs: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each config, its values of the dotted keys on which the configs do not all agree."""
    flat = [{key: _text(value) for key, value in dotted_values("", config)} for config in configs]
    return [
        {key: value for key, value in own.items() if any(other.get(key) != value for other in flat)}
        for own in flat
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


_RUN_RULES = Template("""
body:has(#show-$index:not(:checked)) [id$$="-run-$index"] { display: none; }
body:has(.run-$index:hover) [id*="-run-"]:not([id$$="-run-$index"]) { opacity: 0.12; }
.run-$index { --run: $colour; }""")


def report_page(title: str, runs: Sequence[ReportedRun], score: str | None = None) -> str:
    """`score` is the metric that the runs are ranked by, if it is not the usual one."""
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(title),
        subtitle=f"{counted(len(runs), 'run')} · lockgrad {__version__}",
        run_rules="".join(_RUN_RULES.substitute(index=n, colour=run_colour(n)) for n in range(len(runs))),
        legend="\n".join(_legend_entry(index, run) for index, run in enumerate(runs)),
        charts="\n".join(_charts(runs)),
        results=_results(runs, score),
        differences=_differences(runs) if len(runs) > 1 else "",
        configs="\n".join(map(_config, runs)),
    )


def _legend_entry(index: int, run: ReportedRun) -> str:
    box = f'<input type="checkbox" id="show-{index}" checked>'
    return f'<label class="run-{index}">{box}{escape(run.label)}</label>'


def _charts(runs: Sequence[ReportedRun]) -> Iterable[str]:
    metrics = in_reading_order(name for run in runs for name, curve in run.curves.items() if len(curve))
    for number, metric in enumerate(metrics):
        values = framed_values(metric, runs)
        drawings = {"linear": chart(metric, runs, logarithmic=False, identifier=f"linear{number}")}
        switch = ""
        if values.min() > 0 and not metric.endswith("accuracy"):
            drawings["log"] = chart(metric, runs, logarithmic=True, identifier=f"log{number}")
            checked = " checked" if metric != "lr" and spans_decades(values) else ""
            switch = f'<label><input type="checkbox"{checked}> log scale</label>'
        body = "".join(f'<div class="{scale}">{svg}</div>' for scale, svg in drawings.items())
        yield f"<figure><figcaption><b>{escape(metric)}</b>{switch}</figcaption>{body}</figure>"


def _results(runs: Sequence[ReportedRun], score: str | None) -> str:
    outcomes = [run.outcome for run in runs]
    names = table_columns(outcomes, score)
    rows = []
    for run in outcomes:
        steps = [f"{run.best_step:,}" if run.best_step else "", f"{run.summary.steps:,}"]
        numbers = [*map(run.cell, names), *steps, formatting.duration(run.summary.train_seconds)]
        rows.append(_state(run) + _numeric_cells("td", numbers))
    headings = "<th>status</th>" + _numeric_cells("th", [*names, "best step", "steps", "time"])
    return _table(headings, runs, rows) + _explanation(outcomes)


def _state(run: Outcome) -> str:
    weak = run.state == "done" and run.beats_baseline is False
    style, text = ("weak", f"done, and {formatting.NO_BETTER}") if weak else (run.state, run.state)
    reason = f"<small>{escape(run.summary.reason)}</small>" if run.summary.reason else ""
    return f'<td><span class="{escape(style)}">{escape(text)}</span>{reason}</td>'


def _explanation(runs: Sequence[Outcome]) -> str:
    sentences = []
    if any(run.best_step for run in runs):
        sentences.append("The validation metrics are those of the best step, whose weights predict.")
    if guesses := sorted({formatting.baseline_name(run.baseline.metric) for run in runs if run.baseline}):
        sentences.append(f"The baseline always predicts {' or '.join(guesses)} of the training rows.")
    return f"<footer>{' '.join(sentences)}</footer>"


def _differences(runs: Sequence[ReportedRun]) -> str:
    """Lists each run's own values, since a column per key would be mostly empty in a sweep of schedulers."""
    heading = "<h2>Where the configs differ</h2>"
    differing = differences([run.config for run in runs])
    if not any(differing):
        return f"{heading}<p>The configs are the same.</p>"
    rows = [
        " ".join(f"<code>{escape(key)}: <b>{escape(value)}</b></code>" for key, value in own.items())
        for own in differing
    ]
    return heading + _table("<th>its own values</th>", runs, [f"<td>{row}</td>" for row in rows])


def _config(run: ReportedRun) -> str:
    return f"<details><summary>{escape(run.label)}</summary><pre>{escape(run.config_text)}</pre></details>"


def _numeric_cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f'<{tag} class="number">{escape(text)}</{tag}>' for text in texts)


def _table(headings: str, runs: Sequence[ReportedRun], rows: Sequence[str]) -> str:
    body = "\n".join(
        f'<tr class="run-{index}"><th scope="row">{escape(run.label)}</th>{row}</tr>'
        for index, (run, row) in enumerate(zip(runs, rows, strict=True))
    )
    head = f"<thead><tr><th>run</th>{headings}</tr></thead>"
    return f'<div class="table"><table>{head}<tbody>\n{body}\n</tbody></table></div>'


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
        axis.set_major_formatter(FuncFormatter(lambda value, _: formatting.round_number(value)))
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

"""One HTML page about some runs. It holds no script and fetches nothing. Importing this loads matplotlib."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from lockgrad import __version__
from lockgrad.messages import counted
from lockgrad.optim.schedulers.plateau import higher_is_better
from lockgrad_cli.report import charts, wording
from lockgrad_cli.report.findings import Findings
from lockgrad_cli.report.panels import panels
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.history import Curve, spans_decades
from lockgrad_cli.runs.metrics import in_reading_order
from lockgrad_cli.runs.ranking import Outcome, table_columns

_POINTS = 400
_FEW_RUNS = 3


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


def report_page(title: str, runs: Sequence[ReportedRun], score: str | None, found: Findings | None) -> str:
    """Fills in page.html. `score` ranks the runs, if not their own, and `found` is about the leading one."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals.update(counted=counted, formatting=formatting, colour=charts.colour, words=wording)
    templates.globals.update(panels=panels, base64=lambda data: base64.b64encode(data).decode(), cell=_cell)
    outcomes = [run.outcome for run in runs]
    metrics = in_reading_order(name for run in runs for name, curve in run.curves.items() if len(curve))
    return templates.get_template("page.html").render(
        title=title,
        version=__version__,
        runs=runs,
        found=found,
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


def _cell(value: object) -> str:
    return formatting.number(float(value)) if isinstance(value, float | np.floating) else str(value)


def _footnotes(runs: Sequence[Outcome]) -> Iterator[str]:
    if any(run.best_step for run in runs):
        yield "The validation metrics are those of the best step, whose weights predict."
    if guesses := sorted({formatting.baseline_name(run.baseline.metric) for run in runs if run.baseline}):
        yield f"The baseline always predicts {' or '.join(guesses)} of the training rows."


def _chart(metric: str, runs: Sequence[ReportedRun], number: int) -> _Chart:
    # Many noisy curves must be smoother than a few, to be told apart. A rate has no noise.
    limit = _POINTS if metric == "lr" or len(runs) <= _FEW_RUNS else _POINTS // 5
    lines = {n: run.curves[metric].points(limit) for n, run in enumerate(runs) if run.curves.get(metric)}
    # A run that diverged may leave the frame.
    sound = [index for index in lines if runs[index].outcome.state != "failed"] or list(lines)
    framed = np.concatenate([lines[index][1] for index in sound])
    scales = ["linear", "log"] if framed.min() > 0 and not higher_is_better(metric) else ["linear"]
    svgs = {scale: charts.training_curves(lines, framed, scale, f"{scale}{number}") for scale in scales}
    return _Chart(metric, svgs, opens_on_log=metric != "lr" and spans_decades(framed))

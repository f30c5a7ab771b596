"""The report's HTML. Every text that comes from a run passes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from lockgrad.core.wording import counted
from lockgrad.version import __version__
from lockgrad_cli.runs import wording
from lockgrad_cli.runs.curves import spans_decades
from lockgrad_cli.runs.metrics import in_reading_order
from lockgrad_cli.runs.ranking import Outcome, table_columns
from lockgrad_cli.runs.report.charts import chart, framed_values, run_colour
from lockgrad_cli.runs.report.reported import ReportedRun, differences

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
        numbers = [*map(run.cell, names), *steps, wording.duration(run.summary.train_seconds)]
        rows.append(_state(run) + _numeric_cells("td", numbers))
    headings = "<th>status</th>" + _numeric_cells("th", [*names, "best step", "steps", "time"])
    return _table(headings, runs, rows) + _explanation(outcomes)


def _state(run: Outcome) -> str:
    weak = run.state == "done" and run.beats_baseline is False
    style, text = ("weak", f"done, and {wording.NO_BETTER}") if weak else (run.state, run.state)
    reason = f"<small>{escape(run.summary.reason)}</small>" if run.summary.reason else ""
    return f'<td><span class="{escape(style)}">{escape(text)}</span>{reason}</td>'


def _explanation(runs: Sequence[Outcome]) -> str:
    sentences = []
    if any(run.best_step for run in runs):
        sentences.append("The validation metrics are those of the best step, whose weights predict.")
    if guesses := sorted({wording.baseline_name(run.baseline.metric) for run in runs if run.baseline}):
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

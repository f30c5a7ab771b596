"""Runs in the terminal: the curves and metrics of one, or a table of many."""

import contextlib
import shutil
import time
from collections.abc import Mapping, Sequence

from lockgrad.messages import counted
from lockgrad.optim.schedulers.plateau import higher_is_better
from lockgrad_cli.display.plots import PLOT_HEIGHT, PlotSeries, draw_plot, plot_width, sparkline
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import (
    SEPARATOR,
    LiveArea,
    Part,
    Styled,
    is_terminal,
    print_line,
    render_lines,
    write,
)
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.history import History
from lockgrad_cli.runs.metrics import in_reading_order
from lockgrad_cli.runs.ranking import Outcome, table_columns
from lockgrad_cli.runs.summary import Summary

_STATES = {
    "running": Styled("●", "cyan"),
    "done": Styled("✓", "green"),
    "pruned": Styled("■", "dim"),
    "interrupted": Styled("■", "yellow"),
    "killed": Styled("■", "yellow"),
    "failed": Styled("✗", "red"),
}
_LOPSIDED_SHARE = 0.8
_SMALL_PLOT_HEIGHT = 8
_FOLLOW_PAUSE_SECONDS = 0.5


def labelled(metrics: Mapping[str, float | None]) -> list[Part]:
    """Each metric's name and value, for one line."""
    parts: list[Part] = []
    for name, value in metrics.items():
        parts += [SEPARATOR, Styled(f"{name} ", "dim"), Styled(formatting.metric(name, value), "bold")]
    return parts[1:]


def state_cell(state: str, beats_baseline: bool | None) -> Styled:
    """A run's state for a table, which also tells if a finished one has not beaten its baseline."""
    if state == "done" and beats_baseline is False:
        return Styled("done, no better", "yellow")
    return Styled(state, _STATES[state].style if state in _STATES else "dim")


def print_ending(folder: RunFolder) -> None:
    """What a run prints when it ends: its loss curve, its metrics and its folder."""
    run = Outcome.of(folder)
    summary = run.summary
    losses = _losses(folder.history())
    if summary.steps > 1 and losses and is_terminal():
        write(draw_plot("loss", losses) + "\n")
    elif summary.steps > 1:
        for series in losses:
            print_line(f"{series.label:<10} {sparkline(series.curve)}")
    # The error that ends the command gives a failure's reason.
    write(_draw_facts(run, with_reason=run.state != "failed"))


def print_run(folder: RunFolder, history: History) -> None:
    """Every curve of the run, then its state and metrics."""
    write("\n\n".join([*_draw_curves(history, PLOT_HEIGHT), _draw_facts(Outcome.of(folder))]))


def follow_run(folder: RunFolder) -> None:
    """Shows a run as it goes, until it ends."""
    history = folder.history()
    with contextlib.closing(LiveArea()) as area:
        while (run := Outcome.of(folder)).state == "running":
            if is_terminal():
                history.refresh()
                area.show(_draw_screenful(history, _draw_facts(run)))
            else:
                print_line(*_headline(run), "  ", *labelled(run.final))
            time.sleep(_FOLLOW_PAUSE_SECONDS if is_terminal() else 4 * _FOLLOW_PAUSE_SECONDS)
    history.refresh()
    print_run(folder, history)


def _draw_screenful(history: History, facts: str) -> str:
    """As many of the plots as the terminal has lines for, above the facts."""
    room = shutil.get_terminal_size().lines - facts.count("\n") - 2
    plots = []
    for plot in _draw_curves(history, max(min(PLOT_HEIGHT, room - 2), 5)):
        room -= plot.count("\n") + 2
        if room >= 0:
            plots.append(plot)
    return "\n\n".join([*plots, facts])


def _losses(history: History) -> list[PlotSeries]:
    losses = {name: curve for name, curve in history.curves.items() if "loss" in name and len(curve)}
    return [PlotSeries.of(name, *curve.points(limit=plot_width())) for name, curve in losses.items()]


def _draw_curves(history: History, height: int) -> list[str]:
    losses = _losses(history)
    plots = [draw_plot("loss", losses, height=height)] if losses else []
    for name in in_reading_order(name for name in history.curves if "loss" not in name):
        series = [PlotSeries(name, history.curves[name])]
        plots.append(draw_plot(name, series, height=_SMALL_PLOT_HEIGHT, linear=name == "lr"))
    return plots


def _draw_facts(run: Outcome, *, with_reason: bool = True) -> str:
    summary, path = run.summary, str(run.folder.path)
    facts: dict[str, list[Part]] = {}
    if run.best_step:
        rule = ""
        if summary.monitor and summary.monitor not in summary.baseline:  # Its direction may not be obvious.
            rule = f", the {'highest' if higher_is_better(summary.monitor) else 'lowest'} {summary.monitor}"
        facts["best"] = [*labelled(run.best), Styled(f"  at step {run.best_step:,}{rule}", "dim")]
    if run.beats_baseline is not None:
        how = f"  by always predicting {' or '.join(map(formatting.baseline_name, summary.baseline))}"
        facts["baseline"] = [*labelled(summary.baseline), Styled(how, "dim")]
    if _accuracy_may_hide_a_class(run):
        facts["hint"] = ["accuracy hides a rare class; see val_auc, where chance is 0.5"]
    # Of the last weights' validation, the loss and the judging metric tell how far they are from the best.
    telling = ("val_loss", summary.monitor) if summary.monitor else ("val_loss", "val_accuracy", "val_rmse")
    shown = [name for name in run.best if run.best_step == summary.steps or name not in telling]
    if final := {name: value for name, value in run.final.items() if name not in shown}:
        facts["final" if run.state == "done" else "last"] = labelled(final)
    if with_reason and summary.reason:
        facts["reason"] = [summary.reason]
    # The times of a run that has not ended are only those of its last checkpoint.
    if summary.status != "running" and summary.steps and summary.train_seconds:
        facts["time"] = _times(summary)
    facts["folder"] = [Styled(path, "bold")]
    # Unlike one that diverged, a run that met a full disk can go on once there is room.
    if run.state in ("interrupted", "killed") or (summary.reason or "").startswith("cannot write"):
        facts["go on"] = [run.folder.resume_command]
    lines = [_headline(run), *([f"  {label:<10}", *parts] for label, parts in facts.items())]
    return render_lines(lines)


def _accuracy_may_hide_a_class(run: Outcome) -> bool:
    is_lopsided = (run.summary.baseline.get("val_accuracy") or 0) >= _LOPSIDED_SHARE
    return is_lopsided and run.beats_baseline is False and "val_auc" in run.best


def _headline(run: Outcome) -> list[Part]:
    state, summary = run.state, run.summary
    steps = counted(summary.steps, "step")
    if summary.steps < summary.total_steps:
        steps = f"{summary.steps:,} of {counted(summary.total_steps, 'step')}"
    mark, style, verdict = _STATES[state].text, f"bold {_STATES[state].style}", []
    if state == "done" and run.beats_baseline is False:
        mark, style = "!", "bold yellow"
        verdict = [Styled(f", and {formatting.NO_BETTER}", style)]
    name = Styled(f" {summary.name} ", "bold")
    return [Styled(mark, style), name, Styled(state, style), f": {steps}", *verdict]


def _times(summary: Summary) -> list[Part]:
    details = [formatting.speed(summary.steps, summary.train_seconds)]
    details += (
        [f"compiled in {formatting.duration(summary.compile_seconds)}"] if summary.compile_seconds else []
    )
    return [
        formatting.duration(summary.train_seconds),
        Styled("".join(f" · {each}" for each in details), "dim"),
    ]


def comparable_columns(runs: Sequence[Outcome], score: str | None) -> list[str]:
    """The metrics for a table of runs. `score` is what their sweep is ranked by, if they are of one."""
    # In a sweep that is ranked by something else than a loss, the losses may have different units.
    hidden = {"lr"} if score is None or score.endswith("loss") else {"lr", "loss", "val_loss"}
    return [name for name in table_columns(runs, score) if name not in hidden]


def print_run_list(runs: Sequence[Outcome], score: str | None = None) -> None:
    names = comparable_columns(runs, score)
    columns = [
        Column("run"),
        Column("status"),
        Column("steps", numeric=True),
        *(Column(name, numeric=True, optional=index > 0) for index, name in enumerate(names)),
        Column("time", numeric=True, optional=True),
        Column("started", optional=True),
    ]
    print_table(columns, [_row(run, names) for run in runs])


def _row(run: Outcome, names: Sequence[str]) -> list[Part]:
    summary = run.summary
    remaining = f"/{summary.total_steps:,}" if summary.steps < summary.total_steps else ""
    return [
        str(run.folder.path),
        state_cell(run.state, run.beats_baseline),
        f"{summary.steps:,}{remaining}",
        *map(run.cell, names),
        "" if summary.status == "running" else formatting.duration(summary.train_seconds),
        Styled(f"{summary.started_at:%Y-%m-%d %H:%M}", "dim"),
    ]

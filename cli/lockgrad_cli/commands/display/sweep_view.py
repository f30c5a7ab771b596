"""How a sweep came out, and the schedules of one that is only planned."""

import itertools
import shlex
from collections.abc import Sequence

from lockgrad.core.wording import counted, shortened
from lockgrad_cli.commands.display.plots import COLOURS, Series, draw_plot, plot_width, side_by_side
from lockgrad_cli.commands.display.run_view import STATE_STYLES
from lockgrad_cli.commands.display.tables import Column, print_table
from lockgrad_cli.commands.display.text import Part, Styled, print_line, print_note, print_remark, write
from lockgrad_cli.job.sweep import (
    Group,
    Plan,
    Result,
    SweepFolder,
    Trial,
    best_result,
    grouped,
    planned_rates,
)
from lockgrad_cli.job.updates import scheduled_rate
from lockgrad_cli.runs import Curve, in_reading_order, wording

_PLOTTED_RUNS = len(COLOURS) - 1
_PLOT_HEIGHT = 11
_SCHEDULE_HEIGHT = 8
_NARROWEST_SCHEDULE = 36


def print_sweep(plan: Plan, folder: SweepFolder, results: Sequence[Result]) -> None:
    groups, best = grouped(results), best_result(results)
    print_line()
    if best and best.score:
        _print_curves([group for group in groups if group.done][:_PLOTTED_RUNS], best.score.metric)
    _print_ranking(groups, plan.axes.seeds, best.score.metric if best and best.score else None)
    print_line()
    for result in results:
        if result.state == "failed":
            print_remark(Styled(f"✗ {result.trial.label}:", "bold red"), result.reason or "failed")
    if left := sum(result.state not in ("done", "failed") for result in results):
        unfinished = f"{left} of {counted(len(results), 'run')} left; the same command finishes the sweep"
        print_line(Styled("■ interrupted", "bold yellow"), f": {unfinished}")
    if best and best.folder:
        print_line(
            Styled("✓ best so far: " if left else "✓ best: ", "bold green"), Styled(best.trial.label, "bold")
        )
        print_line("  config   ", str(best.folder.config_path))
    print_line("  results  ", str(folder.results_path))
    if best:
        print_line("  report   ", f"trainer report {shlex.quote(str(folder.path))}")


def print_schedules(plan: Plan) -> None:
    """A small plot of each distinct schedule."""
    distinct: dict[str, Trial] = {}
    for trial in plan.trials:
        config = trial.config
        key = repr((config.scheduler or scheduled_rate(config), trial.total_steps, trial.steps_per_epoch))
        distinct.setdefault(key, trial)
    columns = max(1, min(plot_width() // _NARROWEST_SCHEDULE, len(distinct)))
    width = plot_width() // columns - 1
    plots = []
    for trial in distinct.values():
        title = shortened(trial.combination.label if len(distinct) > 1 else "lr", width)
        series = [Series(title, planned_rates(trial))]
        plots.append(draw_plot(title, series, height=_SCHEDULE_HEIGHT, linear=True, width=width))
    for start in range(0, len(plots), columns):
        write(side_by_side(plots[start : start + columns], width + 1) + "\n")
    if any(trial.config.scheduler and trial.config.scheduler.watches for trial in plan.trials):
        print_note("reduce_on_plateau lowers the rate when its metric stalls, which only training can show.")
    steps = counted(sum(trial.total_steps for trial in plan.trials), "step")
    print_line(f"Without --dry-run, this trains {counted(len(plan.trials), 'run')}: {steps} in all.")


def _print_curves(groups: Sequence[Group], scored: str) -> None:
    """The rates and the losses of the leading combinations, each by its best run."""
    histories = {group.label: folder.history() for group in groups if (folder := group.done[0].folder)}
    for metric in dict.fromkeys(["lr", scored.removeprefix("val_"), scored]):
        curves = {label: history.curves.get(metric, Curve()) for label, history in histories.items()}
        # One legend serves all the plots, and noisy losses are smoothed until they can be told apart.
        series = [
            Series(label, curve) if metric == "lr" else Series.of("", *curve.points(limit=plot_width() // 2))
            for label, curve in curves.items()
        ]
        write(draw_plot(metric, series, height=_PLOT_HEIGHT, linear=metric == "lr") + "\n")


def _print_ranking(groups: Sequence[Group], seeds: int, scored: str | None) -> None:
    found = itertools.chain.from_iterable(run.final for group in groups for run in group.done)
    others = [name for name in in_reading_order(found) if name not in (scored, "lr")]
    others.sort(key=lambda name: not name.startswith("val_"))
    columns = [
        Column("rank", numeric=True),
        Column(f"mean ± std of {seeds} seeds" if seeds > 1 else "run"),
        Column("val_loss" if scored == "val_loss" else f"late {scored or 'loss'}", numeric=True),
        *(Column(name, numeric=True, optional=True) for name in others),
        Column("status"),
    ]
    rows: list[list[Part]] = [
        [
            str(rank),
            Styled(group.label, "bold" if rank == 1 and group.done else ""),
            *(_spread(group, name) for name in (None, *others)),
            _state(group),
        ]
        for rank, group in enumerate(groups, start=1)
    ]
    print_table(columns, rows)


def _spread(group: Group, metric: str | None) -> str:
    if (spread := group.spread(metric)) is None:
        return ""
    return " ± ".join(wording.metric(metric or "score", value) for value in spread if value is not None)


def _state(group: Group) -> Part:
    count = sum(result.state == group.state for result in group.results)
    text = group.state if count == len(group.results) else f"{count} {group.state}"
    return Styled(text, STATE_STYLES.get(group.state, "dim"))

"""What `trainer sweep` draws: its progress, its ranking, and the schedules of a dry run."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence

from lockgrad.messages import counted, shortened
from lockgrad_cli.config import scheduled_rate
from lockgrad_cli.display.plots import COLOURS, PlotSeries, draw_plot, plot_width, side_by_side
from lockgrad_cli.display.runs import comparable_columns, state_cell
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import (
    LiveArea,
    Part,
    Styled,
    bar,
    is_terminal,
    print_line,
    print_notes,
    print_remark,
    print_warning,
    render_lines,
    write,
)
from lockgrad_cli.launcher.sweep import SweepObserver
from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.history import Curve
from lockgrad_cli.runs.metrics import is_training_loss
from lockgrad_cli.sweep.ranges import Range
from lockgrad_cli.sweep.results import Ranking, SeedGroup, SweepFolder, TrialResult
from lockgrad_cli.sweep.search import Search
from lockgrad_cli.sweep.trials import Sweep, Trial, planned_rates
from lockgrad_cli.system import shell_word

_MOST_BARS = 8
_PLOTTED_RUNS = len(COLOURS) - 1
_PLOT_HEIGHT = 11
_SCHEDULE_HEIGHT = 8
_NARROWEST_SCHEDULE = 36


def sweep_observer() -> SweepObserver:
    return LiveSweep() if is_terminal() else PlainSweep()


class _SweepProgress(SweepObserver):
    _ended = _total = 0

    def started(self, sweep: Sweep, total: int, left: int, jobs: int) -> None:
        self._total, self._ended = total, total - left
        facts = [counted(self._total, "run")]
        facts += [f"{self._ended:,} done before"] if self._ended else []
        facts += [f"{jobs} at a time"] if left else []
        with contextlib.suppress(OSError):
            print_line("Sweeping ", Styled(sweep.trials[0].config.name, "bold"), f": {', '.join(facts)}")

    def warning(self, text: str) -> None:
        print_warning(text)


class PlainSweep(_SweepProgress):
    def ended(self, result: TrialResult) -> None:
        self._ended += 1
        outcome = result.reason or ""
        if result.state in ("done", "pruned") and result.score:
            outcome = f"{result.score.metric} {formatting.metric(result.score.metric, result.score.value)}"
        with contextlib.suppress(OSError):
            print_line(
                f"[{self._ended}/{self._total}] {result.trial.label}  {result.state}  {outcome}".rstrip()
            )


class LiveSweep(_SweepProgress):
    def __init__(self) -> None:
        self._area = LiveArea()
        self._shares: dict[str, tuple[str, float]] = {}
        """The label of each trial that is running, and the share of its steps that are done."""
        self._states: Counter[str] = Counter()

    def started(self, sweep: Sweep, total: int, left: int, jobs: int) -> None:
        super().started(sweep, total, left, jobs)
        widest = plot_width() if sweep.space.trials else max(len(trial.label) for trial in sweep.trials)
        self._label_width = min(widest, plot_width() // 2)
        self._began, self._ended_before = time.monotonic(), self._ended
        self._draw()

    def stepped(self, trial: Trial, step: int) -> None:
        self._shares[trial.name] = trial.label, step / trial.total_steps
        self._draw()

    def ended(self, result: TrialResult) -> None:
        del self._shares[result.trial.name]
        self._ended += 1
        self._states[result.state] += 1
        self._draw()

    def stopped(self) -> None:
        self._area.close()

    def _draw(self) -> None:
        progress = self._ended + sum(share for _, share in self._shares.values())
        facts = [f"{self._ended}/{self._total} runs"]
        facts += [f"{self._states[state]} {state}" for state in ("pruned", "failed") if self._states[state]]
        if made := progress - self._ended_before:
            left = (time.monotonic() - self._began) * (self._total - progress) / made
            facts.append(f"{formatting.clock(left)} left")
        running = list(self._shares.values())[:_MOST_BARS]
        lines: list[list[Part]] = [
            *(self._bar(label, share, "") for label, share in running),
            self._bar("all", progress / self._total, "bold"),
            [Styled(" · ".join(facts), "dim")],
        ]
        with contextlib.suppress(OSError):
            self._area.show(render_lines(lines))

    def _bar(self, label: str, share: float, style: str) -> list[Part]:
        name = Styled(shortened(label, self._label_width).ljust(self._label_width + 1), style)
        return [name, *bar(share, plot_width() - self._label_width - 7), f" {int(100 * share):3}%"]


def print_sweep(ranking: Ranking, folder: SweepFolder) -> None:
    sweep, results, groups, best = ranking.sweep, ranking.results, ranking.groups, ranking.best
    leading = [group for group in groups if group.done]
    print_line()
    if leading:
        _print_curves(leading[:_PLOTTED_RUNS], sweep)
    if groups:
        _print_ranking(groups, sweep)
    print_line()
    for result in results:
        if result.state == "failed":
            print_remark(Styled(f"✗ {result.trial.label}:", "bold red"), result.reason or "failed")
    if left := folder.run_count - ranking.ended:
        unfinished = f"{left} of {counted(folder.run_count, 'run')} left; the same command finishes the sweep"
        print_line(Styled("■ interrupted", "bold yellow"), f": {unfinished}")
    if best and best.outcome:
        heading, label = "best so far: " if left else "best: ", Styled(best.trial.label, "bold")
        if leading[0].beats_baseline is False:
            caveat = Styled(f", but {formatting.NO_BETTER}", "bold yellow")
            print_line(Styled(f"! {heading}", "bold yellow"), label, caveat)
        else:
            print_line(Styled(f"✓ {heading}", "bold green"), label)
        print_line("  config   ", str(best.outcome.folder.config_path))
    print_line("  results  ", str(folder.results_path))
    if best:
        print_line("  predict  ", f"trainer predict {shell_word(folder.path)} DATA")
        print_line("  report   ", f"trainer report {shell_word(folder.path)}")


def print_ranges(search: Search) -> None:
    """What a search draws from, as it has understood its options."""
    print_line("Searching")
    for key, axis in search.space.axes.items():
        values = str(axis) if isinstance(axis, Range) else f"one of {', '.join(axis)}"
        print_line("  ", Styled(key.removeprefix("--"), "bold"), f": {values}")


def print_schedules(sweep: Sweep) -> None:
    """A small plot of each distinct schedule."""
    distinct: dict[str, Trial] = {}
    for trial in sweep.trials:
        config = trial.config
        key = repr((config.scheduler or scheduled_rate(config), trial.total_steps, trial.steps_per_epoch))
        distinct.setdefault(key, trial)
    columns = max(1, min(plot_width() // _NARROWEST_SCHEDULE, len(distinct)))
    width = plot_width() // columns - 1
    plots = []
    for trial in distinct.values():
        title = shortened(trial.combination.label if len(distinct) > 1 else "lr", width)
        series = [PlotSeries(title, planned_rates(trial))]
        plots.append(draw_plot(title, series, height=_SCHEDULE_HEIGHT, linear=True, width=width))
    for start in range(0, len(plots), columns):
        write(side_by_side(plots[start : start + columns], width + 1) + "\n")
    if any(trial.config.scheduler and trial.config.scheduler.watches for trial in sweep.trials):
        print_notes("reduce_on_plateau lowers the rate when its metric stalls, which only training can show.")
    steps = counted(sum(trial.total_steps for trial in sweep.trials), "step")
    print_line(f"Without --dry-run, this trains {counted(len(sweep.trials), 'run')}: {steps} in all.")


def _print_curves(groups: Sequence[SeedGroup], sweep: Sweep) -> None:
    """The rates and the scores of the leading combinations, each by its best run."""
    histories = {group.label: group.done[0].folder.history() for group in groups}
    logged = {name for history in histories.values() for name in history.curves}
    # The training loss is drawn only if it has the same units in every run.
    metrics = dict.fromkeys(["lr", sweep.metric.removeprefix("val_"), sweep.metric])
    for metric in filter(logged.__contains__, metrics):
        curves = {label: history.curves.get(metric, Curve()) for label, history in histories.items()}
        # One legend serves all the plots, and noisy losses are smoothed until they can be told apart.
        series = [
            PlotSeries(label, curve)
            if metric == "lr"
            else PlotSeries.of("", *curve.points(limit=plot_width() // 2))
            for label, curve in curves.items()
        ]
        write(draw_plot(metric, series, height=_PLOT_HEIGHT, linear=metric == "lr") + "\n")


def _print_ranking(groups: Sequence[SeedGroup], sweep: Sweep) -> None:
    seeds, scored = sweep.space.seeds, sweep.metric
    runs = [run for group in groups for run in group.done]
    others = [name for name in comparable_columns(runs, scored) if name != scored]
    columns = [
        Column("rank", numeric=True),
        Column(f"mean ± std of {seeds} seeds" if seeds > 1 else "run"),
        Column(f"late {scored}" if is_training_loss(scored) else scored, numeric=True),
        *(Column(name, numeric=True, optional=True) for name in others),
        Column("status"),
    ]
    rows: list[list[Part]] = [
        [
            str(rank) if group.spread(scored) else "",
            Styled(group.label, "bold" if rank == 1 and group.done else ""),
            *(_spread(group, name) for name in (scored, *others)),
            _state(group),
        ]
        for rank, group in enumerate(groups, start=1)
    ]
    print_table(columns, rows)


def _spread(group: SeedGroup, column: str) -> str:
    if (spread := group.spread(column)) is None:
        return ""
    values = [spread.mean] if column == "baseline" else [spread.mean, spread.deviation]
    return " ± ".join(formatting.metric(spread.metric, value) for value in values if value is not None)


def _state(group: SeedGroup) -> Part:
    count = sum(result.state == group.state for result in group.results)
    text, style = state_cell(group.state, group.beats_baseline)
    return Styled(text if count == len(group.results) else f"{count} {text}", style)

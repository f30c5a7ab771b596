"""The table of `trainer runs`."""

from collections.abc import Sequence
from pathlib import Path

from lockgrad_cli.commands.display.run_view import STATE_STYLES
from lockgrad_cli.commands.display.tables import Column, print_table
from lockgrad_cli.commands.display.text import Part, Styled
from lockgrad_cli.runs import Summary, in_reading_order, wording


def print_run_list(runs: Sequence[tuple[Path, str, Summary]]) -> None:
    """Each run is its folder, its state and its summary."""
    metrics = in_reading_order(name for *_, summary in runs for name in summary.final if name != "lr")
    # A narrow terminal loses columns from the right, and the validation metrics say the most.
    metrics.sort(key=lambda name: not name.startswith("val_"))
    columns = [
        Column("run"),
        Column("status"),
        Column("steps", numeric=True),
        *(Column(name, numeric=True, optional=index > 0) for index, name in enumerate(metrics)),
        Column("time", numeric=True, optional=True),
        Column("started", optional=True),
    ]
    print_table(columns, [_row(path, state, summary, metrics) for path, state, summary in runs])


def _row(path: Path, state: str, summary: Summary, metrics: Sequence[str]) -> list[Part]:
    remaining = f"/{summary.total_steps:,}" if summary.steps < summary.total_steps else ""
    return [
        str(path),
        Styled(state, STATE_STYLES[state]),
        f"{summary.steps:,}{remaining}",
        *(wording.metric(name, summary.final[name]) if name in summary.final else "" for name in metrics),
        "" if summary.status == "running" else wording.duration(summary.train_seconds),
        Styled(f"{summary.started_at:%Y-%m-%d %H:%M}", "dim"),
    ]

"""The table of `trainer runs`."""

from collections.abc import Sequence

from lockgrad_cli.commands.display.run_view import state_cell
from lockgrad_cli.commands.display.tables import Column, print_table
from lockgrad_cli.commands.display.text import Part, Styled
from lockgrad_cli.runs import wording
from lockgrad_cli.runs.ranking import Outcome, table_columns


def print_run_list(runs: Sequence[Outcome], score: str | None = None) -> None:
    """`score` is what the runs' sweep is ranked by: a loss, unless their losses cannot be compared."""
    hidden = {"lr"} if score is None or score.endswith("loss") else {"lr", "loss", "val_loss"}
    names = [name for name in table_columns(runs, score) if name not in hidden]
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
        "" if summary.status == "running" else wording.duration(summary.train_seconds),
        Styled(f"{summary.started_at:%Y-%m-%d %H:%M}", "dim"),
    ]

"""`trainer report`."""

from pathlib import Path

import click

from lockgrad.messages import counted
from lockgrad_cli import system
from lockgrad_cli.commands.options import PATH, UserPath, force_option, set_option
from lockgrad_cli.commands.results import threshold_option
from lockgrad_cli.display.terminal import Styled, print_line, print_warning
from lockgrad_cli.report.findings import ReportOptions
from lockgrad_cli.report.writing import write_report

EXAMPLES = """\b
Examples:
  trainer report runs/churn
  trainer report runs/churn --data test.csv --threshold 0.2
  trainer report runs/first runs/second
  trainer report runs/my-sweep --out sweep.html
"""


@click.command("report", epilog=EXAMPLES)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--out",
    type=UserPath(path_type=Path, dir_okay=False),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
@click.option(
    "--data", type=PATH, metavar="FILE", help="Score the model on this, and not on its held-out rows."
)
@click.option("--labels", type=PATH, metavar="FILE", help="The labels of IDX pictures in --data.")
@threshold_option
@set_option
@force_option
def report_command(
    runs: tuple[Path, ...],
    out: Path,
    data: Path | None,
    labels: Path | None,
    threshold: float | None,
    overrides: tuple[str, ...],
    force: bool,
) -> None:
    """Write one self-contained HTML page: how good the model is, in plain words and charts, and its training.

    Each RUN is a run folder, or a folder of runs such as a sweep's. Several runs are compared, and the page
    leads with the best one's model if they can be ranked.
    """
    if labels and not data:
        raise click.UsageError("--labels goes with --data")
    paths = [path for run in runs for path in system.matching(run)]
    count = write_report(
        paths, out, ReportOptions(data, labels, threshold, overrides), print_warning, force=force
    )
    print_line(f"Wrote a report of {counted(count, 'run')} to ", Styled(str(out), "bold"))

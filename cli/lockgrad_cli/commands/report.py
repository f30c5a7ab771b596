"""`trainer report`."""

from pathlib import Path

import click

from lockgrad.messages import counted
from lockgrad_cli.commands.options import PATH, force_option
from lockgrad_cli.display.terminal import Styled, print_line, print_warning
from lockgrad_cli.sweep.report import write_report

EXAMPLES = """\b
Examples:
  trainer report runs/first runs/second
  trainer report runs/my-sweep --out sweep.html
"""


@click.command("report", epilog=EXAMPLES)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--out",
    type=click.Path(path_type=Path, dir_okay=False),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
@force_option
def report_command(runs: tuple[Path, ...], out: Path, force: bool) -> None:
    """Write one self-contained HTML page: the runs' scores, their curves, and where their configs differ.

    Each RUN is a run folder, or a folder of runs such as a sweep's, whose runs are listed best first.
    """
    count = write_report(runs, out, print_warning, force=force)
    print_line(f"Wrote a report of {counted(count, 'run')} to ", Styled(str(out), "bold"))

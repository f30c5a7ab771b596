"""`trainer show`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import json_option, run_argument
from lockgrad_cli.display.runs import follow_run, print_run
from lockgrad_cli.display.terminal import print_json
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.ranking import Outcome

EXAMPLES = """\b
Examples:
  trainer show runs/first
  trainer show runs/first --follow
"""


@click.command("show", epilog=EXAMPLES)
@run_argument
@click.option(
    "-f", "--follow", is_flag=True, help="Keep drawing until the run ends. Ctrl-C leaves it running."
)
@json_option
def command(run: Path, follow: bool, as_json: bool) -> None:
    """Plot the losses, the validation metrics and the rate of the run in the folder RUN."""
    if follow and as_json:
        raise click.UsageError("give either --follow or --json, not both")
    folder = RunFolder.open(run)
    if as_json:
        print_json(Outcome.of(folder).describe())
    elif follow:
        follow_run(folder)
    else:
        print_run(folder, folder.history())

"""`trainer runs` and `trainer show`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, json_option, run_argument
from lockgrad_cli.display.runs import follow_run, print_run, print_run_list
from lockgrad_cli.display.terminal import print_json, print_line, print_warning
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import DEFAULT_PARENT, RunFolder, find_runs
from lockgrad_cli.runs.ranking import Outcome, ranking_metric, read_outcomes

RUNS_EXAMPLES = """\b
Examples:
  trainer runs
  trainer runs experiments --json
"""
SHOW_EXAMPLES = """\b
Examples:
  trainer show runs/first
  trainer show runs/first --follow
"""


@click.command("runs", epilog=RUNS_EXAMPLES)
@click.argument("folder", type=PATH, default=DEFAULT_PARENT)
@json_option
def runs_command(folder: Path, as_json: bool) -> None:
    """List the runs in FOLDER (default: runs), the newest last.

    The validation metrics are those of the weights that `trainer predict` uses.

    A run is shown as `killed` if its process ended without saying so. `trainer resume` goes on with it.
    """
    if folder != DEFAULT_PARENT and not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    runs = sorted(read_outcomes(find_runs(folder), print_warning), key=lambda run: run.summary.started_at)
    if as_json:
        print_json([run.describe() for run in runs])
    elif runs:
        print_run_list(runs, ranking_metric(folder))
    else:
        print_line(f"There are no runs in {folder}. `trainer run config.yaml` starts one.")


@click.command("show", epilog=SHOW_EXAMPLES)
@run_argument
@click.option(
    "-f", "--follow", is_flag=True, help="Keep drawing until the run ends. Ctrl-C leaves it running."
)
@json_option
def show_command(run: Path, follow: bool, as_json: bool) -> None:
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

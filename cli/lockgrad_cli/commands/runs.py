"""`trainer runs`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import json_option
from lockgrad_cli.display.runs import print_run_list
from lockgrad_cli.display.terminal import print_json, print_line, print_warning
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import DEFAULT_PARENT, RunFolder, find_runs
from lockgrad_cli.runs.ranking import Outcome

EXAMPLES = """\b
Examples:
  trainer runs
  trainer runs experiments --json
"""


@click.command("runs", epilog=EXAMPLES)
@click.argument("folder", type=click.Path(path_type=Path), default=DEFAULT_PARENT)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """List the runs in FOLDER (default: runs), the newest last.

    The validation metrics are those of the weights that `trainer predict` uses.

    A run is shown as `killed` if its process ended without saying so. `trainer resume` goes on with it.
    """
    if folder != DEFAULT_PARENT and not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    runs = []
    for path in find_runs(folder):
        try:
            runs.append(Outcome.of(RunFolder.open(path)))
        except InputError as error:
            print_warning(str(error))
    runs.sort(key=lambda run: run.summary.started_at)
    if as_json:
        print_json([run.describe() for run in runs])
    elif runs:
        print_run_list(runs, _sweep_metric(folder))
    else:
        print_line(f"There are no runs in {folder}. `trainer run config.yaml` starts one.")


def _sweep_metric(folder: Path) -> str | None:
    if not (folder / "sweep.json").exists():
        return None
    from lockgrad_cli.sweep.results import ranking_metric  # Other folders need not wait for the engine.

    return ranking_metric(folder)

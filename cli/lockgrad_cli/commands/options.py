"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Any

import click

from lockgrad_cli import system


class UserPath(click.Path):
    """A path that may start with `~` on every system."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(system.expanded(Path(value)), param, ctx)


PATH = UserPath(path_type=Path)

job_argument = click.argument("job", type=PATH)


def _one_run(context: click.Context, parameter: click.Parameter, path: Path) -> Path:
    from lockgrad_cli.display.terminal import print_notes
    from lockgrad_cli.runs.sweeps import winning_run

    run, note = winning_run(path)
    if note:
        print_notes(note)
    return run


run_argument = click.argument("run", type=PATH, callback=_one_run)
"""A run's folder, or a sweep's, which stands for its best run."""

set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change one key of the config, such as optimizer.learning_rate=3e-4. May be repeated.",
)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else."
)

force_option = click.option(
    "--force", is_flag=True, help="Replace the output file even if it is not an earlier result of this kind."
)

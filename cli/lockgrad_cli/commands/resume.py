"""`trainer resume`."""

from pathlib import Path

import click

from lockgrad_cli.commands.display import progress_observer
from lockgrad_cli.commands.options import run_argument, set_option
from lockgrad_cli.commands.run import train
from lockgrad_cli.job.interrupts import catching_interrupts
from lockgrad_cli.job.resume import reopened_run
from lockgrad_cli.runs import RunFolder

EXAMPLES = """\b
Examples:
  trainer resume runs/first
  trainer resume runs/first --set train.epochs=40
  trainer resume runs/first --set data.path=moved/data.npz
"""


@click.command("resume", epilog=EXAMPLES)
@run_argument
@set_option
def command(run: Path, overrides: tuple[str, ...]) -> None:
    """Go on with the run in the folder RUN from its last checkpoint, as if it had never stopped.

    The length, the rates and the mode may change. The data, the seed, the network, the loss and the
    optimizer's type may not.
    """
    observer = progress_observer()
    with RunFolder.open(run).lock() as folder:
        record = reopened_run(folder, overrides, observer)
        with catching_interrupts() as interrupt:
            train(record, observer, interrupt)

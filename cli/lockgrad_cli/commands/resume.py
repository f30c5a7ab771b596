"""`trainer resume`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import run_argument, set_option
from lockgrad_cli.commands.ranks import launched_team, observer_for
from lockgrad_cli.commands.run import train, train_on_own_ranks
from lockgrad_cli.config import load_config
from lockgrad_cli.launcher.run import checked_resumed_run, starts_own_ranks, try_device
from lockgrad_cli.train.interrupts import catching_interrupts
from lockgrad_cli.train.run import lock_on_leader, resume_run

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

    The length, the rates, the mode and the devices may change. The data, the seed, the network, the loss
    and the optimizer's type may not.
    """
    with launched_team() as group, lock_on_leader(run, group) as folder:
        config = load_config(folder.config_path, overrides)
        if starts_own_ranks(config, group):
            folder.close()  # Rank 0 takes the lock.
            train_on_own_ranks(config, checked_resumed_run(folder, overrides))
            return
        observer = observer_for(group)
        resumed = resume_run(folder, overrides, observer, group, try_device)
        with catching_interrupts() as interrupt:
            train(resumed, observer, interrupt)

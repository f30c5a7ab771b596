"""`trainer run`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from lockgrad_cli.commands.display import print_ending, progress_observer
from lockgrad_cli.commands.display.profile_view import print_profile
from lockgrad_cli.commands.options import job_argument, set_option
from lockgrad_cli.config import load_config
from lockgrad_cli.job.interrupts import Interrupt, InterruptedRunError, catching_interrupts
from lockgrad_cli.job.launch import load_data, new_run
from lockgrad_cli.job.loop import Loop
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.profile import Profile, require_profilable
from lockgrad_cli.job.record import Record
from lockgrad_cli.job.training import Training
from lockgrad_cli.runs import refuse_if_occupied

EXAMPLES = """\b
Examples:
  trainer run config.yaml
  trainer run config.yaml --set optimizer.lr=3e-4 --out runs/slower
  trainer run config.toml --set mode=eager --set train.steps=10
"""


@click.command("run", epilog=EXAMPLES)
@job_argument
@set_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The run folder, which must hold nothing. Default: a new one under runs/.",
)
@click.option(
    "--profile", is_flag=True, help="Time each kernel of the compiled step, and list them at the end."
)
def command(job: Path, overrides: tuple[str, ...], out: Path | None, profile: bool) -> None:
    """Train the job that JOB, a YAML or TOML file, describes.

    Ctrl-C saves a checkpoint, from which `trainer resume` goes on.
    """
    config = load_config(job, overrides)
    if out is not None:
        refuse_if_occupied(out)
    if profile:
        require_profilable(config)
    observer, dataset = progress_observer(), load_data(config)
    with catching_interrupts() as interrupt:
        record = new_run(config, dataset, out, observer)
        with _profiling(record.training) if profile else contextlib.nullcontext():
            train(record, observer, interrupt)


@contextlib.contextmanager
def _profiling(training: Training) -> Iterator[None]:
    profile = Profile(training)
    try:
        yield
    finally:
        print_profile(profile.kernels(), training.steps_done)


def train(record: Record, observer: Observer, interrupt: Interrupt) -> None:
    """Run the loop, let go of the folder, and show how the run ended."""
    try:
        Loop(record, observer, interrupt).run()
    except InterruptedRunError as interrupted:
        raise click.exceptions.Exit(interrupted.exit_code) from None
    finally:
        record.folder.close()  # If a full disk kept the summary at `running`, the lock would confirm it.
        with contextlib.suppress(OSError):  # A closed terminal must not change the exit code.
            print_ending(record.folder)

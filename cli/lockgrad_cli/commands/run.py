"""`trainer run`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from lockgrad_cli.commands.options import job_argument, set_option
from lockgrad_cli.commands.ranks import launched_team, observer_for
from lockgrad_cli.commands.startup import INTERRUPTED
from lockgrad_cli.config import JobConfig, load_config
from lockgrad_cli.display.profile import print_profile
from lockgrad_cli.display.progress import progress_observer
from lockgrad_cli.display.runs import print_ending
from lockgrad_cli.display.terminal import render, write
from lockgrad_cli.distributed.devices import require_runnable
from lockgrad_cli.launcher.run import (
    RunOnRanks,
    RunOpener,
    checked_new_run,
    preflight_new_run,
    starts_own_ranks,
)
from lockgrad_cli.runs.folder import RunFolder, refuse_if_occupied
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError, catching_interrupts
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.profile import Profile, require_profilable
from lockgrad_cli.train.run import Run, new_run
from lockgrad_cli.train.trainer import Trainer

EXAMPLES = """\b
Examples:
  trainer run config.yaml
  trainer run config.yaml --set optimizer.lr=3e-4 --out runs/slower
  trainer run config.toml --set mode=eager --set train.steps=10
  trainer run config.yaml --set "parallel={strategy: data, devices: 4}"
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
    with launched_team() as group:
        config = load_config(job, overrides)
        if out is not None:
            group.run_on_leader(lambda: refuse_if_occupied(out))
        if profile:
            require_profilable(config)
        if starts_own_ranks(config, group):
            train_on_own_ranks(config, checked_new_run(config, out))
            return
        require_runnable(config, group)  # Large data is slow to load, and a refusal should not wait for it.
        observer, dataset = observer_for(group), load_data(config)
        with catching_interrupts() as interrupt:
            with _ending(lambda: None), interrupt.at_once(group.size == 1):
                run = new_run(config, dataset, out, observer, group, preflight_new_run)
            with _profiling(run.trainer) if profile else contextlib.nullcontext():
                train(run, observer, interrupt)


@contextlib.contextmanager
def _profiling(trainer: Trainer) -> Iterator[None]:
    profile = Profile(trainer)
    try:
        yield
    finally:
        print_profile(profile.kernels(), profile.steps)


def train(run: Run, observer: Observer, interrupt: Interrupt) -> None:
    """Run the loop, let go of the folder, and show how the run ended."""
    with _ending(lambda: run.folder if run.trainer.group.is_leader else None), run.folder:
        run.train(observer, interrupt)


def train_on_own_ranks(config: JobConfig, opener: RunOpener) -> None:
    with catching_interrupts() as interrupt:
        run = RunOnRanks(config.parallel.devices, progress_observer(), interrupt)
        with _ending(lambda: run.folder), interrupt.at_once():
            run.train(opener)


@contextlib.contextmanager
def _ending(opened: Callable[[], RunFolder | None]) -> Iterator[None]:
    """Shows how the run ended: in one line if training never began. `opened` gives the folder to show."""
    try:
        yield
    except InterruptedRunError as interrupted:
        if interrupted.has_trained:
            _show(opened())
        else:
            _show_early_interruption(opened())
        raise click.exceptions.Exit(interrupted.exit_code) from None
    except BaseException:
        _show(opened())
        raise
    _show(opened())


def _show(folder: RunFolder | None) -> None:
    with contextlib.suppress(OSError):  # A closed terminal must not change the exit code.
        if folder:
            print_ending(folder)


def _show_early_interruption(folder: RunFolder | None) -> None:
    if folder:
        folder.mark_interrupted()
    advice = f" To go on: {folder.resume_command}" if folder else ""
    with contextlib.suppress(OSError):
        write(render([INTERRUPTED, advice], sys.stderr), sys.stderr)

"""`trainer run` and `trainer resume`, in one process or on the ranks of a user's `mpiexec` or `srun`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from lockgrad_cli.commands.failures import reported_failures
from lockgrad_cli.commands.options import PATH, job_argument, set_option
from lockgrad_cli.commands.startup import INTERRUPTED
from lockgrad_cli.config import JobConfig, load_config
from lockgrad_cli.display.profile import print_profile
from lockgrad_cli.display.progress import progress_observer
from lockgrad_cli.display.runs import print_ending
from lockgrad_cli.display.terminal import render, write
from lockgrad_cli.distributed.devices import require_runnable
from lockgrad_cli.distributed.process_group import (
    PATIENCE_SECONDS,
    SINGLE_PROCESS,
    FailureChannel,
    FailureReport,
    ProcessGroup,
    init_process_group,
    launched_ranks,
)
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.launcher.run import (
    RunOnRanks,
    RunOpener,
    checked_new_run,
    checked_resumed_run,
    preflight_new_run,
    starts_own_ranks,
    try_device,
)
from lockgrad_cli.runs.folder import RunFolder, refuse_if_occupied
from lockgrad_cli.runs.sweeps import is_sweep
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError, catching_interrupts
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.profile import Profile, require_profilable
from lockgrad_cli.train.run import Run, lock_on_leader, new_run, resume_run
from lockgrad_cli.train.trainer import Trainer

RUN_EXAMPLES = """\b
Examples:
  trainer run config.yaml
  trainer run config.yaml --set optimizer.lr=3e-4 --out runs/slower
  trainer run config.toml --set mode=eager --set train.steps=10
  trainer run config.yaml --set "parallel={strategy: data, devices: 4}"
"""
RESUME_EXAMPLES = """\b
Examples:
  trainer resume runs/first
  trainer resume runs/first --set train.epochs=40
  trainer resume runs/first --set data.path=moved/data.npz
"""


@click.command("run", epilog=RUN_EXAMPLES)
@job_argument
@set_option
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="The run folder, which must hold nothing. Default: a new one under runs/.",
)
@click.option(
    "--profile", is_flag=True, help="Time each kernel of the compiled step, and list them by layer."
)
def run_command(job: Path, overrides: tuple[str, ...], out: Path | None, profile: bool) -> None:
    """Train the job that JOB, a YAML or TOML file, describes.

    Ctrl-C saves a checkpoint, from which `trainer resume` goes on.
    """
    with _launched_group() as group:
        config = load_config(job, overrides)
        if out is not None:
            group.run_on_leader(lambda: refuse_if_occupied(out))
        if profile:
            require_profilable(config)
        if starts_own_ranks(config, group):
            _train_on_own_ranks(config, checked_new_run(config, out))
            return
        require_runnable(config, group)  # Large data is slow to load, and a refusal should not wait for it.
        observer, dataset = _observer_for(group), load_data(config)
        with catching_interrupts() as interrupt:
            with _ending(lambda: None), interrupt.at_once(group.size == 1):
                run = new_run(config, dataset, out, observer, group, preflight_new_run)
            with _profiling(run.trainer) if profile else contextlib.nullcontext():
                _train(run, observer, interrupt)


@click.command("resume", epilog=RESUME_EXAMPLES)
@click.argument("run", type=PATH)
@set_option
def resume_command(run: Path, overrides: tuple[str, ...]) -> None:
    """Go on with the run in the folder RUN from its last checkpoint, as if it had never stopped.

    The length, the rates, the mode and the devices may change. The data, the seed, the network, the loss
    and the optimizer's type may not.
    """
    if is_sweep(run):
        raise InputError(f"{run} is a sweep: its `trainer sweep` command goes on with it, or name one run")
    with _launched_group() as group, lock_on_leader(run, group) as folder:
        config = load_config(folder.config_path, overrides)
        if starts_own_ranks(config, group):
            folder.close()  # Rank 0 takes the lock.
            _train_on_own_ranks(config, checked_resumed_run(folder, overrides))
            return
        observer = _observer_for(group)
        resumed = resume_run(folder, overrides, observer, group, try_device)
        with catching_interrupts() as interrupt:
            _train(resumed, observer, interrupt)


@contextlib.contextmanager
def _profiling(trainer: Trainer) -> Iterator[None]:
    profile = Profile(trainer)
    try:
        yield
    finally:
        print_profile(profile.kernels(), profile.steps)


def _train(run: Run, observer: Observer, interrupt: Interrupt) -> None:
    """Trains, releases the folder's lock, and shows how the run ended."""
    with _ending(lambda: run.folder if run.trainer.group.is_leader else None), run.folder:
        run.train(observer, interrupt)


def _train_on_own_ranks(config: JobConfig, opener: RunOpener) -> None:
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
        folder.mark_ended("interrupted")
    advice = f" To go on: {folder.resume_command}" if folder else ""
    with contextlib.suppress(OSError):
        write(render([INTERRUPTED, advice], sys.stderr), sys.stderr)


@contextlib.contextmanager
def _launched_group() -> Iterator[ProcessGroup]:
    """The launcher's ranks, or this process alone. An error on any of them is printed once, and ends all."""
    if launched_ranks() == 1:
        yield SINGLE_PROCESS
        return
    group = init_process_group()
    failures = FailureChannel(group)
    try:
        yield group
    except click.exceptions.Exit:
        raise  # All the ranks stop together.
    except BaseException as error:
        failure = failures.judge(error)
        exit_code = _print_failure(failure) if failure.reports else TrainerError.exit_code
        if failure.unanimous:
            raise click.exceptions.Exit(group.broadcast(exit_code)) from None
        if not failure.reports:
            time.sleep(2 * PATIENCE_SECONDS)  # Time for the reporting rank to print its error.
        failures.abort(exit_code)


def _observer_for(group: ProcessGroup) -> Observer:
    return progress_observer() if group.is_leader else Observer()


def _print_failure(failure: FailureReport) -> int:
    try:
        with reported_failures():
            raise failure.error
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except OSError:  # Nobody is left to read it.
        return TrainerError.exit_code

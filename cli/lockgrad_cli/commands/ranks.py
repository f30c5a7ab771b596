"""What `run` and `resume` share when a user's `mpiexec` or `srun` has started them."""

import contextlib
import time
from collections.abc import Iterator

import click

from lockgrad_cli.commands.failures import reported_failures
from lockgrad_cli.display.progress import progress_observer
from lockgrad_cli.distributed.process_group import (
    PATIENCE_SECONDS,
    SINGLE_PROCESS,
    FailureChannel,
    FailureReport,
    ProcessGroup,
    init_process_group,
    launched_ranks,
)
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.train.observer import Observer


@contextlib.contextmanager
def launched_team() -> Iterator[ProcessGroup]:
    """The launcher's ranks, or this process alone. An error on any of them is printed once, and ends all."""
    if launched_ranks() == 1:
        yield SINGLE_PROCESS
        return
    group = init_process_group()
    failures = FailureChannel(group)
    try:
        yield group
    except click.exceptions.Exit:
        raise  # They have agreed to stop.
    except BaseException as error:
        verdict = failures.judge(error)
        exit_code = _report(verdict) if verdict.reports else TrainerError.exit_code
        if verdict.unanimous:
            raise click.exceptions.Exit(group.broadcast(exit_code)) from None
        if not verdict.reports:
            time.sleep(2 * PATIENCE_SECONDS)  # The rank that reports must have its say.
        failures.abort(exit_code)


def observer_for(group: ProcessGroup) -> Observer:
    return progress_observer() if group.is_leader else Observer()


def _report(verdict: FailureReport) -> int:
    try:
        with reported_failures():
            raise verdict.error
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except OSError:  # Nobody is left to read it.
        return TrainerError.exit_code

"""What `run` and `resume` share when a user's `mpiexec` or `srun` has started them."""

import contextlib
import time
from collections.abc import Iterator

import click

from lockgrad_cli.commands.display import progress_observer
from lockgrad_cli.commands.failures import reported_failures
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.job.observer import Observer
from lockgrad_cli.job.ranks.failing import PATIENCE_SECONDS, Failures, Verdict
from lockgrad_cli.job.ranks.mpi import join, launched_ranks
from lockgrad_cli.job.ranks.team import ALONE, Team


@contextlib.contextmanager
def launched_team() -> Iterator[Team]:
    """The launcher's ranks, or this process alone. An error on any of them is printed once, and ends all."""
    if launched_ranks() == 1:
        yield ALONE
        return
    team = join()
    failures = Failures(team)
    try:
        yield team
    except click.exceptions.Exit:
        raise  # They have agreed to stop.
    except BaseException as error:
        verdict = failures.judge(error)
        exit_code = _report(verdict) if verdict.reports else TrainerError.exit_code
        if verdict.unanimous:
            raise click.exceptions.Exit(team.agreed(exit_code)) from None
        if not verdict.reports:
            time.sleep(2 * PATIENCE_SECONDS)  # The rank that reports must have its say.
        failures.abort(exit_code)


def observer_for(team: Team) -> Observer:
    return progress_observer() if team.leads else Observer()


def _report(verdict: Verdict) -> int:
    try:
        with reported_failures():
            raise verdict.error
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except OSError:  # Nobody is left to read it.
        return TrainerError.exit_code

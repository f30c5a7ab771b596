"""Failures as a message and an exit code, never as a traceback."""

import contextlib
import signal
from collections.abc import Iterator
from typing import NoReturn

import click

from lockgrad.errors import LockgradError
from lockgrad_cli.commands.startup import INTERRUPTED
from lockgrad_cli.errors import InputError, TrainerError


@contextlib.contextmanager
def reported_failures() -> Iterator[None]:
    try:
        yield
    except TrainerError as error:
        _fail(str(error), error.exit_code)
    except LockgradError as error:
        _fail(str(error), InputError.exit_code)
    except MemoryError as error:
        _fail(f"the machine ran out of memory. {error}".strip(), TrainerError.exit_code)
    except BrokenPipeError:
        raise  # The reader went away, as `head` does; click ends quietly.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}", TrainerError.exit_code)
    except KeyboardInterrupt:
        click.echo(INTERRUPTED, err=True)
        raise click.exceptions.Exit(128 + signal.SIGINT) from None


def _fail(message: str, exit_code: int) -> NoReturn:
    from lockgrad_cli.display.terminal import print_error

    print_error(message)
    raise click.exceptions.Exit(exit_code)

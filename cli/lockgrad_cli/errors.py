"""The errors that end a command with a message and an exit code, not with a traceback."""

import importlib.util
from typing import Any

from lockgrad.messages import install_advice


class TrainerError(Exception):
    """The job began and failed."""

    exit_code = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """A rank sends its error to another process. By default that would run a subclass's `__init__`."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class InputError(TrainerError):
    """A config, a data file or an argument is refused; nothing was trained or lost."""

    exit_code = 2


def missing_package(extra: str, *packages: str) -> str | None:
    """Words for the first of an extra's packages that is not installed, with the command that installs it."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            return f"the {package} package; {install_advice(extra)}"
    return None

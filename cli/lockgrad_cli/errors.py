"""The errors that end a command with a message and an exit code, not with a traceback."""


class TrainerError(Exception):
    """The job began and failed."""

    exit_code = 1


class InputError(TrainerError):
    """A config, a data file or an argument is refused; nothing was trained or lost."""

    exit_code = 2

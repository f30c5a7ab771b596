"""One process to a folder. The system lets go of the lock when its holder ends, however it ends."""

import fcntl
import os
import time
from pathlib import Path

from lockgrad_cli.errors import InputError

LOCK_NAME = ".lock"

# `is_locked` holds the lock for an instant, which must not pass for a running job.
_ATTEMPTS = 10
_PAUSE_SECONDS = 0.02

_held: set["FolderLock"] = set()


class FolderLock:
    """Takes the folder's lock, or raises InputError if another process has it."""

    def __init__(self, folder: Path) -> None:
        try:
            self._file = (folder / LOCK_NAME).open("ab")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from error
        for _ in range(_ATTEMPTS):
            if _try_lock(self._file.fileno(), fcntl.LOCK_EX):
                _held.add(self)
                return
            time.sleep(_PAUSE_SECONDS)
        self._file.close()
        raise InputError(f"{folder} is in use by another process; wait for it to end, or stop it")

    def release(self) -> None:
        _held.discard(self)
        self._file.close()


def is_locked(folder: Path) -> bool:
    try:
        with (folder / LOCK_NAME).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def holds_anything(folder: Path) -> bool:
    """Whether it has more than a lock, which is all that a process that never got to write leaves."""
    return any(entry.name != LOCK_NAME for entry in folder.glob("*"))


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _close_inherited() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent has ended."""
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_close_inherited)

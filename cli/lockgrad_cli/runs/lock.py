"""The lock that gives a folder one writer. It is released when its process ends, even by a kill.

It is the system's own: `flock`, or `LockFileEx` on Windows. On a file system without them, filelock writes
the holder's host and process id into the lock file, and takes the file over once that process is gone.
"""

import contextlib
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from lockgrad_cli import system
from lockgrad_cli.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

LOCK_NAME = ".lock"

# `is_locked` holds the lock for an instant, which must not pass for a running job.
_PATIENCE_SECONDS = 0.2


class FolderLock:
    """Takes the folder's lock, or raises InputError if another process has it."""

    def __init__(self, folder: Path) -> None:
        path = folder / LOCK_NAME
        try:
            if _is_held(path) is None and not _names_holder(path):
                path.unlink(missing_ok=True)  # It came from another file system, and would pass for held.
            self._lock = _acquired(path)
        except TimeoutError:
            advice = "wait for it to end, or stop it"
            if _names_holder(path):
                advice += f". If it ran on another host and has ended, delete {path}"
            raise InputError(f"{folder} is in use by another process; {advice}") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from error

    def release(self) -> None:
        self._lock.release()


def is_locked(folder: Path) -> bool:
    path = folder / LOCK_NAME
    if (held := _is_held(path)) is not None:
        return held
    try:
        if _names_holder(path):
            _acquired(path).release()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False


def holds_anything(folder: Path) -> bool:
    """Whether the folder has more than a lock file, which is all that a run killed at its start leaves."""
    return any(entry.name != LOCK_NAME for entry in folder.glob("*"))


def _is_held(path: Path) -> bool | None:
    """Whether a process holds the system's lock on the file; None if its file system has no such locks.

    filelock can only tell by taking the lock, which needs the right to write.
    """
    try:
        with path.open("rb") as file:
            return system.is_held(file)
    except OSError:
        return False


def _names_holder(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size > 0
    return False


def _acquired(path: Path) -> "BaseFileLock":
    from filelock import FileLock  # Commands that only read a run do not wait for it.

    lock = FileLock(path, thread_local=False)
    with warnings.catch_warnings(action="ignore"):  # It warns where it does without `flock`.
        lock.acquire(timeout=_PATIENCE_SECONDS)
    return lock

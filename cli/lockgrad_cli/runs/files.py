"""Atomic writes, which leave the old file if the process dies or the disk fills up; and JSON files."""

import contextlib
import json
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lockgrad_cli import system
from lockgrad_cli.errors import InputError, TrainerError


class FileInUseError(TrainerError):
    """Windows will not replace a file that a program such as Excel has open. The file is as it was."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an OSError, such as a full disk, into a TrainerError that names `path`."""
    try:
        yield
    except OSError as error:
        if system.may_be_in_use(error):
            cause = "another program has it open, or it is read-only; close it, and try again"
            raise FileInUseError(f"cannot write {path}: {cause}") from error
        raise TrainerError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def creating(path: Path) -> Iterator[None]:
    """Turns an OSError into an InputError: `path` is refused as a place for results."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}") from error


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, is to be written to and not replaced.
        with writing(path), path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    # The name is fixed, so that the next write takes over what a killed one left behind.
    partial = target.with_name(f".{target.name}.partial")
    with writing(path):
        try:
            with _named_when_whole(partial) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            system.patiently(lambda: partial.replace(target))
        finally:
            discard(partial)
    sync_folder(target.parent)


@contextlib.contextmanager
def _named_when_whole(path: Path) -> Iterator[BinaryIO]:
    """A new file that has no name while it is written, so that even SIGKILL leaves nothing of it.

    Where the system has no such files (O_TMPFILE is Linux's), it is at `path` from the start.
    """
    try:
        descriptor = os.open(path.parent, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o666)
    except OSError:
        descriptor = None
    with path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb") as file:
        yield file
        if descriptor is not None:
            path.unlink(missing_ok=True)
            # Given a descriptor, which an absolute path ignores, Python calls linkat and follows the link.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def remove(path: Path) -> None:
    """Deletes a file that must not stay, if there is one."""
    with writing(path):
        system.patiently(lambda: path.unlink(missing_ok=True))


def discard(path: Path) -> None:
    """Deletes a file that does no harm if it stays, as it must on Windows while a program has it open."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        path.unlink()


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder for one block, under its real path. A file in it that is still open then is no error."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def sync_folder(path: Path) -> None:
    """Makes a rename in the folder outlast a power cut, on the file systems that offer it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def json_text(value: object) -> str:
    """Indented JSON, with null for the NaN and the infinities that JSON cannot spell."""
    return json.dumps(_finite(value), indent=2, allow_nan=False) + "\n"


def read_json(path: Path) -> Any:
    try:
        return json.loads(system.patiently(path.read_bytes))  # A run may be replacing it.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

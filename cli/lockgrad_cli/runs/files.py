"""Files that are either whole or as they were, whenever the process or the disk gives out."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lockgrad_cli.errors import InputError, TrainerError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` in an error of the system's, such as a full disk."""
    try:
        yield
    except OSError as error:
        raise TrainerError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def creating(path: Path) -> Iterator[None]:
    """Refuses a place for results that cannot be made, before any work is done."""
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
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    sync_folder(target.parent)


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
        return json.loads(path.read_bytes())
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

"""Writing to a path that the user names, without replacing anything but an earlier result.

A command calls `check_output` before its work, and `write_output` after it.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lockgrad.backends import cache
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.files import atomic_file, creating
from lockgrad_cli.runs.folder import RunFolder

_SIGNATURE_BYTES = 1 << 16


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command writes."""

    name: str
    """Completes "does not look like ...", such as `a report`."""
    signature: bytes | None = None
    """A regular expression for the start of such a file. Without one, only `_receipt` identifies it."""


def check_output(
    path: Path | None, kind: OutputKind, *, force: bool = False, inputs: Iterable[Path | None] = ()
) -> None:
    """Raises InputError unless `path` is new, empty, a pipe or a device, or an earlier output of `kind`.

    `inputs` are files to keep whatever they hold. `force` allows any file to be replaced.
    """
    if path is None:
        return
    with creating(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file to write")
        if path.exists() and not path.is_file():
            return
        target = Path(os.path.realpath(path))
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot create {path}: {folder} is not a folder that you may write to")
        if not force and (objection := _objection(target, kind, inputs)):
            raise InputError(f"{path} {objection}; name another file, or add --force to replace it")


def write_output(path: Path, kind: OutputKind, pieces: Iterable[bytes]) -> None:
    """Replaces the file once all of it is made. A pipe or a device is written to as it is."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            stream.writelines(pieces)
        return
    with creating(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.writelines(pieces)
    # Without a usable cache folder, replacing this file may take --force.
    with contextlib.suppress(OSError, RuntimeError):
        receipt = _receipt_path(path)
        receipt.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        receipt.write_text(_receipt(path, kind), encoding="utf-8")


def _objection(target: Path, kind: OutputKind, inputs: Iterable[Path | None]) -> str | None:
    if run := _run_that_owns(target):
        return f"belongs to the run {run}"
    if not target.exists():
        return None
    if any(path is not None and path.exists() and path.samefile(target) for path in inputs):
        return "is this command's input, or data that the run trained or validated on"
    if target.stat().st_size == 0 or _is_of_kind(target, kind):
        return None
    return f"exists, and does not look like {kind.name}"


def _run_that_owns(target: Path) -> Path | None:
    """The run folder that has a use for this name, even if it has no such file yet."""
    for folder in map(RunFolder, target.parents):
        if folder.summary_path.is_file() and folder.config_path.is_file():
            own = [path for path in vars(folder).values() if isinstance(path, Path)]
            if target in own or target.is_relative_to(folder.checkpoints.path):
                return folder.path
    return None


def _is_of_kind(target: Path, kind: OutputKind) -> bool:
    with target.open("rb") as file:
        if kind.signature and re.match(kind.signature, file.read(_SIGNATURE_BYTES), re.DOTALL):
            return True
    try:
        return _receipt_path(target).read_text(encoding="utf-8") == _receipt(target, kind)
    except (OSError, RuntimeError):
        return False


def _receipt(path: Path, kind: OutputKind) -> str:
    """An output's kind and hash, kept in the cache folder: sampled rows look just like a user's own."""
    with path.open("rb") as file:
        return f"{kind.name} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _receipt_path(path: Path) -> Path:
    return cache.folder() / f"{hashlib.sha256(bytes(path.resolve())).hexdigest()}.receipt"

"""A run folder: creating one, opening one, and the names of its files."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from lockgrad_cli import system
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs.checkpoints import Checkpoints
from lockgrad_cli.runs.files import atomic_file, creating, read_json, sync_folder, write_text
from lockgrad_cli.runs.history import History
from lockgrad_cli.runs.lock import FolderLock, holds_anything, is_locked
from lockgrad_cli.runs.metrics import MetricsWriter, last_lines, metrics_of
from lockgrad_cli.runs.summary import Status, Summary, overwrite_summary, read_summary, write_summary

DEFAULT_PARENT = Path("runs")
SUMMARY_NAME = "summary.json"

_LONGEST_INNER_PATH = len("/checkpoints/.step-000000000.safetensors.partial")
# Windows takes these for devices, whatever follows a dot.
_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|(com|lpt)[0-9¹²³])(?=\.|$)", re.IGNORECASE)


class RunFolder:
    """Anyone may read a run folder. To write, hold its lock: `with RunFolder.open(path).lock() as folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_path = path / "config.yaml"
        self.encoding_path = path / "encoding.json"
        self.summary_path = path / SUMMARY_NAME
        self.metrics_path = path / "metrics.jsonl"
        self.model_path = path / "model.safetensors"
        self.best_path = path / "best.safetensors"
        self.frozen_path = path / "frozen.safetensors"
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._lock: FolderLock | None = None

    @classmethod
    def create(
        cls,
        out: Path | None,
        summary: Summary,
        config: str,
        encoding: Mapping[str, Any] | None = None,
        sources: Iterable[Path] = (),
    ) -> Self:
        """A new run folder, locked: `out`, or one under runs/ that is named after the run.

        `config` is the text of config.yaml, which should name each of `sources` as `source_copy` does.
        """
        folder = cls(out or _unused_folder(summary.name))
        refuse_if_occupied(folder.path)
        with _staged(folder.path) as place, cls(place).lock() as draft:
            draft._fill(summary, config, encoding, sources)
        # A lock that is a file with its holder's name would not follow the folder's renaming.
        return folder.lock()

    @classmethod
    def open(cls, path: Path) -> Self:
        """An existing run folder, not locked. Raises InputError if this release cannot read it."""
        folder = cls(path)
        if not path.is_dir():
            raise InputError(
                f"{path} is not a run folder: {'it is a file' if path.exists() else 'no such folder'}"
            )
        if not folder.summary_path.exists():
            advice = f"; `trainer runs {path}` lists the runs in it" if find_runs(path) else ""
            raise InputError(f"{path} is not a run folder: it has no {SUMMARY_NAME}{advice}")
        folder.read_summary()
        return folder

    def lock(self) -> Self:
        """Makes this process the folder's one writer, until `close` or the end of a `with` block."""
        self._lock = FolderLock(self.path)
        return self

    def close(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read_summary(self) -> Summary:
        """The summary as it was last written. `current_summary` brings it up to date from the log."""
        return read_summary(self.summary_path)

    def write_summary(self, summary: Summary) -> None:
        write_summary(self.summary_path, summary)

    def write_failure(self, summary: Summary) -> None:
        """Like `write_summary`, but the failure may be a disk that has no room for another file."""
        try:
            self.write_summary(summary)
        except TrainerError:
            overwrite_summary(self.summary_path, summary)

    def current_summary(self) -> tuple[str, Summary]:
        """The state, and the summary with the steps and metrics logged since it was written.

        The state is the status, or `killed` for a run whose process ended without writing one.
        """
        # The lock is asked first: a run that ends in between has then written its last status.
        alive = is_locked(self.path)
        summary = self.read_summary()
        if summary.status != "running":
            return summary.status, summary
        recent = list(itertools.islice(last_lines(self.metrics_path), 2))
        for line in reversed(recent):
            summary = dataclasses.replace(summary, steps=line["step"], final=summary.final | metrics_of(line))
        return "running" if alive or is_locked(self.path) else "killed", summary

    def mark_ended(self, status: Status, reason: str | None = None) -> None:
        """Writes the status of a run whose process was killed first. Any other run is left as it is."""
        with contextlib.suppress(TrainerError):
            state, summary = self.current_summary()
            if state == "killed":
                with self.lock():
                    self.write_failure(dataclasses.replace(summary, status=status, reason=reason))

    @property
    def resume_command(self) -> str:
        return f"trainer resume {system.shell_word(self.path)}"

    def write_config(self, text: str) -> None:
        write_text(self.config_path, text)

    def read_encoding(self) -> Any:
        """The encoding that was fitted on the training data, or None if the run has none."""
        return read_json(self.encoding_path) if self.encoding_path.exists() else None

    def metrics_writer(
        self, after_step: int = 0, validated: bool = True
    ) -> contextlib.closing[MetricsWriter]:
        """The log's writer, for a `with` block. The log is first cut back to `after_step`."""
        return contextlib.closing(MetricsWriter(self.metrics_path, after_step, validated))

    def history(self) -> History:
        return History(self.metrics_path)

    def weights_path(self, *, last: bool = False) -> Path:
        """The weights to use: the best if the run validated, else or on request the last."""
        path = self.best_path if self.best_path.exists() and not last else self.model_path
        if not path.exists():
            raise InputError(f"{self.path} has no {path.name} yet; `trainer resume` finishes the run")
        return path

    def _fill(
        self, summary: Summary, config: str, encoding: Mapping[str, Any] | None, sources: Iterable[Path]
    ) -> None:
        # Another process may have had the folder between the first look and the lock.
        _refuse_contents(self.path)
        for source in sources:
            copy = self.path / source_copy(source)
            copy.parent.mkdir(exist_ok=True)
            with atomic_file(copy) as file:
                file.write(source.read_bytes())
        if encoding is not None:
            write_text(self.encoding_path, json.dumps(encoding) + "\n")
        self.write_config(config)
        self.write_summary(summary)


def source_copy(source: Path) -> Path:
    """Where a run folder keeps its copy of a Python model's file, from the folder."""
    return Path("source", source.name)


def find_runs(parent: Path) -> list[Path]:
    """The run folders at or below `parent`, such as those of a sweep in it."""
    if (parent / SUMMARY_NAME).is_file():
        return [parent]
    found = [*parent.glob(f"[!.]*/{SUMMARY_NAME}"), *parent.glob(f"[!.]*/[!.]*/{SUMMARY_NAME}")]
    return sorted((path.parent for path in found), key=lambda path: path.parts)


def folder_name(name: str, longest: int = 48) -> str:
    """A user's text as a name that any file system and any shell take as it is."""
    plain = re.sub(r"[^\w.=+-]+", "-", name)[:longest].strip("-.") or "run"
    return _DEVICE_NAME.sub(r"\1_", plain)


def _unused_folder(name: str) -> Path:
    """Claims a folder under runs/, so that runs which start in the same second get one each."""
    stem = f"{folder_name(name)}-{datetime.now():%Y%m%d-%H%M%S}"
    _refuse_long_path(DEFAULT_PARENT / stem)
    with creating(DEFAULT_PARENT):
        DEFAULT_PARENT.mkdir(exist_ok=True)
        number = 1
        while True:
            path = DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                return path
            number += 1


def refuse_if_occupied(path: Path) -> None:
    """Raises InputError unless a new run can go to `path`."""
    _refuse_long_path(path)
    if is_locked(path):
        raise InputError(f"{path} is in use by another process; choose another --out")
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; --out names a folder")
    _refuse_contents(path)


def _refuse_long_path(path: Path) -> None:
    """Otherwise the run would train, and only then fail to save its checkpoint."""
    length, most = len(str(path.absolute())), system.longest_path() - _LONGEST_INNER_PATH
    if length > most:
        raise InputError(
            f"the full path of {path} has {length} characters, and on this system a run folder's may have "
            f"{most}; choose a shorter --out"
        )


def _refuse_contents(path: Path) -> None:
    if (path / SUMMARY_NAME).exists():
        raise InputError(
            f"{path} already holds a run; `trainer resume` goes on with it, or choose another --out"
        )
    if holds_anything(path):
        raise InputError(f"{path} is not empty; choose another --out")


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A place to fill that then becomes `path`, so that a kill leaves a run that resumes, or nothing."""
    if path.exists():
        yield path  # It may be a mount point or the current folder, which cannot be replaced.
        return
    with creating(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not by mkdtemp, whose folders only their owner may read; on Windows, so are all within them.
        staging = path.parent / f".new-{os.urandom(4).hex()}"
        staging.mkdir()
        try:
            yield staging
            system.patiently(lambda: staging.rename(path))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    sync_folder(path.parent)

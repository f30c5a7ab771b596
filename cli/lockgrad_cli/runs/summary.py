"""summary.json: a run's status, step count, last and best metrics, and times."""

import dataclasses
import os
import platform
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from lockgrad import __version__
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.files import json_text, read_json, write_text, writing

FORMAT = 2
"""The version of the run folder and of its checkpoints."""

Status = Literal["running", "done", "pruned", "interrupted", "failed"]


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _current_versions() -> dict[str, str]:
    return {"lockgrad": __version__, "python": platform.python_version(), "numpy": np.__version__}


@dataclass(frozen=True, kw_only=True)
class Summary:
    format: int = FORMAT
    name: str
    status: Status = "running"
    reason: str | None = None
    """Why the run failed, or why it was done or pruned before `total_steps`."""
    steps: int = 0
    total_steps: int = 0
    final: dict[str, float | None] = field(default_factory=dict)
    """The last value of each metric; None where it was not finite."""
    best: dict[str, float | None] = field(default_factory=dict)
    """The `step` and the metrics of the validation at which best.safetensors was saved."""
    monitor: str | None = None
    """The config's `train.monitor`: the metric by which that validation is the best, if not `val_loss`."""
    baseline: dict[str, float | None] = field(default_factory=dict)
    """What always predicting `baseline_guess` scores: in `monitor`, or else `val_accuracy` or `val_rmse`."""
    baseline_guess: list[float] | None = None
    """For each column of the encoded target, the commonest class of the training rows, or their mean."""
    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    started: str = field(default_factory=_now)
    versions: dict[str, str] = field(default_factory=_current_versions)
    data_fingerprint: str | None = None

    @property
    def started_at(self) -> datetime:
        return datetime.fromisoformat(self.started).astimezone()


def write_summary(path: Path, summary: Summary) -> None:
    write_text(path, json_text(dataclasses.asdict(summary)))


def overwrite_summary(path: Path, summary: Summary) -> None:
    """Writes over the file in place, which works on a full disk if the text fits its last block."""
    text = json_text(dataclasses.asdict(summary)).encode()
    with writing(path), path.open("r+b") as file:
        # The file first grows by spaces, so that it is still the old summary if there is no room.
        size = file.seek(0, os.SEEK_END)
        file.write(b" " * (len(text) - size))
        file.flush()
        file.seek(0)
        file.write(text.ljust(size))


def read_summary(path: Path) -> Summary:
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise InputError(f"{path} is not the summary of a lockgrad run")
    check_format(path, stored["format"])
    # A later release may add keys without raising the format.
    known = {entry.name: stored[entry.name] for entry in dataclasses.fields(Summary) if entry.name in stored}
    summary = Summary(**{"name": path.parent.name, **known})
    if not _is_sound(summary):
        raise InputError(f"{path} is damaged: one of its values is of the wrong kind")
    return summary


def check_format(path: Path, stored: int) -> None:
    if stored > FORMAT:
        raise InputError(
            f"{path} has format {stored}, and lockgrad {__version__} reads up to format {FORMAT}; "
            "upgrade lockgrad to open it"
        )


def _is_sound(summary: Summary) -> bool:
    def are_metrics(metrics: Any) -> bool:
        return isinstance(metrics, dict) and all(isinstance(v, int | float | None) for v in metrics.values())

    try:
        datetime.fromisoformat(summary.started)
    except (TypeError, ValueError):
        return False
    return (
        summary.status in get_args(Status)
        and all(isinstance(text, str) for text in (summary.name, summary.reason or "", summary.monitor or ""))
        and all(isinstance(count, int) for count in (summary.steps, summary.total_steps))
        and all(isinstance(time, int | float) for time in (summary.train_seconds, summary.compile_seconds))
        and are_metrics(summary.final)
        and are_metrics(summary.best)
        and are_metrics(summary.baseline)
        and isinstance(summary.baseline_guess, list | None)
        and all(isinstance(value, int | float) for value in summary.baseline_guess or ())
    )

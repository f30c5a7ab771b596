"""checkpoints/: all that a run needs to go on, as one safetensors file per saved step."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockgrad_cli.runs.files import writing
from lockgrad_cli.runs.summary import FORMAT, check_format
from lockgrad_cli.runs.tensors import (
    DamagedFileError,
    RowSource,
    StoredTensor,
    read_metadata,
    stored_tensors,
    verify,
    write_tensors,
)

_NAME = re.compile(r"step-([0-9]+)\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: dict[str, Any]
    tensors: dict[str, StoredTensor]


class Checkpoints:
    """A run's folder of checkpoints."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self) -> dict[int, Path]:
        """The checkpoints by step, the newest first."""
        found = {int(name[1]): path for path in self.path.glob("*") if (name := _NAME.fullmatch(path.name))}
        return dict(sorted(found.items(), reverse=True))

    def save(
        self, step: int, tensors: Mapping[str, RowSource], state: Mapping[str, Any], *, keep: int
    ) -> None:
        """Saves the tensors and a state of JSON's types (NaN and infinity too), and keeps the last `keep`.

        No checkpoint is deleted until the new one is on the disk.
        """
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
            for abandoned in self.path.glob(".*.partial"):
                abandoned.unlink()
            metadata = {"format": str(FORMAT), "step": str(step), "state": json.dumps(state)}
            write_tensors(self.path / f"step-{step:09d}.safetensors", tensors, metadata)
            self._prune(step, keep)

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint that is whole. `warn` is told of each damaged one that is skipped."""
        files = self.files()
        for position, path in enumerate(files.values(), start=1):
            try:
                return _read(path)
            except DamagedFileError as error:
                fallback = "the checkpoint before it" if position < len(files) else "the start of the run"
                warn(f"{error}; going back to {fallback}")
        return None

    def _prune(self, step: int, keep: int) -> None:
        files = self.files()
        # Those past `step` are the damaged ones that a resumed run went back from.
        kept = [saved for saved in files if saved <= step][:keep]
        for saved in files.keys() - kept:
            files[saved].unlink()


def _read(path: Path) -> Checkpoint:
    verify(path)
    metadata = read_metadata(path)
    if not {"format", "step", "state"} <= metadata.keys():
        raise DamagedFileError(f"{path} is not a checkpoint")
    check_format(path, int(metadata["format"]))
    return Checkpoint(int(metadata["step"]), json.loads(metadata["state"]), stored_tensors(path))

"""TensorBoard's event file: a second copy of a run's metrics.jsonl. Importing this loads tensorboardX."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from lockgrad.ir.dtypes import Array
from lockgrad_cli.runs.files import discard, writing
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX, LogLine, metrics_of, parse_lines

_NAME = "events.out.tfevents.{}.lockgrad"
_STEP_DIGITS = 4
_BLOCK_BYTES = 1 << 20


class EventWriter:
    """Writes each validation, and each step whose number has at most four digits before its last zeros.

    An event costs more than a small step does, and TensorBoard draws only a sample of a long run anyway.
    The file is made anew from the log, so a resumed run has no step twice, and none that a crash lost.
    """

    def __init__(self, log: Path) -> None:
        self._path = log.absolute().with_name(_NAME.format(f"{time.time():.6f}"))
        with writing(self._path):
            for earlier in log.parent.glob(_NAME.format("*")):
                discard(earlier)
            self._file = RecordWriter(str(self._path))
            self._add(Event(file_version="brain.Event:2"))
            # A TensorBoard that is already running forgets what it read from the earlier file.
            self._add(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        with log.open("rb") as file:
            while block := file.readlines(_BLOCK_BYTES):
                lines = parse_lines(b"".join(block))
                is_round = _is_round(np.array([line["step"] for line in lines], np.int64))
                self._write_lines(
                    [line for line, kept in zip(lines, is_round, strict=True) if kept or _validates(line)]
                )

    def write(self, columns: Mapping[str, ArrayLike]) -> None:
        """Takes what `MetricsWriter.write` takes."""
        arrays = {name: np.ravel(column) for name, column in columns.items()}
        places = np.flatnonzero(_is_round(arrays["step"]) | _validates(columns))
        self._write_lines(
            [{name: values[place].item() for name, values in arrays.items()} for place in places]
        )

    def close(self) -> None:
        with writing(self._path):
            self._file.close()

    def _write_lines(self, lines: list[LogLine]) -> None:
        with writing(self._path):
            for line in lines:
                values = [{"tag": name, "simple_value": value} for name, value in metrics_of(line).items()]
                self._add(Event(step=line["step"], summary={"value": values}))
            self._file.flush()

    def _add(self, event: Event) -> None:
        event.wall_time = time.time()
        self._file.write(event.SerializeToString())


def _is_round(steps: Array) -> Array:
    digits = np.log10(steps.clip(1)).astype(np.int64) + 1
    is_round: Array = steps % 10 ** (digits - _STEP_DIGITS).clip(0) == 0
    return is_round


def _validates(line: Mapping[str, object]) -> bool:
    return any(name.startswith(VALIDATION_PREFIX) for name in line)

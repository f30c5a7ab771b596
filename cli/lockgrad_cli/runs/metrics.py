"""metrics.jsonl: a line per step and a line per validation, in the order of their steps."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import from_json, to_json

from lockgrad_cli.runs.files import writing

LogLine = dict[str, Any]

VALIDATION_PREFIX = "val_"
VALIDATION_MARK = f'"{VALIDATION_PREFIX}'.encode()

MOST_AVERAGED_STEPS = 1000

_BLOCK_BYTES = 1 << 16


class MetricsWriter:
    """Appends to the log, after dropping the lines past `after_step`, which a resumed run writes again.

    Unless `validated`, the validation at `after_step` itself is dropped too. Nothing is buffered:
    a reader sees each line as soon as `write` returns.
    """

    def __init__(self, path: Path, after_step: int = 0, validated: bool = True) -> None:
        self._path = path
        with writing(path):
            with path.open("a+b") as file:
                file.truncate(_end_of_step(file, after_step, validated))
            self._file = path.open("ab", buffering=0)

    def write(self, columns: Mapping[str, ArrayLike]) -> None:
        """Logs a line for each position in the columns, which are of one length, or one line of numbers."""
        text, written = format_lines(columns), 0
        with writing(self._path):
            try:
                while written < len(text):
                    written += self._file.write(text[written:])
            except OSError:
                # A disk that fills up takes a part of a line.
                torn = written - (text.rfind(b"\n", 0, written) + 1)
                with contextlib.suppress(OSError):
                    self._file.truncate(self._file.tell() - torn)
                raise

    def sync(self) -> None:
        """Flushes the log to the disk. Call it before saving a checkpoint, which must not be ahead of it."""
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def format_lines(columns: Mapping[str, ArrayLike]) -> bytes:
    """JSON lines whose numbers read back as exactly the same values, with null for NaN and the infinities."""
    # A step may take 20 µs. Printing whole columns in native code takes half the time of `%` or `repr`.
    printed = [
        to_json(np.asarray(column).ravel().tolist(), inf_nan_mode="null")[1:-1] for column in columns.values()
    ]
    count = printed[0].count(b",") + 1 if printed[0] else 0
    cells = [b""] * (count * len(printed))
    for position, column in enumerate(printed if count else []):
        cells[position :: len(printed)] = column.split(b",")
    line = b"{" + b", ".join(to_json(name).replace(b"%", b"%%") + b": %b" for name in columns) + b"}\n"
    return (line * count) % tuple(cells)


def parse_lines(text: bytes) -> list[LogLine]:
    """The lines of `text`, which ends at a line's end, without those that a crash has spoiled."""
    try:
        parsed = from_json(b"[" + text.rstrip().replace(b"\n", b",") + b"]")
    except ValueError:
        parsed = [_parse_line(line) for line in text.splitlines()]
    return [line for line in parsed if isinstance(line, dict) and isinstance(line.get("step"), int)]


def metrics_of(line: LogLine) -> LogLine:
    return {name: value for name, value in line.items() if name not in ("step", "epoch")}


def is_training_loss(metric: str) -> bool:
    return metric.endswith("loss") and not metric.startswith(VALIDATION_PREFIX)


def in_reading_order(names: Iterable[str]) -> list[str]:
    """The distinct names: the training losses, `val_loss`, the other validation metrics, then `lr`."""
    return sorted(set(names), key=lambda name: (name == "lr", not name.endswith("loss"), name))


def averaged_steps(steps: int) -> int:
    """How many of a run's latest steps its training loss is the mean of: a tenth, within a limit."""
    return min(-(-steps // 10), MOST_AVERAGED_STEPS)


def last_lines(path: Path) -> Iterator[LogLine]:
    """The log's lines from its end backwards, read only as far as they are asked for."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for _, text in _blocks_backwards(file):
            yield from reversed(parse_lines(text))


def _parse_line(line: bytes) -> object:
    try:
        return from_json(line)
    except ValueError:
        return None


def _blocks_backwards(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines with their offsets, the last first. A torn last line is left out."""
    position = file.seek(0, os.SEEK_END)
    unfinished = b""
    while position:
        size = min(position, _BLOCK_BYTES)
        position = file.seek(position - size)
        text = file.read(size) + unfinished
        start = text.find(b"\n") + 1 if position else 0
        end = text.rfind(b"\n") + 1
        unfinished = text[:start]
        yield position + start, text[start:end]


def _end_of_step(file: BinaryIO, step: int, validated: bool) -> int:
    """The offset just past the last whole line of `step` or of a step before it."""

    def reaches_back(line: bytes) -> bool:
        last = step if validated or VALIDATION_MARK not in line else step - 1
        return any(parsed["step"] <= last for parsed in parse_lines(line))

    for offset, text in _blocks_backwards(file):
        # Millions of lines may follow the checkpoint, so a block is judged by its first where it can be.
        first = parse_lines(text[: text.find(b"\n") + 1])
        if first and first[0]["step"] > step:
            continue
        lines = text.splitlines(keepends=True)
        while lines and not reaches_back(lines[-1]):
            lines.pop()
        if lines:
            return offset + sum(map(len, lines))
    return 0

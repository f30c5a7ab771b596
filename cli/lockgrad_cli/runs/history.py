"""A run's log as curves, read so that a growing log can be followed."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lockgrad_cli.runs.curves import CAPACITY, Curve
from lockgrad_cli.runs.metrics import VALIDATION_MARK, Line, metrics_of, parse_lines

# A log grows by megabytes a second. Of a long one, each point of a curve needs only a sample.
_SAMPLE_BYTES = 2048


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.curves: dict[str, Curve] = {}
        """`lr`, the losses and the validation metrics, by name."""
        self._offset = 0
        self._ending = b""
        self.refresh()

    def refresh(self) -> None:
        """Takes in the lines that have been logged since the last call."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._ending))
            if file.read(len(self._ending)) != self._ending:
                # A resumed run has cut the log back.
                self.curves, self._offset, self._ending = {}, 0, b""
            self._add(parse_lines(b"".join(map(_sample, self._new_blocks(file)))))

    def _new_blocks(self, file: BinaryIO) -> Iterator[bytes]:
        end = file.seek(0, os.SEEK_END)
        size = max(_SAMPLE_BYTES, (end - self._offset) // CAPACITY)
        while self._offset < end:
            file.seek(self._offset)
            text = file.read(size) + file.readline()
            whole = text[: text.rfind(b"\n") + 1]
            if not whole:
                return
            self._offset += len(whole)
            self._ending = whole[-_SAMPLE_BYTES:]
            yield whole

    def _add(self, lines: list[Line]) -> None:
        for name in metrics_of(dict.fromkeys(itertools.chain.from_iterable(lines))):
            holding = [line for line in lines if isinstance(line.get(name), float | int)]
            curve = self.curves.setdefault(name, Curve())
            curve.extend([line["step"] for line in holding], [line[name] for line in holding])


def _sample(block: bytes) -> bytes:
    """The block's first lines, and all of its validations."""
    end = block.find(b"\n", _SAMPLE_BYTES) + 1 or len(block)
    kept = [block[:end]]
    while (mark := block.find(VALIDATION_MARK, end)) >= 0:
        end = block.find(b"\n", mark) + 1
        kept.append(block[block.rfind(b"\n", 0, mark) + 1 : end])
    return b"".join(kept)

"""A run's log as curves, read so that a growing log can be followed."""

import contextlib
import itertools
from pathlib import Path

from lockgrad_cli.runs.curves import Curve
from lockgrad_cli.runs.metrics import Line, parse_lines

_BLOCK_BYTES = 1 << 20
_COUNTERS = ("step", "epoch")


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._restart()
        self.refresh()

    def refresh(self) -> None:
        """Takes in the lines that have been logged since the last call."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._ending))
            if file.read(len(self._ending)) != self._ending:
                self._restart()  # A resumed run has cut the log back.
                file.seek(0)
            while text := file.read(_BLOCK_BYTES) + file.readline():
                whole = text[: text.rfind(b"\n") + 1]
                self._add(parse_lines(whole))
                self._offset += len(whole)
                self._ending = (self._ending + whole)[-256:]
                if len(whole) < len(text):
                    break

    def _restart(self) -> None:
        self.curves: dict[str, Curve] = {}
        """`lr`, the losses and the validation metrics, by name."""
        self._offset = 0
        self._ending = b""

    def _add(self, lines: list[Line]) -> None:
        for name in dict.fromkeys(itertools.chain.from_iterable(lines)):
            if name not in _COUNTERS:
                holding = [line for line in lines if isinstance(line.get(name), float | int)]
                curve = self.curves.setdefault(name, Curve())
                curve.extend([line["step"] for line in holding], [line[name] for line in holding])

import io
import sys

import pytest
from rich.text import Text


class Screen(io.TextIOWrapper):
    """Standard output that claims to be a terminal or not, and that fails on what it cannot encode."""

    def __init__(self, terminal, encoding):
        super().__init__(io.BytesIO(), encoding=encoding, newline="\n", write_through=True)
        self._terminal = terminal

    def isatty(self):
        return self._terminal

    @property
    def raw_text(self):
        return self.buffer.getvalue().decode(self.encoding)

    @property
    def lines(self):
        return [line.rstrip() for line in Text.from_ansi(self.raw_text).plain.splitlines()]


@pytest.fixture
def screen(monkeypatch):
    def attach(*, terminal=True, encoding="utf-8", columns=80):
        attached = Screen(terminal, encoding)
        monkeypatch.setattr(sys, "stdout", attached)
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("TERM", "xterm-256color")
        monkeypatch.delenv("NO_COLOR", raising=False)
        return attached

    return attach

"""Writing to a terminal or a pipe: styled lines that the stream can encode, and an area that is redrawn."""

import contextlib
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from lockgrad_cli.runs.files import json_text

if TYPE_CHECKING:
    from rich.live import Live

# All but the tab and the newline, and with them the marks that reorder the text around them.
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ASCII_GLYPHS = str.maketrans("─━│┌┐└┘├┤┬┴┼·✓✗●■×−–", "-=|+++++++++-+x*#x--") | {
    ord("→"): "->",
    ord("±"): "+/-",
    ord("…"): "...",
}


class Styled(NamedTuple):
    """Text with a style in rich's notation, such as "bold green"."""

    text: str
    style: str


Part = str | Styled
"""A piece of a line, or a cell of a table."""

SEPARATOR = Styled(" · ", "dim")


def is_terminal(stream: TextIO | None = None) -> bool:
    """Here and throughout this module, the default stream is standard output."""
    return (stream or sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO | None = None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def has_unicode(stream: TextIO | None = None) -> bool:
    return _encoding(stream).lower().startswith("utf")


def _encoding(stream: TextIO | None) -> str:
    stream = stream or sys.stdout
    # Under a live display the stream is a stand-in of rich's, which has no encoding of its own.
    return getattr(stream, "rich_proxied_file", stream).encoding or "utf-8"


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def printable(text: str, stream: TextIO | None = None) -> str:
    """The text with escapes for control codes, and for what the stream cannot encode."""
    return _encodable(_CONTROL_CODES.sub(lambda found: ascii(found[0])[1:-1], text), stream)


def _encodable(text: str, stream: TextIO | None = None) -> str:
    encoding = _encoding(stream)
    if not has_unicode(stream):
        text = text.translate(_ASCII_GLYPHS)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def render(parts: Sequence[Part], stream: TextIO | None = None) -> str:
    """The parts as one string, with colour codes if the stream shows them."""
    styled = [Styled(part, "") if isinstance(part, str) else part for part in parts]
    if not has_colour(stream):
        return "".join(printable(text, stream) for text, _ in styled)
    from rich.style import Style

    return "".join(Style.parse(style).render(printable(text, stream)) for text, style in styled)


def render_lines(lines: Iterable[Sequence[Part]]) -> str:
    return "\n".join(map(render, lines))


def write(drawing: str, stream: TextIO | None = None) -> None:
    """Prints what this package has drawn, colour codes and all."""
    print(_encodable(drawing, stream), file=stream, flush=True)


def print_line(*parts: Part) -> None:
    write(render(parts))


def print_json(value: object) -> None:
    write(json_text(value).rstrip())


def print_notes(*texts: str) -> None:
    """Notes, warnings and errors go to standard error, which leaves standard output to the result."""
    for text in texts:
        print_remark(Styled("Note:", "bold cyan"), text, sys.stderr)


def print_warning(text: str) -> None:
    print_remark(Styled("Warning:", "bold yellow"), text, sys.stderr)


def print_error(text: str) -> None:
    print_remark(Styled("Error:", "bold red"), text, sys.stderr)


def print_remark(label: Styled, text: str, stream: TextIO | None = None) -> None:
    """A label and its text. In a terminal, a sentence that is too long for a line breaks between words."""
    # A text of several lines has a layout of its own.
    if is_terminal(stream) and "\n" not in text:
        wrapper = textwrap.TextWrapper(terminal_width(), break_long_words=False, break_on_hyphens=False)
        wrapper.initial_indent, wrapper.subsequent_indent = " " * (len(label.text) + 1), "  "
        text = wrapper.fill(printable(text, stream)).lstrip()
    write(render([label, " ", text], stream), stream)


class LiveArea:
    """Shows a drawing until `close` wipes it. What is printed meanwhile appears above it.

    It has no thread to redraw it: one would take the interpreter from the training loop, and the
    process may fork.
    """

    _live: "Live | None" = None

    def show(self, drawing: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=Console(file=sys.stdout, force_terminal=True, soft_wrap=False),
                auto_refresh=False,
                transient=True,
                redirect_stderr=sys.stderr.isatty(),
                vertical_overflow="crop",
            )
            self._live.start()
            # Nothing could bring a hidden cursor back after `kill -9`.
            self._live.console.show_cursor()
        self._live.update(Text.from_ansi(_encodable(drawing), no_wrap=True, overflow="crop"), refresh=True)

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):  # The terminal may have been closed.
                self._live.stop()
            self._live = None


def bar(share: float, width: int) -> Sequence[Part]:
    filled = int(share * width)
    rest = "━" if has_colour() and has_unicode() else "─"
    return [Styled("━" * filled, "cyan"), Styled(rest * (width - filled), "bright_black")]

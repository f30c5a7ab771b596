"""A part of the terminal that is drawn over and over."""

import sys
from collections.abc import Sequence

from lockgrad_cli.commands.display.text import Part, Styled, encodable, has_colour, has_unicode


class LiveArea:
    """Shows a drawing until `close` wipes it. What is printed meanwhile appears above it.

    It has no thread to redraw it: one would take the interpreter from the training loop, and the
    process may fork.
    """

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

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

    def show(self, drawing: str) -> None:
        from rich.text import Text

        text = Text.from_ansi(encodable(drawing, sys.stdout), no_wrap=True, overflow="crop")
        self._live.update(text, refresh=True)

    def close(self) -> None:
        self._live.stop()


def bar(share: float, width: int) -> Sequence[Part]:
    filled = int(share * width)
    rest = "━" if has_colour(sys.stdout) and has_unicode(sys.stdout) else "─"
    return [Styled("━" * filled, "cyan"), Styled(rest * (width - filled), "bright_black")]

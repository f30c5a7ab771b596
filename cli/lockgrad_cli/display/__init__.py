"""All that the commands draw in a terminal.

Every function takes plain text: markup and control codes in it are shown, never obeyed. rich and plotext
are imported when something is first drawn with them, so a run whose output is piped loads neither.
"""

from lockgrad_cli.display.plots import Series
from lockgrad_cli.display.progress import progress_observer
from lockgrad_cli.display.runs import print_ending
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import (
    Styled,
    print_error,
    print_json,
    print_line,
    print_note,
    print_warning,
)

__all__ = [
    "Column",
    "Series",
    "Styled",
    "print_ending",
    "print_error",
    "print_json",
    "print_line",
    "print_note",
    "print_table",
    "print_warning",
    "progress_observer",
]

"""Pieces of messages about data, which show the user's text as text."""

import difflib
from collections.abc import Iterable

LONGEST_QUOTE = 60


def quoted(text: object) -> str:
    """A value in backticks: cut if it is long, and with its control codes spelled out."""
    whole = str(text)
    shown = "".join(part if part.isprintable() else ascii(part)[1:-1] for part in whole[:LONGEST_QUOTE])
    return f"`{shown}{'…' if len(whole) > LONGEST_QUOTE else ''}`"


def listed(values: Iterable[object], most: int = 8) -> str:
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def choices(name: str, known: Iterable[str]) -> str:
    """What to say after an unknown name: the nearest known one, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {quoted(nearest[0])}?" if nearest else f"it has {listed(known, 20) or 'none'}"

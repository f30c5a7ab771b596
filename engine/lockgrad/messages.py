"""Helpers for messages: quoting the user's text safely, listing, counting and suggesting names."""

import difflib
import unicodedata
from collections.abc import Iterable

LONGEST_QUOTE = 60


def shortened(text: str, width: int = LONGEST_QUOTE) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def escaped(text: str) -> str:
    """The text with escapes for what does not print, such as a no-break space or a control code."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def quoted(value: object) -> str:
    return f"`{escaped(shortened(str(value)))}`"


def listed(values: Iterable[object], most: int = 8) -> str:
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def install_advice(extra: str) -> str:
    """How to install an extra. lockgrad is on no package index, so its name alone would not do."""
    return f'run `pip install ".[{extra}]"` in a clone of lockgrad'


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a slip or a short form for, if any is near."""
    names = {name.lower(): name for name in known}
    word = unicodedata.normalize("NFKC", shortened(word)).lower()
    longer = [name for name in names if len(word) > 3 and word in name]
    matches = difflib.get_close_matches(word, names, n=1, cutoff=0.65) or longer
    return names[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    name = nearest(word, known)
    return None if name is None else f"did you mean {quoted(name)}?"


def choices(name: str, known: Iterable[str]) -> str:
    """What to say after an unknown name: the nearest known one, or else all of them."""
    known = list(known)
    return did_you_mean(name, known) or f"it has {listed(known, 20) or 'none'}"

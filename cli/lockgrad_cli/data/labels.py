"""Classes, categories and ids: when two spellings are one label, and the order of labels."""

import math
import re
import unicodedata
from collections.abc import Iterable

# How spreadsheets, R, pandas and databases write a missing number, in lower case.
BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
DECIMAL = re.compile(r"(-?[0-9]+)(?:[.,]0{1,2}|[.,]([0-9]+))")


def canonical(label: str) -> str:
    """One spelling for what programs save in several ways: `3.0` and `3`, `TRUE` and `true`, accents."""
    if label.isascii() and label.isdigit():
        return label
    label = " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())
    if number := DECIMAL.fullmatch(label):
        return ".".join(filter(None, number.groups()))
    return label.lower() if label.lower() in ("true", "false") else label


def look_alikes(labels: Iterable[str]) -> list[str]:
    """The first two labels that differ only in case, width or a last full stop. `a` and `A` may mean to."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if len(plain) > 1 and seen.setdefault(plain, label) != label:
            return [seen[plain], label]
    return []


def are_numbers(labels: Iterable[str]) -> bool:
    try:
        return all(math.isfinite(float(label)) for label in labels)
    except ValueError:
        return False


def in_sorted_order(labels: Iterable[str]) -> list[str]:
    """By value if they are all numbers, so that 9 comes before 10, and otherwise as text."""
    as_text = sorted(labels)
    return sorted(as_text, key=float) if are_numbers(as_text) else as_text

"""Classes, categories and ids: when two spellings are one label, and how labels are ordered and numbered."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from lockgrad.messages import counted, listed
from lockgrad_cli.data.encoding import NEW_CLASS, Integers, Task
from lockgrad_cli.errors import InputError

# How spreadsheets, R, pandas and databases write a missing number, in lower case.
BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("0", "false", "f", "no", "n"), "0"
)
UNKNOWN = NEW_CLASS
"""The number of a label that is none of the known ones."""
MOST_CLASSES = 1_000_000
DECIMAL = re.compile(r"(-?[0-9]+)(?:[.,]0{1,2}|[.,]([0-9]+))")


def canonical(label: str) -> str:
    """One spelling for what programs save in several ways: `3.0` and `3`, `TRUE` and `true`, accents."""
    if label.isascii() and label.isdigit():
        return label
    label = " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())
    if number := DECIMAL.fullmatch(label):
        return ".".join(filter(None, number.groups()))
    return label.lower() if label.lower() in ("true", "false") else label


def unpadded(label: str) -> str:
    """A whole number without its leading zeros, which spreadsheets drop. Any other label is unchanged."""
    return (label.lstrip("0") or "0") if label.isdigit() else label


def folded(label: str) -> str:
    """A label without its case, its width or a last full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def loose_spelling(known: Iterable[str]) -> Callable[[str], str]:
    """A function that maps alike spellings to one key. `yes` is `1` only if all `known` are truth values."""
    truths = TRUTHS if all(folded(label) in TRUTHS for label in known if label) else {}
    return lambda label: truths.get(plain := unpadded(folded(label)), plain)


def look_alikes(labels: Iterable[str]) -> list[str]:
    """The first two labels of several letters that differ only in case, width or a last full stop."""
    seen: dict[str, str] = {}
    for label in labels:
        if len(plain := folded(label)) > 1 and seen.setdefault(plain, label) != label:
            return [seen[plain], label]
    return []


def are_numbers(labels: Iterable[str]) -> bool:
    try:
        return all(math.isfinite(float(label)) for label in labels)
    except ValueError:
        return False


def in_sorted_order(labels: Iterable[str]) -> list[str]:
    """The labels sorted by value if all are numbers, so that 9 comes before 10, and otherwise as text."""
    as_text = sorted(labels)
    return sorted(as_text, key=float) if are_numbers(as_text) else as_text


def loose_numbering(known: list[str], loosened: Callable[[str], str]) -> Callable[[str], int]:
    """A function from a label to the place of the only known one that is alike, or else to `UNKNOWN`."""
    alike: dict[str, int] = {}
    for place, key in enumerate(map(loosened, known)):
        alike[key] = UNKNOWN if key in alike else place
    return lambda label: alike.get(loosened(label), UNKNOWN)


def numbered_as_trained(
    labels: list[str], classes: list[str], origin: Path | str, notes: list[str]
) -> tuple[Integers, list[str]]:
    """Each label's class number, and the labels whose number is `NEW_CLASS`. Raises if that is all of them.

    A label may spell a class in another way, as `Cat` for `cat`, if it can be no other.
    """
    known = {name: number for number, name in enumerate(classes)}
    loosely = loose_numbering(classes, loose_spelling(classes))
    known |= {label: loosely(label) for label in set(labels) - set(classes)}
    new = [label for label in labels if known[label] == NEW_CLASS]
    problem = f"the training data has no class {listed(dict.fromkeys(new), 5)}"
    if len(new) == len(labels):
        raise InputError(f"{origin}: {problem}; its classes are {listed(classes)}")
    if new:
        notes.append(f"Counted {counted(len(new), 'row')} of {origin} as wrong: {problem}.")
    return np.array([known[label] for label in labels], np.int64), new


def check_class_count(classes: list[str], task: Task, holder: str) -> None:
    if task is Task.BINARY and len(classes) != 2:
        found = f"{counted(len(classes), 'class', 'classes')} ({listed(classes)})"
        advice = "; use `loss: cross_entropy`" if len(classes) > 2 else ""
        raise InputError(f"{holder} has {found}, and `binary_cross_entropy` needs two{advice}")


def numbered_classes(highest: float, holder: str) -> list[str]:
    """The names of the classes of a target that holds class numbers: `0`, `1` and so on."""
    if not highest < MOST_CLASSES:
        limit = f"classes are numbered from 0 to at most {MOST_CLASSES - 1:,}"
        raise InputError(f"{holder} holds {highest}; {limit}")
    return [str(number) for number in range(int(max(highest, 0)) + 1)]

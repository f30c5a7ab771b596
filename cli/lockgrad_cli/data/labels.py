"""The order of classes, categories and ids."""

import math
from collections.abc import Iterable


def in_sorted_order(labels: Iterable[str]) -> list[str]:
    """By value if they are all numbers, so that 9 comes before 10, and otherwise as text."""
    as_text = sorted(labels)
    try:
        if all(math.isfinite(float(label)) for label in as_text):
            return sorted(as_text, key=float)
    except ValueError:
        pass
    return as_text

"""Picking parameters by name or pattern: the one rule of `no_decay`, `freeze` and `reinitialize`."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from lockgrad.errors import ArgumentError
from lockgrad.messages import did_you_mean, listed


def path_names(path: str) -> list[str]:
    """The names of a tensor and of the modules around it: `a`, `a.b` and `a.b.weight`."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def pick(patterns: Sequence[str], names: Mapping[str, Collection[str]], key: str) -> set[str]:
    """The keys of `names` that the patterns pick, given all the names that each goes by.

    A pattern that picks nothing raises `ArgumentError` for its place in the list `key`.
    """
    chosen: set[str] = set()
    for index, pattern in enumerate(patterns):
        found = matching(pattern, names)
        if not found:
            known = sorted({name for each in names.values() for name in each})
            hint = did_you_mean(pattern, known) or f"the names are {listed(known, 20) or 'none'}"
            raise ArgumentError(f"{key}.{index}", f"no layer with parameters matches `{pattern}`; {hint}")
        chosen |= found
    return chosen


def matching(pattern: str, names: Mapping[str, Collection[str]]) -> set[str]:
    """The keys that one pattern picks. If it matches no whole name, it matches ends: `bias` is `*.bias`."""
    found = {key for key, known in names.items() if any(fnmatchcase(name, pattern) for name in known)}
    # The outermost module's own `bias` is one of the biases, and does not hide the others.
    outermost = {key for key, known in names.items() if not any("." in name for name in known)}
    found |= {key for key in outermost if any(fnmatchcase(f".{name}", pattern) for name in names[key])}
    if found <= outermost and not pattern.startswith("*"):
        found |= matching(f"*.{pattern}", names)
    return found

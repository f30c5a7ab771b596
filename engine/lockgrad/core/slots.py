"""Slots: the places in Python objects that a trace may have read or written, and guards on their values."""

import contextlib
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from types import CellType
from typing import Any, Final

import numpy as np

_GETATTR = getattr  # While a trace runs, that name is a slower stand-in's.

MISSING: Final = object()
"""The value of a slot that does not exist, such as an attribute that was never set."""

IMMUTABLE = (int, float, complex, str, bytes, range, slice, frozenset, np.generic, np.dtype, type(None))
"""The types whose values are told apart by equality, not by identity."""


@dataclass(eq=False)
class Slot:
    """An attribute, a variable, an entry of a dict or the content of a list, with the value that it had."""

    label: str
    """Its name in messages."""
    read: "partial[Any]"
    write: Callable[[Any], None] | None = None
    summary: Callable[[], Any] | None = None
    """Where `read` makes a new object each time: something that stays equal while the content is the same."""
    where: str = ""
    """The file and line of the function that first named it."""
    value: Any = field(init=False)
    first_summary: Any = field(init=False)

    def __post_init__(self) -> None:
        self.value = self.read()
        self.first_summary = self.summary and self.summary()

    @property
    def holder(self) -> object:
        """The dict, list or other object that holds the slot."""
        return self.read.args[0]

    @property
    def has_changed(self) -> bool:
        if self.summary:
            return bool(self.summary() != self.first_summary)
        return not same(self.value, self.read())


def same(first: Any, second: Any) -> bool:
    """Whether no code could tell the two values apart, other than by `is`."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return isinstance(first, IMMUTABLE) and bool(first == second)


def entry_slot(label: str, mapping: Mapping[Any, Any], key: Any, owner: type | None = None) -> Slot:
    """An entry of a dict. A class's dict is read-only, so it is written through its `owner`."""
    entries: Any = mapping

    def write(value: Any) -> None:
        if owner is not None:
            _write_attribute(owner, key, value)
        elif value is MISSING:
            entries.pop(key, None)
        else:
            entries[key] = value

    return Slot(label, partial(type(mapping).get, mapping, key, MISSING), write)


def attribute_slot(label: str, holder: object, name: str) -> Slot:
    return Slot(label, partial(_GETATTR, holder, name, MISSING), partial(_write_attribute, holder, name))


def cell_slot(label: str, cell: CellType) -> Slot:
    return Slot(label, partial(_cell_content, cell), partial(_write_attribute, cell, "cell_contents"))


def sequence_slot(label: str, items: "list[Any] | deque[Any]") -> Slot:
    def write(new: Iterable[Any]) -> None:
        items.clear()
        items.extend(new)

    # The slot's value keeps the items alive, so that no other object can take one's id.
    return Slot(label, partial(tuple, items), write, summary=lambda: [*map(id, items)])


def summary_slot(label: str, summary: Callable[[], Any]) -> Slot:
    """A slot for content, such as an array's, whose change can be seen but not undone."""
    return Slot(label, partial(type(None)), summary=summary)


def content(array: Any) -> tuple[object, bytes]:
    """The summary of a NumPy array, or of another buffer."""
    return np.shape(array), np.asarray(array).tobytes()


def _cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _write_attribute(holder: object, name: str, value: Any) -> None:
    if value is not MISSING:
        setattr(holder, name, value)
    else:
        with contextlib.suppress(AttributeError):
            delattr(holder, name)


class Guards:
    """Checks that slots still hold their values. It runs at each call, so its usual path stays in C."""

    def __init__(self, slots: Iterable[Slot]) -> None:
        self._slots = list(slots)
        self._summaries = [slot.summary for slot in self._slots if slot.summary]
        self._first_summaries = [slot.first_summary for slot in self._slots if slot.summary]
        self._lookups: dict[Callable[..., Any], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        """For each function that reads slots: its arguments for each, and the values to expect."""
        for slot in self._slots:
            if not slot.summary:
                arguments, values = self._lookups[slot.read.func]
                arguments.append(slot.read.args)
                values.append(slot.value)

    def hold(self) -> bool:
        for read, (arguments, values) in self._lookups.items():
            if not all(map(operator.is_, starmap(read, arguments), values)):
                return self.first_changed() is None  # An equal number may be another object.
        return [*map(operator.call, self._summaries)] == self._first_summaries

    def first_changed(self) -> Slot | None:
        return next((slot for slot in self._slots if slot.has_changed), None)

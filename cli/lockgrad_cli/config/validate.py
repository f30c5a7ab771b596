"""Checking a config and building its dataclasses from their type hints, so that a new one needs no code."""

import dataclasses
from collections.abc import Callable
from typing import Any

from lockgrad.errors import ArgumentError
from lockgrad.messages import nearest
from lockgrad.specs.network import KeyPath
from lockgrad_cli.config import messages
from lockgrad_cli.config.document import SYNONYMS, Entry, Problem
from lockgrad_cli.config.hints import Form, forms_of, is_scalar, keys_of, read_scalar, type_named

INVALID: Any = object()
"""Stands for a value whose problem has been noted, so that checking can go on."""


class ConfigChecker:
    """Checks a whole config, and gathers its problems in place of stopping at the first."""

    def __init__(self, problems: list[Problem]) -> None:
        self._problems = problems
        self.types: dict[KeyPath, type] = {}
        """The type that each component named, even if its keys are invalid."""
        self.derived: set[str] = set()
        """The keys that were left unset, and that their section has filled from its other keys."""

    def fields(self, entry: Entry, section: Any, path: KeyPath, owner: str) -> dict[str, Any]:
        """A table's value for each field of a dataclass. `owner` is what messages call the table."""
        keys, written = keys_of(section), self._known_entries(entry, section, path, owner)
        values = {}
        for name, key in keys.items():
            spelling, child = written.get(name, (name, Entry(None, entry.origin)))
            if child.value is not None:
                values[key.field.name] = self.value(child, key.hint, (*path, spelling))
            elif not key.required:
                values[key.field.name] = key.default()
            elif self._misspelt(name, entry, section):
                values[key.field.name] = INVALID
            else:
                values[key.field.name] = self._refuse(child, (*path, name), messages.missing(key.hint))
        return values

    def value(self, entry: Entry, hint: Any, path: KeyPath) -> Any:
        """The entry's value in the first form of `hint` that fits it, or `INVALID`."""
        forms = forms_of(hint)
        if forms[0].kind is Any:
            return entry.plain()
        for form in forms:
            try:
                value = read_scalar(entry, form, only_form=len(forms) == 1) if is_scalar(form) else None
            except ValueError as error:
                return self._refuse(entry, path, str(error))
            if value is not None:
                return value
        for form in forms:
            if read := self._reader(entry, form):
                return read(entry, form, path)
        return self._refuse(entry, path, messages.mismatch(entry, forms))

    def _reader(self, entry: Entry, form: Form) -> Callable[[Entry, Form, KeyPath], Any] | None:
        if isinstance(entry.value, list):
            return self._list if form.is_list and form.fixed_length in (None, len(entry.value)) else None
        if form.is_family:
            is_name = isinstance(entry.value, str) and entry.value[:1].isalpha()
            return self._component if is_name or isinstance(entry.value, dict) else None
        if not isinstance(entry.value, dict) or is_scalar(form):
            return None
        if dataclasses.is_dataclass(form.kind):
            return self._section
        return self._table if form.kind is dict else None

    def _list(self, entry: Entry, form: Form, path: KeyPath) -> Any:
        children = list(entry.children().values())
        hints = form.arguments if form.fixed_length else form.arguments[:1] * len(children)
        items = [self.value(child, hints[index], (*path, index)) for index, child in enumerate(children)]
        return form.kind(items) if self._complete(entry, form, path, items) else INVALID

    def _table(self, entry: Entry, form: Form, path: KeyPath) -> Any:
        hint = form.arguments[1]
        table = {key: self.value(child, hint, (*path, key)) for key, child in entry.children().items()}
        return table if self._complete(entry, form, path, list(table.values())) else INVALID

    def _complete(self, entry: Entry, form: Form, path: KeyPath, items: list[Any]) -> bool:
        if len(items) < (least := form.constraint("min_length") or 0):
            self._refuse(entry, path, f"has {len(items)} items, but takes at least {least}")
            return False
        return all(item is not INVALID for item in items)

    def _section(self, entry: Entry, form: Form, path: KeyPath) -> Any:
        return self._build(entry, form.kind, path, f"`{'.'.join(map(str, path))}`")

    def _component(self, entry: Entry, form: Form, path: KeyPath) -> Any:
        table = dict(entry.children()) if isinstance(entry.value, dict) else {"type": entry}
        kind = self._type(entry, table.pop("type", Entry(None)), form.kind, path)
        if kind is INVALID:
            return INVALID
        self.types[path] = kind
        return self._build(Entry(table, entry.origin), kind, path, f"`{kind.type_name}`")

    def _type(self, entry: Entry, name: Entry, family: Any, path: KeyPath) -> Any:
        if name.value is None and hasattr(family, "default_type"):
            return family.types[family.default_type]
        where = path if name is entry else (*path, "type")
        if name.value is None:
            return self._refuse(entry, where, messages.missing_type(entry, family.types))
        kind = type_named(family, name.value)
        return kind or self._refuse(name, where, messages.unknown_type(name, family.types))

    def _build(self, entry: Entry, section: Any, path: KeyPath, owner: str) -> Any:
        values = self.fields(entry, section, path, owner)
        if any(value is INVALID for value in values.values()):
            return INVALID
        try:
            built = section(**values)
        except ArgumentError as error:
            self._problems.append(entry.problem_at(error.key, error.problem, above=path))
            return INVALID
        for name, value in values.items():
            if value is None and getattr(built, name) is not None:
                self.derived.add(".".join(map(str, (*path, name))))
        return built

    def _known_entries(
        self, entry: Entry, section: Any, path: KeyPath, owner: str
    ) -> dict[str, tuple[str, Entry]]:
        """A table's entries by their proper names, each with the spelling that it was given."""
        keys = keys_of(section)
        known: dict[str, tuple[str, Entry]] = {}
        for spelling, child in entry.children().items():
            name = spelling if spelling in keys else SYNONYMS.get(spelling)
            if name not in keys:
                self._refuse(child, (*path, spelling), messages.unknown_key(spelling, child, keys, owner))
            elif name in known:
                self._refuse(child, (*path, spelling), f"means the same as `{known[name][0]}`; give only one")
            else:
                known[name] = (spelling, child)
        return known

    def _misspelt(self, name: str, entry: Entry, section: Any) -> bool:
        """Whether an unknown key's message already suggests this missing one, which then needs none."""
        keys = keys_of(section)
        unknown = (key for key in entry.children() if key not in keys and SYNONYMS.get(key) not in keys)
        return any(nearest(key, keys) == name for key in unknown)

    def _refuse(self, entry: Entry, path: KeyPath, text: str) -> Any:
        self._problems.append(entry.problem(path, text))
        return INVALID

"""Laying a config over the one that it `extends`. Every value keeps its own file, line and folder."""

import dataclasses
from typing import Any

from lockgrad_cli.config.document import SYNONYMS, Entry
from lockgrad_cli.config.hints import forms_of, keys_of, type_named
from lockgrad_cli.config.overrides import EXCLUDES
from lockgrad_cli.config.sections import JobConfig


def merged(base: Entry, own: Entry, hint: Any = JobConfig, path: tuple[str, ...] = ()) -> Entry:
    """Tables are merged key by key, and any other value of `own` replaces that of `base`."""
    if not isinstance(own.value, dict):
        return own
    forms = forms_of(hint)
    family = next((form.kind for form in forms if form.is_family), None)
    table = _table(base, family)
    section: Any
    if family is None:
        section = next((form.kind for form in forms if dataclasses.is_dataclass(form.kind)), None)
    else:
        section, earlier = _type_of(table | own.value, family), _type_of(table, family)
        if section and earlier and section is not earlier:  # Only the keys that both types have are kept.
            table = {key: table[key] for key in table if {key, SYNONYMS.get(key)} & keys_of(section).keys()}
    hints = {name: key.hint for name, key in keys_of(section).items()} if section else {}

    for key, entry in own.value.items():
        displaced = EXCLUDES.get((*path, key)) if entry.value is not None else None
        for other in (displaced, SYNONYMS.get(key) if section else None):
            if other and other not in own.value:  # If this file gives both, that is for the checks to refuse.
                table.pop(other, None)
        table[key] = merged(table.get(key, Entry(None)), entry, hints.get(key, Any), (*path, key))
        if section is None and entry.value is None and key in base.children():
            del table[key]  # A table of the user's own keys has no defaults for `null` to stand for.
    return Entry(table, own.origin)


def _table(base: Entry, family: Any) -> dict[str, Entry]:
    """The keys that `base` gives. A type's bare name gives the key `type`."""
    if family and isinstance(base.value, str):
        return {"type": base}
    return dict(base.value) if isinstance(base.value, dict) else {}


def _type_of(table: dict[str, Entry], family: Any) -> Any:
    return type_named(family, table.get("type", Entry(None)).value or getattr(family, "default_type", None))

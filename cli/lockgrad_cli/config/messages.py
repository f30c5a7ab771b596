"""The messages for a config key that is unknown, is missing, or has a value of the wrong kind."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

from lockgrad.expression import Expression
from lockgrad.messages import did_you_mean, nearest, shortened
from lockgrad_cli.config.document import Entry
from lockgrad_cli.config.hints import Form, forms_of
from lockgrad_cli.config.networks import Factory
from lockgrad_cli.config.yaml_reader import resolve

_NOUNS = {
    bool: "`true` or `false`",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    Expression: "an expression",
    Factory: "`FILE:NAME`",
    Any: "anything",
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def either(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"


def wanted(forms: Sequence[Form]) -> str:
    return either([_form(form) for form in forms])


def _form(form: Form) -> str:
    if form.kind is Literal:
        return either([f"`{word}`" for word in form.arguments])
    if form.is_list:
        return f"a list of {form.fixed_length}" if form.fixed_length else "a list"
    if form.is_family:
        return "a table" if hasattr(form.kind, "default_type") else "a type's name or a table with a `type`"
    noun: str = form.constraint("words") or _NOUNS.get(form.kind, "a table")
    limits = {words: form.constraint(name) for name, words in _BOUNDS.items()}
    bounds = " and ".join(f"{words} {limit}" for words, limit in limits.items() if limit is not None)
    return f"{noun} ({bounds})" if bounds else noun


def mismatch(entry: Entry, forms: Sequence[Form]) -> str:
    advice = _advice(entry, forms)
    return f"must be {wanted(forms)}, not {_given(entry)}" + (f"; {advice}" if advice else "")


def _given(entry: Entry) -> str:
    if isinstance(entry.value, dict):
        return "a table"
    if isinstance(entry.value, list):
        return f"a list of {len(entry.value)}"
    if isinstance(entry.value, bool):
        return str(entry.value).lower()
    if isinstance(entry.value, str):
        return f'"{shortened(entry.value)}"'
    return "empty" if entry.value is None else shortened(entry.spelling or str(entry.value))


def _advice(entry: Entry, forms: Sequence[Form]) -> str | None:
    kinds = {form.kind for form in forms}
    if isinstance(entry.value, bool) and str in kinds:
        return "put it in quotes"
    if not isinstance(entry.value, str):
        return None
    if all(form.is_list for form in forms):
        return f"write [{shortened(entry.value)}]"
    if kinds & {int, float, bool} and isinstance(resolve(entry.value), int | float):
        return "remove the quotes"
    if kinds & {int, float} and re.fullmatch(r"[-+]?\d[\d,.' ]*%?", entry.value):
        return "write it like 1234.5, with a decimal point and no other marks"
    return did_you_mean(
        entry.value, [word for form in forms if form.kind is Literal for word in form.arguments]
    )


def missing(hint: Any) -> str:
    forms = forms_of(hint)
    if len(forms) == 1 and forms[0].is_family and not hasattr(forms[0].kind, "default_type"):
        return f"is missing; {_types(forms[0].kind.types)}"
    return f"is missing; it must be {wanted(forms)}"


def unknown_key(key: str, entry: Entry, known: Collection[str], owner: str) -> str:
    if entry.value is None and key.isdigit():
        return "is not a key; a comma ends a value here, so write a number like 1234.5"
    if entry.value is None and key.count(")") > key.count("("):
        return "is not a key; a comma ends a value here, so put the whole expression in quotes"
    if entry.value is None and re.search("[:=]", key):
        return "is not a key; write `key: value`, with a space after the colon"
    listing = f"its keys are {', '.join(known)}" if known else "it has none"
    return f"is not a key of {owner}; {did_you_mean(key, known) or listing}"


def missing_type(table: Entry, known: Collection[str]) -> str:
    for key in table.children():
        if key in known:
            return f"is missing; write `type: {key}`, with that type's keys beside it"
        if key != "type" and nearest(key, ["type"]):
            return f"is missing; did you mean `type` for `{shortened(key)}`?"
    return f"is missing; {_types(known)}"


def unknown_type(name: Entry, known: Collection[str]) -> str:
    advice = did_you_mean(name.value, known) if isinstance(name.value, str) else None
    return f"{_given(name)} is not a known type; {advice or _types(known)}"


def _types(known: Collection[str]) -> str:
    return f"the types are {', '.join(sorted(known))}"

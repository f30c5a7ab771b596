"""Single values: numbers, words, paths and expressions."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

# Pydantic's core is all that strict checks need, and it loads in a fifth of the whole package's time.
from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from lockgrad.expression import Expression
from lockgrad_cli.config.document import Entry
from lockgrad_cli.config.hints import Form
from lockgrad_cli.config.networks import Factory

LARGEST_INTEGER = 2**63 - 1


def absolute_path(text: str, folder: Path) -> Path:
    if not text.strip() or "\0" in text:
        raise ValueError("must be the path of a file or a folder")
    path = folder / os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises on `~$notes.csv`)
    # A link keeps its own name, since the suffix says what kind of file it is.
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def _factory(text: str, folder: Path) -> Factory:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError("must name a Python file and a class or function in it, as in `model.py:Net`")
    return Factory(absolute_path(file, folder), name)


PARSERS: dict[type, Callable[[str, Path], Any]] = {
    Path: absolute_path,
    Expression: lambda text, folder: Expression(text),
    Factory: _factory,
}
"""The types that are written as text. Each parser raises `ValueError` with a message for the user."""


def is_scalar(form: Form) -> bool:
    return form.kind in (bool, int, float, str, Literal, *PARSERS)


def schema_of(form: Form) -> CoreSchema:
    bounds = {name: form.constraint(name) for name in ("ge", "gt", "le", "lt")}
    if form.kind is Literal:
        return core_schema.literal_schema(list(form.arguments))
    if form.kind is bool:
        return core_schema.bool_schema(strict=True)
    if form.kind is int:
        return core_schema.int_schema(strict=True, **bounds)
    if form.kind is float:
        return core_schema.float_schema(strict=True, allow_inf_nan=False, **bounds)
    limits = {name: form.constraint(name) for name in ("min_length", "max_length", "pattern")}
    return core_schema.str_schema(strict=True, **limits)


@functools.cache
def _validator(form: Form) -> SchemaValidator:
    return SchemaValidator(schema_of(form))


def read_scalar(entry: Entry, form: Form, *, only_form: bool) -> Any:
    """The entry's value in this form, or None if it has another. Raises `ValueError` for a bad one."""
    value = entry.value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and only_form and form.kind in (str, *PARSERS):
        value = entry.spelling or str(value)
    if form.kind in PARSERS:
        return PARSERS[form.kind](value, entry.origin.folder) if isinstance(value, str) else None
    if form.kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)  # People write `steps: 1e5`.
    if isinstance(value, int) and abs(value) > LARGEST_INTEGER:
        raise ValueError(f"is too large: the limit for a whole number is {LARGEST_INTEGER:,}")
    try:
        return _validator(form).validate_python(value)
    except ValidationError:
        return None

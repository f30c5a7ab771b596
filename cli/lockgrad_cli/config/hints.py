"""What the type hint of a dataclass's field lets a config hold, and reading a single value by it."""

import dataclasses
import functools
import os
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Union

# Pydantic's core is all that strict checks need, and it loads in a fifth of the whole package's time.
from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from lockgrad.component import Component
from lockgrad.expression import Expression
from lockgrad_cli.config.document import BACKSLASH_ADVICE, Entry
from lockgrad_cli.config.networks import Factory, ModelName
from lockgrad_cli.system import is_absolute, with_home

LARGEST_INTEGER = 2**63 - 1


@dataclass(frozen=True)
class Pattern:
    """Annotates text that must match a regular expression."""

    pattern: str
    words: str
    """The allowed values in words, for error messages."""


@dataclass(frozen=True)
class Form:
    """One of the forms that a value may take: a hint with no union or annotation around it."""

    kind: Any
    """A class such as `int` or `tuple`, or `Literal`, or `Any`."""
    arguments: tuple[Any, ...] = ()
    constraints: tuple[Any, ...] = ()

    @property
    def is_family(self) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, Component)

    @property
    def is_list(self) -> bool:
        return self.kind in (tuple, list)

    @property
    def fixed_length(self) -> int | None:
        return len(self.arguments) if self.kind is tuple and ... not in self.arguments else None

    def constraint(self, name: str) -> Any:
        """The value of a constraint such as `ge` or `min_length`, or None."""
        return next((getattr(each, name) for each in reversed(self.constraints) if hasattr(each, name)), None)


@dataclass(frozen=True)
class ConfigKey:
    """A dataclass field as a config key."""

    field: dataclasses.Field[Any]
    hint: Any

    @property
    def required(self) -> bool:
        return self.field.default is dataclasses.MISSING and self.field.default_factory is dataclasses.MISSING

    def default(self) -> Any:
        factory = self.field.default_factory
        return self.field.default if factory is dataclasses.MISSING else factory()


@functools.cache
def keys_of(section: Any) -> dict[str, ConfigKey]:
    """A dataclass's keys by name. A field such as `with_` loses the `_` that Python forced on it."""
    hints = typing.get_type_hints(section, include_extras=True)
    public = [field for field in dataclasses.fields(section) if field.init and not field.name.startswith("_")]
    return {field.name.removesuffix("_"): ConfigKey(field, hints[field.name]) for field in public}


def forms_of(hint: Any, constraints: tuple[Any, ...] = ()) -> list[Form]:
    """The forms that a hint allows, other than None and the functions that only Python can give."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return forms_of(arguments[0], (*constraints, *arguments[1:]))
    if origin in (Union, types.UnionType):
        return [form for argument in arguments for form in forms_of(argument, constraints)]
    if hint is types.NoneType or origin is Callable:
        return []
    return [Form(origin or hint, arguments, constraints)]


def fold(type_name: str) -> str:
    """A type's name without case or underscores, so that `OneCycleLR` equals `one_cycle_lr`."""
    return type_name.replace("_", "").lower()


def type_named(family: Any, name: object) -> Any:
    """The class in a `Component` family that has this `type`, in any spelling, or None."""
    return next((kind for known, kind in family.types.items() if fold(known) == fold(str(name))), None)


def absolute_path(text: str, folder: Path) -> Path:
    if not text.strip() or "\0" in text:
        raise ValueError("must be the path of a file or a folder")
    path = folder / with_home(text)
    if re.search(r"[\x01-\x1f]", text) and not path.exists():
        raise ValueError(f"has a control character; {BACKSLASH_ADVICE}")
    if is_absolute(text) and not Path(text).anchor:
        return Path(text)  # It is a path of Windows, on another system: messages name it as it is written.
    # A link keeps its own name, since the suffix says what kind of file it is.
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def _factory(text: str, folder: Path) -> Factory:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError("must name a Python file and a class or function in it, as in `model.py:Net`")
    return Factory(absolute_path(file, folder), name)


def model_name(text: str, folder: Path) -> ModelName:
    path = absolute_path(text, folder)
    if is_absolute(text) and not (Path(text).is_absolute() and path.is_dir()):
        return ModelName(text)  # A run from another system knows its model by this very text.
    is_folder = path.is_dir() or text.startswith((".", "~"))
    return ModelName(path.as_posix() if is_folder else text)


PARSERS: dict[type, Callable[[str, Path], Any]] = {
    Path: absolute_path,
    Expression: lambda text, folder: Expression(text),
    Factory: _factory,
    ModelName: model_name,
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
    limits = {name: form.constraint(name) for name in ("min_length", "pattern")}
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

"""What a dataclass's fields and their type hints say that a config may hold."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Union

from annotated_types import GroupedMetadata

from lockgrad.component import Component


@dataclass(frozen=True)
class Pattern:
    """Annotates text that must match a regular expression."""

    pattern: str
    words: str
    """What matches, as a message puts it."""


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
        groups = (each if isinstance(each, GroupedMetadata) else [each] for each in arguments[1:])
        return forms_of(arguments[0], (*constraints, *(each for group in groups for each in group)))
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

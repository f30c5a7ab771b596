"""Components: the dataclasses whose fields are at once their arguments and their config keys."""

import dataclasses
import functools
import math
import operator
import re
import typing
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self, cast

from annotated_types import Ge, Gt, Le, Lt

from lockgrad.errors import ArgumentError

Count = Annotated[int, Ge(1)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]

_BOUNDS = {
    Ge: ("ge", operator.ge, "at least"),
    Gt: ("gt", operator.gt, "above"),
    Le: ("le", operator.le, "at most"),
    Lt: ("lt", operator.lt, "below"),
}


class Component:
    """A part that a config picks by `type`.

    A direct subclass is a family (optimizers, layers, data sources). Each dataclass below it is one
    type of that family, named in snake case unless it passes `name=`; `abstract=True` keeps a shared
    base out of the family. A field's docstring is its entry in the config reference. Checks across
    fields go in `check`.
    """

    type_name: ClassVar[str]
    types: ClassVar[dict[str, type[Self]]]

    def __init_subclass__(cls, name: str | None = None, abstract: bool = False) -> None:
        if Component in cls.__bases__:
            cls.types = {}
        elif not abstract:
            cls.type_name = name or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
            cls.types[cls.type_name] = cast(Any, cls)

    def __post_init__(self) -> None:
        check_bounds(self)
        self.check()

    def check(self) -> None:
        """Raise `ArgumentError` if the arguments do not fit together."""


def check_bounds(section: Any) -> None:
    """Hold a dataclass's numbers to their annotated bounds, for callers who use no config file."""
    for key, bounds in _field_bounds(cast(Any, type(section))).items():
        value = getattr(section, key)
        if not isinstance(value, int | float):
            continue
        if isinstance(value, float) and not math.isfinite(value):
            raise ArgumentError(key, f"must be a finite number, not {value}")
        for bound in bounds:
            attribute, holds, words = _BOUNDS[type(bound)]
            if not holds(value, getattr(bound, attribute)):
                raise ArgumentError(key, f"must be {words} {getattr(bound, attribute)}, not {value}")


@functools.cache
def _field_bounds(cls: Any) -> dict[str, list[Any]]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: list(_bounds_in(hints[field.name])) for field in dataclasses.fields(cls)}


def _bounds_in(annotation: Any) -> Iterator[Any]:
    for part in typing.get_args(annotation):
        if type(part) in _BOUNDS:
            yield part
        elif typing.get_origin(part) is Annotated:
            yield from _bounds_in(part)

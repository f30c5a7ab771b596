"""The docstrings of dataclasses and their fields, which are the config's documentation."""

import ast
import functools
import inspect
import itertools
import textwrap
from typing import Any


def describe(section: Any) -> str:
    """The first paragraph of a class's docstring; the rest is for those who read the code."""
    return " ".join(inspect.cleandoc(section.__doc__).split("\n\n")[0].split())


def describe_field(section: Any, name: str) -> str:
    """A field's docstring, from the nearest class that gives it one."""
    owners = (_field_docstrings(base) for base in section.__mro__ if hasattr(base, "__dataclass_fields__"))
    return next((docstrings[name] for docstrings in owners if name in docstrings), "")


@functools.cache
def _field_docstrings(section: Any) -> dict[str, str]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(section))).body[0]
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings

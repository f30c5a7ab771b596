"""The nodes that an expression is parsed into."""

from collections.abc import Iterator
from dataclasses import dataclass

from lockgrad.core.errors import LockgradError


class ExpressionError(LockgradError, ValueError):
    """A text is not an expression that can be evaluated."""


@dataclass(frozen=True)
class Operation:
    """An operator or a function, with its operands."""

    name: str
    operands: tuple["Node", ...]
    size: int
    """How many operations one evaluation performs, this one included."""


Node = float | str | Operation
"""A constant, a free name, or an operation."""


def names_in(node: Node) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Operation):
        for operand in node.operands:
            yield from names_in(operand)

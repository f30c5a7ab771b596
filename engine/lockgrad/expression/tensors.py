"""An expression's value on tensors. No value is ever looked at, so all of it can be traced."""

import math
from collections.abc import Callable, Mapping

from lockgrad.core.dtypes import BOOL, FLOAT64
from lockgrad.core.functions import maximum, minimum, where
from lockgrad.core.tensor import Tensor, as_tensor, constant
from lockgrad.expression.numbers import OPERATORS
from lockgrad.expression.tree import Node

Value = Tensor | float


def truth(value: Value) -> Tensor:
    tensor = as_tensor(value if isinstance(value, Tensor) else bool(value))
    return tensor if tensor.dtype == BOOL else ~(tensor == 0)


def _real(value: Value) -> Value:
    """Whole numbers count as the floats that they equal, so that bytes do not wrap and `2 ** -y` works."""
    return value.astype(FLOAT64) if isinstance(value, Tensor) and value.dtype.kind != "f" else value


def _choose(test: Value, then: Value, otherwise: Value) -> Tensor:
    if isinstance(then, float) and isinstance(otherwise, float):
        then = constant(then, FLOAT64)
    return where(truth(test), then, otherwise)


def _are_truths(*values: Value) -> bool:
    return all(isinstance(value, Tensor) and value.dtype == BOOL for value in values)


# As in Python, `and` and `or` give one of their operands.
_LOGIC: dict[str, Callable[..., Tensor]] = {
    "and": lambda a, b: a & b if _are_truths(a, b) else _choose(a, _real(b), _real(a)),
    "or": lambda a, b: a | b if _are_truths(a, b) else _choose(a, _real(a), _real(b)),
    "not": lambda a: ~truth(a),
    "if": lambda test, then, otherwise: _choose(test, _real(then), _real(otherwise)),
}

# Python's operators serve tensors as they are, and most functions are methods of the same name.
_ARITHMETIC: dict[str, Callable[..., Value]] = OPERATORS | {
    "**": pow,
    "minimum": minimum,
    "maximum": maximum,
    "ceil": lambda a: -(-a).floor(),
    "log10": lambda a: a.log() / math.log(10),
    "log2": lambda a: a.log() / math.log(2),
    "tan": lambda a: a.sin() / a.cos(),
}


def evaluate(node: Node, tensors: Mapping[str, Tensor]) -> Value:
    if isinstance(node, float):
        return node
    if isinstance(node, str):
        return tensors[node].detach()
    operands = [evaluate(operand, tensors) for operand in node.operands]
    if node.name in _LOGIC:
        return _LOGIC[node.name](*operands)
    apply = _ARITHMETIC.get(node.name) or getattr(Tensor, node.name)
    return apply(*map(_real, operands))

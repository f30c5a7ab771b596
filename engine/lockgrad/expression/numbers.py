"""An expression's value on Python floats."""

import math
import operator
from collections.abc import Callable

from lockgrad.expression.tree import Node, Operation

Function = Callable[[float], float]

OPERATORS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,  # The operator would answer (-1) ** 0.5 with a complex number.
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "negative": operator.neg,
    "not": operator.not_,
    "minimum": min,
    "maximum": max,
}

FUNCTIONS: dict[str, Function] = {
    "abs": abs,
    "ceil": lambda value: float(math.ceil(value)),
    "cos": math.cos,
    "exp": math.exp,
    "floor": lambda value: float(math.floor(value)),
    "log": math.log,
    "log10": math.log10,
    "log2": math.log2,
    "sin": math.sin,
    "sqrt": math.sqrt,
    "tan": math.tan,
    "tanh": math.tanh,
    # A reduction over one number is that number.
    "all": bool,
    "any": bool,
    "max": float,
    "mean": float,
    "min": float,
    "sum": float,
}


def as_function(node: Node) -> Function:
    """Turn a tree with at most one free name into closures, since a schedule calls it at every step."""
    if isinstance(node, float):
        return lambda _: node
    if isinstance(node, str):
        return float
    operands = [as_function(operand) for operand in node.operands]
    if node.name in ("and", "or", "if"):
        return _short_circuit(node, *operands)
    apply: Callable[..., float] = OPERATORS.get(node.name) or FUNCTIONS[node.name]
    first, last = operands[0], operands[-1]
    if len(operands) == 1:
        return lambda x: apply(first(x))
    return lambda x: apply(first(x), last(x))


def _short_circuit(node: Operation, test: Function, then: Function, otherwise: Function = float) -> Function:
    """Evaluate only the side that counts, so that `1 / x if x else 1` has a value at 0."""
    if node.name == "and":
        return lambda x: test(x) and then(x)
    if node.name == "or":
        return lambda x: test(x) or then(x)
    return lambda x: then(x) if test(x) else otherwise(x)

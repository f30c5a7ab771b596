"""Parse text into an expression tree, refusing everything but arithmetic."""

import ast
import functools
import itertools
import math
import warnings

from lockgrad.expression.numbers import FUNCTIONS, as_function
from lockgrad.expression.tree import ExpressionError, Node, Operation

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_OPERATIONS = 1000

_TOO_DEEP = f"the expression is nested more than {MAX_DEPTH} deep"
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "negative",
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.BitXor: "write a power with `**`",
    ast.BitAnd: "write `and` for `&`",
    ast.BitOr: "write `or` for `|`",
    ast.Invert: "write `not` for `~`",
    ast.Lambda: "write only what follows the colon",
    ast.Tuple: "a number takes a decimal point, not a comma",
}


def parse(source: str) -> Node:
    """The tree of `source`, with every part that reads no name already worked out."""
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"the expression has {len(source):,} characters; the limit is {MAX_LENGTH:,}")
    if not source.strip():
        raise ExpressionError("the expression is empty")
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(" ".join(source.split()), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise ExpressionError(f"this is not a valid expression: {error.args[0]}") from None
    except (RecursionError, MemoryError):
        raise ExpressionError(_TOO_DEEP) from None
    _check_depth(syntax)
    return _convert(syntax)


def _check_depth(syntax: ast.AST) -> None:
    level = [syntax]
    for _ in range(MAX_DEPTH + 1):
        children = (child for parent in level for child in ast.iter_child_nodes(parent))
        level = [child for child in children if not isinstance(child, ast.expr_context)]
    if level:
        raise ExpressionError(_TOO_DEEP)


def _convert(syntax: ast.expr) -> Node:
    match syntax:
        case ast.Constant(value=int() | float() as value):
            return _constant(syntax, value)
        case ast.Name(id="pi") | ast.Attribute(value=ast.Name(id="math"), attr="pi"):
            return math.pi
        case ast.Name(id=name):
            return name
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert(syntax.operand)
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            return _apply(syntax, "if", _convert(test), _convert(then), _convert(otherwise))
        case ast.Call(keywords=[]):
            return _call(syntax)
    return _operator(syntax)


def _operator(syntax: ast.expr) -> Node:
    match syntax:
        case ast.UnaryOp(op=sign, operand=operand):
            return _apply(syntax, _name_of(sign, syntax), _convert(operand))
        case ast.BinOp(op=sign, left=left, right=right):
            return _apply(syntax, _name_of(sign, syntax), _convert(left), _convert(right))
        case ast.BoolOp(op=sign, values=values):
            return _chain(syntax, _name_of(sign, syntax), [_convert(value) for value in values])
        case ast.Compare(ops=signs, left=left, comparators=others):
            pairs = zip(signs, itertools.pairwise(map(_convert, [left, *others])), strict=True)
            tests = [_apply(syntax, _name_of(sign, syntax), *pair) for sign, pair in pairs]
            return _chain(syntax, "and", tests)
    raise _refusal(syntax, syntax)


def _call(syntax: ast.Call) -> Node:
    name = ast.unparse(syntax.func).removeprefix("math.")
    if name != "pow" and name not in FUNCTIONS:
        known = ", ".join(sorted([*FUNCTIONS, "pow"]))
        raise ExpressionError(f"`{name}` is not a function that an expression may call; those are {known}")
    operands = [_convert(argument) for argument in syntax.args]
    if name in ("min", "max") and len(operands) > 1:
        return _chain(syntax, f"{name}imum", operands)
    if len(operands) != (2 if name == "pow" else 1):
        wanted = "two arguments" if name == "pow" else "one argument"
        raise ExpressionError(f"`{name}` takes {wanted}, not {len(operands)}")
    return _apply(syntax, "**" if name == "pow" else name, *operands)


def _name_of(sign: ast.AST, syntax: ast.expr) -> str:
    if type(sign) not in _OPERATORS:
        raise _refusal(sign, syntax)
    return _OPERATORS[type(sign)]


def _chain(syntax: ast.expr, name: str, operands: list[Node]) -> Node:
    if len(operands) == 1:
        return operands[0]
    # Halving keeps the tree shallow, and every operation that is chained is associative.
    middle = len(operands) // 2
    half = functools.partial(_chain, syntax, name)
    return _apply(syntax, name, half(operands[:middle]), half(operands[middle:]))


def _apply(syntax: ast.expr, name: str, *operands: Node) -> Node:
    size = 1 + sum(operand.size for operand in operands if isinstance(operand, Operation))
    # A chained comparison evaluates its middle twice, so a short text can stand for a huge tree.
    if size > MAX_OPERATIONS:
        raise ExpressionError(f"the expression takes more than {MAX_OPERATIONS:,} operations")
    operation = Operation(name, operands, size)
    if all(isinstance(operand, float) for operand in operands):
        return _constant(syntax, operation)
    return operation


def _constant(syntax: ast.expr, value: float | Operation) -> float:
    """Work in floats, which overflow at once where whole numbers would compute `9**9**9` for hours."""
    try:
        number = float(as_function(value)(0) if isinstance(value, Operation) else value)
    except OverflowError:
        number = math.inf
    except (ZeroDivisionError, ValueError):
        raise ExpressionError(f"`{ast.unparse(syntax)}` has no value") from None
    if not math.isfinite(number):
        raise ExpressionError(f"`{ast.unparse(syntax)}` is too large a number")
    return number


def _refusal(culprit: ast.AST, syntax: ast.expr) -> ExpressionError:
    advice = _ADVICE.get(type(culprit), "it holds only numbers, names, arithmetic and comparisons")
    return ExpressionError(f"`{ast.unparse(syntax)}` is not allowed in an expression: {advice}")

"""The small arithmetic language of `when` and `lr_lambda`: its parser, and its value on floats or tensors."""

import ast
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from lockgrad.core.functions import maximum, minimum, where
from lockgrad.core.tensor import Tensor, as_tensor, constant
from lockgrad.errors import LockgradError
from lockgrad.ir.dtypes import BOOL, FLOAT64

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_OPERATIONS = 1000


class ExpressionError(LockgradError, ValueError):
    """A text is not an expression that can be evaluated."""


@dataclass(frozen=True)
class Operation:
    """An operator or a function, with its operands."""

    name: str
    operands: tuple["SyntaxTree", ...]
    size: int
    """How many operations one evaluation performs, this one included."""


SyntaxTree = float | str | Operation
"""A constant, a free name, or an operation."""


def _names_in(tree: SyntaxTree) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, Operation):
        for operand in tree.operands:
            yield from _names_in(operand)


_OfFloat = Callable[[float], float]

# Operators go by the names of their classes in `ast`.
_OPERATORS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": math.pow,  # The operator would answer (-1) ** 0.5 with a complex number.
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "USub": operator.neg,
    "Not": operator.not_,
    "minimum": min,
    "maximum": max,
}

FUNCTIONS: dict[str, _OfFloat] = {
    "abs": abs,
    "ceil": lambda value: float(math.ceil(value)),
    "floor": lambda value: float(math.floor(value)),
    **{name: getattr(math, name) for name in ("exp", "log", "log10", "log2", "sqrt")},
    **{name: getattr(math, name) for name in ("cos", "sin", "tan", "tanh")},
    # A reduction over one number is that number.
    "all": bool,
    "any": bool,
    "max": float,
    "mean": float,
    "min": float,
    "sum": float,
}


def _as_function(tree: SyntaxTree) -> _OfFloat:
    """A tree with at most one free name as a function of a float, quick enough to call at every step."""
    if isinstance(tree, float):
        return lambda _: tree
    if isinstance(tree, str):
        return float
    operands = [_as_function(operand) for operand in tree.operands]
    if tree.name in ("And", "Or", "IfExp"):
        return _short_circuit(tree.name, *operands)
    apply: Callable[..., float] = _OPERATORS.get(tree.name) or FUNCTIONS[tree.name]
    first, last = operands[0], operands[-1]
    if len(operands) == 1:
        return lambda x: apply(first(x))
    return lambda x: apply(first(x), last(x))


def _short_circuit(name: str, test: _OfFloat, then: _OfFloat, otherwise: _OfFloat = float) -> _OfFloat:
    """Evaluate only the side that counts, so that `1 / x if x else 1` has a value at 0."""
    if name == "And":
        return lambda x: test(x) and then(x)
    if name == "Or":
        return lambda x: test(x) or then(x)
    return lambda x: then(x) if test(x) else otherwise(x)


_Operand = Tensor | float


def _truth(value: _Operand) -> Tensor:
    tensor = as_tensor(value if isinstance(value, Tensor) else bool(value))
    return tensor if tensor.dtype == BOOL else ~(tensor == 0)


def _real(value: _Operand) -> _Operand:
    """Cast an integer tensor to float64, so that bytes do not wrap and `2 ** -y` works."""
    return value.astype(FLOAT64) if isinstance(value, Tensor) and value.dtype.kind != "f" else value


def _choose(test: _Operand, then: _Operand, otherwise: _Operand) -> Tensor:
    if isinstance(then, float) and isinstance(otherwise, float):
        then = constant(then, FLOAT64)
    return where(_truth(test), then, otherwise)


def _are_truths(*values: _Operand) -> bool:
    return all(isinstance(value, Tensor) and value.dtype == BOOL for value in values)


# As in Python, `and` and `or` give one of their operands.
_LOGIC: dict[str, Callable[..., Tensor]] = {
    "And": lambda a, b: a & b if _are_truths(a, b) else _choose(a, _real(b), _real(a)),
    "Or": lambda a, b: a | b if _are_truths(a, b) else _choose(a, _real(a), _real(b)),
    "Not": lambda a: ~_truth(a),
    "IfExp": lambda test, then, otherwise: _choose(test, _real(then), _real(otherwise)),
}

# Python's operators serve tensors as they are, and most functions are methods of the same name.
_ARITHMETIC: dict[str, Callable[..., _Operand]] = _OPERATORS | {
    "Pow": pow,
    "minimum": minimum,
    "maximum": maximum,
    "ceil": lambda a: -(-a).floor(),
    "log10": lambda a: a.log() / math.log(10),
    "log2": lambda a: a.log() / math.log(2),
    "tan": lambda a: a.sin() / a.cos(),
}


def _evaluate(tree: SyntaxTree, tensors: Mapping[str, Tensor]) -> _Operand:
    """The tree's value on tensors. No tensor's elements are read, so it can be traced."""
    if isinstance(tree, float):
        return tree
    if isinstance(tree, str):
        return tensors[tree].detach()
    operands = [_evaluate(operand, tensors) for operand in tree.operands]
    if tree.name in _LOGIC:
        return _LOGIC[tree.name](*operands)
    apply = _ARITHMETIC.get(tree.name) or getattr(Tensor, tree.name)
    return apply(*map(_real, operands))


_TOO_DEEP = f"the expression is nested more than {MAX_DEPTH} deep"
_ADVICE: dict[type[ast.AST], str] = {
    ast.BitXor: "write a power with `**`",
    ast.BitAnd: "write `and` for `&`",
    ast.BitOr: "write `or` for `|`",
    ast.Invert: "write `not` for `~`",
    ast.Lambda: "write only what follows the colon",
    ast.Tuple: "a number takes a decimal point, not a comma",
}


def _parse(source: str) -> SyntaxTree:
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


def _convert(syntax: ast.expr) -> SyntaxTree:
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
            return _apply(syntax, "IfExp", _convert(test), _convert(then), _convert(otherwise))
        case ast.Call(keywords=[]):
            return _call(syntax)
    return _operator(syntax)


def _operator(syntax: ast.expr) -> SyntaxTree:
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
            return _chain(syntax, "And", tests)
    raise _refusal(syntax, syntax)


def _call(syntax: ast.Call) -> SyntaxTree:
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
    return _apply(syntax, "Pow" if name == "pow" else name, *operands)


def _name_of(sign: ast.AST, syntax: ast.expr) -> str:
    name = type(sign).__name__
    if name not in _OPERATORS and name not in _LOGIC:
        raise _refusal(sign, syntax)
    return name


def _chain(syntax: ast.expr, name: str, operands: list[SyntaxTree]) -> SyntaxTree:
    if len(operands) == 1:
        return operands[0]
    # Halving keeps the tree shallow, and every operation that is chained is associative.
    middle = len(operands) // 2
    half = functools.partial(_chain, syntax, name)
    return _apply(syntax, name, half(operands[:middle]), half(operands[middle:]))


def _apply(syntax: ast.expr, name: str, *operands: SyntaxTree) -> SyntaxTree:
    size = 1 + sum(operand.size for operand in operands if isinstance(operand, Operation))
    # A chained comparison evaluates its middle twice, so a short text can stand for a huge tree.
    if size > MAX_OPERATIONS:
        raise ExpressionError(f"the expression takes more than {MAX_OPERATIONS:,} operations")
    operation = Operation(name, operands, size)
    if all(isinstance(operand, float) for operand in operands):
        return _constant(syntax, operation)
    return operation


def _constant(syntax: ast.expr, value: float | Operation) -> float:
    """Evaluate a constant part in floats, which overflow at once where integers take hours: `9**9**9`."""
    try:
        number = float(_as_function(value)(0) if isinstance(value, Operation) else value)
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


@dataclass(frozen=True)
class Expression:
    """Arithmetic in Python's notation, such as `0.95 ** x` or `sum(y) == 1`.

    The text is parsed into a tree of known operations and is never run as code. Text that is
    anything more raises `ExpressionError`.
    """

    source: str
    names: tuple[str, ...] = field(init=False, repr=False, compare=False)
    """The free names, in the order of their first use."""
    _tree: SyntaxTree = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        tree = _parse(self.source)
        object.__setattr__(self, "_tree", tree)
        object.__setattr__(self, "names", tuple(dict.fromkeys(_names_in(tree))))

    def __str__(self) -> str:
        return self.source

    def function_of(self, name: str) -> Callable[[float], float]:
        """The expression as a function of one number.

        Like Python's own, the function raises `ArithmeticError` or `ValueError` where it has no value.
        """
        for other in self.names:
            if other != name:
                raise ExpressionError(f"`{other}` is unknown: the only variable here is `{name}`")
        return _as_function(self._tree)

    def holds(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A bool tensor of where the expression is true, made by tensor ops alone, so it can be traced."""
        for name in self.names:
            if name not in tensors:
                raise ExpressionError(f"`{name}` is unknown: the names here are {', '.join(tensors)}")
        return _truth(_evaluate(self._tree, tensors))

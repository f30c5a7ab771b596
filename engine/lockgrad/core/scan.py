"""`scan`, a loop that is traced once however long it is, and `accumulate`, which sums over one."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from lockgrad.core.autograd import add_gradients, as_grad
from lockgrad.core.context import changed, context, no_grad, once
from lockgrad.core.functions import concat, zeros
from lockgrad.core.loop import BodyTrace, LoopPort, TracedLoop
from lockgrad.core.tensor import Gradient, Tensor, as_tensor, constant
from lockgrad.core.tracing import every_path
from lockgrad.core.trees import map_leaves, tensors_in
from lockgrad.errors import ShapeError, user_line
from lockgrad.ir.dtypes import common, of_number
from lockgrad.ir.ops.reductions import total_type
from lockgrad.ir.scan import Iterations

Tree = Any
"""Tensors, arrays, numbers or None, nested in tuples, lists and dicts."""
Part = TypeVar("Part")

Body = Callable[[Tree, Tree], tuple[Tree, Tree]]

_AFTER_UPDATE = "it comes from a `scan` whose body updates a parameter; call `backward` inside that body"


def scan(
    body: Body, carry: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    """Run `carry, y = body(carry, x)` for each row `x` of `xs`. Returns the last carry and the stacked `y`.

    The body is traced once, in every mode, and its carry must keep its shapes and types. Without `xs`, give a
    `length`. With `reverse` the loop starts at the last row; each `y` still lies where its `x` does.
    """
    xs = _tensors(xs)
    iterations = Iterations(_length(xs, length), reverse)
    with changed(context, python_state=context.python_state or _NewTensors()):
        return once(lambda: _traced(body, carry, xs, iterations, lambda loop, y: _each(loop.stack, y)))


def accumulate(body: Callable[[Tree], tuple[Tree, Tree]], xs: Tree) -> tuple[Tree, Tree]:
    """Run `terms, y = body(x)` for each row of `xs`. Returns the sums of the terms, and the stacked `y`.

    It is for a body that calls `backward`, and holds one row's values at a time. Eager mode runs the body's
    Python for each row, and gets the same bits.
    """
    iterations = Iterations(_length(xs, None), saves_memory=True)
    if context.trace is None or context.trace.unrolls:
        return _unrolled(body, xs, iterations.length)

    def collect(loop: TracedLoop, results: tuple[Tree, Tree]) -> Tree:
        return _each(loop.sum, results[0]), _each(loop.stack, results[1])

    sums, stacks = once(lambda: _traced(lambda _, x: (None, body(x)), None, xs, iterations, collect))[1]
    return sums, stacks


def _traced(
    body: Body, first: Tree, xs: Tree, iterations: Iterations, collect: Callable[[TracedLoop, Tree], Tree]
) -> tuple[Tree, Tree]:
    """Trace the body, and run it as a loop. `collect` gathers its outputs over the iterations."""
    loop, start, made_before = TracedLoop(BodyTrace(), iterations), _tensors(first), _new_tensors()
    ports: dict[Tensor, LoopPort] = {}

    def enter(value: Tensor) -> Tensor:
        port, given = loop.port(value.spec, value, requires_grad=True)
        ports[given] = port
        return given

    with loop.trace as trace:
        given = _each(enter, start), _each(loop.row, xs)
        # Each path gets containers of its own, which it may change.
        following, y = _checked_pair(every_path(lambda: body(*_tensors(given))))
        following, y, gradients = _tensors(following), _tensors(y), context.gradients or {}
    typed = map_leaves(_in_type_of, first, following)
    if len(tensors_in(typed)) > len(tensors_in(first)):
        return _traced(body, typed, xs, iterations, collect)
    if not iterations.length:
        return start, _each(lambda value: zeros((0, *value.shape), value.dtype), y)

    with trace:
        map_leaves(_check_carry, given[0], following)
        lasts = _each(lambda old, new: loop.carry(ports[old], new), given[0], following)
        collected = collect(loop, y)
        totals = {x: loop.sum_gradient(g) for x, g in gradients.items() if g is not None and not x.is_local}
        # A tensor from outside that the body assigns is carried too.
        temporaries = trace.temporaries | (_new_tensors() - made_before)
        assigned = {
            tensor: loop.carry(LoopPort(trace.states[tensor], None, tensor), Tensor.wrap(node))
            for tensor, node in trace.updates.items()
            if tensor not in temporaries
        }
        trace.updates.clear()
    loop.run(_AFTER_UPDATE if any(tensor.requires_grad for tensor in assigned) else None)
    for tensor, last in assigned.items():
        tensor.assign(last())
    for tensor, total in totals.items():
        _add_to_grad(tensor, total())
    return cast(tuple[Tree, Tree], _each(lambda result: result(), (lasts, collected)))


def _unrolled(body: Callable[[Tree], tuple[Tree, Tree]], xs: Tree, length: int) -> tuple[Tree, Tree]:
    """`accumulate` as a Python loop, with its sums in the same order and types."""

    def add(total: Tensor | None, term: Tensor) -> Tensor:
        wide = term.astype(total_type(length, term.dtype))
        return wide if total is None else total + wide

    sums, dense, sparse = None, dict[Tensor, Tensor](), defaultdict[Tensor, list[Gradient]](list)
    ys = []
    for row in range(length):
        with changed(context, gradients={}):
            terms, y = every_path(functools.partial(body, _each(operator.itemgetter(row), xs)))
            gradients = context.gradients or {}
        sums = _each(
            lambda term, total: add(total, term), terms, sums if row else _each(lambda _: None, terms)
        )
        ys.append(y)
        while gradients:
            tensor, gradient = gradients.popitem()
            if isinstance(gradient, Tensor):
                dense[tensor] = add(dense.get(tensor), gradient)
            elif gradient is not None:
                sparse[tensor].append(gradient)
    for tensor, total in dense.items():
        _add_to_grad(tensor, total.astype(tensor.dtype))
    for tensor, parts in sparse.items():
        _add_to_grad(tensor, _joined(parts, add_gradients))
    return _each(lambda total, term: total.astype(term.dtype), sums, terms), _stacked(ys)


def _stacked(rows: Sequence[Tree]) -> Tree:
    """The trees' tensors, stacked. Where a branch made no entry in a dict, its row holds zeros."""
    like = next((row for row in rows if row is not None), None)
    if isinstance(like, dict):
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: _stacked([row.get(key) for row in rows]) for key in keys}
    if isinstance(like, tuple | list):
        return type(like)(map(_stacked, zip(*rows, strict=True)))
    parts = [(zeros(*like.spec) if row is None else row)[None] for row in rows] if like is not None else None
    return parts and _joined(parts, lambda first, second: concat([first, second]))


def _joined(parts: Sequence[Part], join: Callable[[Part, Part], Part]) -> Part:
    """Join many parts by halves, which copies each only a few times."""
    half = len(parts) // 2
    return join(_joined(parts[:half], join), _joined(parts[half:], join)) if half else parts[0]


def _add_to_grad(tensor: Tensor, gradient: Gradient) -> None:
    with no_grad():
        tensor.grad = as_grad(add_gradients(tensor.grad, gradient))


class _NewTensors:
    """Notes the tensors that a body makes from data, where nothing else watches the Python that runs."""

    def __init__(self) -> None:
        self.new_tensors: set[Any] = set()

    def writes(self) -> dict[Any, Any]:
        return {}

    def note_unrepeatable(self, action: str) -> None:
        pass


def _new_tensors() -> set[Tensor]:
    return set(context.python_state.new_tensors if context.python_state else ())


def _each(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    return map_leaves(lambda leaf, *rest: None if leaf is None else function(leaf, *rest), tree, *others)


def _tensors(tree: Tree) -> Tree:
    def tensor(leaf: Any) -> Tensor:
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float):
            problem = "takes tensors, arrays and numbers in tuples, lists and dicts"
            raise ShapeError(f"{user_line()}: `scan` {problem}, not a {type(leaf).__name__}")
        return as_tensor(np.asarray(leaf) if isinstance(leaf, np.generic) else leaf)

    return _each(tensor, tree)


def _length(xs: Tree, length: int | None) -> int:
    shapes = [each.shape for each in tensors_in(xs)]
    lengths = {shape[:1] for shape in shapes} | ({(length,)} if length is not None else set())
    if not lengths:
        raise ShapeError(f"{user_line()}: `scan` needs `xs` or a `length`")
    if len(lengths) > 1 or not (found := lengths.pop()) or found[0] < 0:
        given = [str(list(shape)) for shape in shapes] + [f"`length={length}`"] * (length is not None)
        raise ShapeError(f"{user_line()}: `scan` needs one number of rows, and got {' and '.join(given)}")
    return operator.index(found[0])


def _checked_pair(result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ShapeError(f"{user_line()}: the body of a `scan` must return `(carry, y)`; `y` may be None")
    return result[0], result[1]


def _in_type_of(first: Any, following: Any) -> Any:
    """A carry that starts as a Python number takes the type that the body gives it."""
    if type(first) in (int, float) and isinstance(following, Tensor):
        own = of_number(first, context.default_float)
        if own != following.dtype == common([following.dtype], [own]):
            return constant(first, following.dtype)
    return first


def _check_carry(given: Any, following: Any) -> None:
    def described(part: Any) -> str:
        if isinstance(part, dict | tuple | list):
            return f"a {type(part).__name__} of {sorted(part) if isinstance(part, dict) else len(part)}"
        return "None" if part is None else str(part.spec)

    if described(given) != described(following):
        raise ShapeError(
            f"{user_line()}: the carry of a `scan` must keep its form, shapes and types, but the body gets "
            f"{described(given)} and returns {described(following)}"
        )

"""A traced step, run again in other arithmetic: in float64, or with rounding errors made on purpose.

Errors that are a few times the real ones, and differ at each run, show how far rounding can move each
element of the result. That takes no rule for any layer or optimizer: where Adam divides noise by noise, or
an input sits on relu's kink, the runs scatter as widely as two correct implementations may.
"""

import math
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lockgrad.core.dtypes import FLOAT64, Array
from lockgrad.core.ops import elementwise, numpy_math
from lockgrad.core.ops.elementwise import ADD, SUBTRACT, Cast, Merge, Pointwise
from lockgrad.core.ops.reductions import Einsum, Sum
from lockgrad.core.ops.rows import AddRows, PutRows, Take
from lockgrad.core.ops.views import Fold, View
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph

Values = Mapping[Node, Array]
Operands = list[Any]
"""An op's input arrays. One from a branch that was skipped is `None`."""

ERROR_IN_EPSILONS = 4
"""The largest error made on purpose: of an op's result, or of the sizes of a sum's terms added up."""

LONGEST_CHAIN = 1024
"""No kernel adds more terms than this one after another; longer sums go in blocks."""

_LOW_BITS = 12
_SUMS = Sum | Einsum | AddRows | Fold
_APPROXIMATED = ("cos", "erf", "exp", "log", "power", "sin", "tanh")
_EXACT = (
    elementwise.ABSOLUTE,
    elementwise.FLOOR,
    elementwise.MAXIMUM,
    elementwise.MINIMUM,
    elementwise.NEGATE,
    elementwise.RELU,
    elementwise.WHERE,
    Merge(),
)


class Reruns:
    """Each run takes the values of the graph's inputs and states, and changes none of them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._unrounded = _last_additions(graph)
        results = set(graph.results)
        self._last_users = {
            node: users[-1] for node, users in graph.users().items() if users and node not in results
        }

    def in_float64(self, given: Values) -> Values:
        return self._run(given, _in_float64)

    def misrounded(self, given: Values, number: int) -> Values:
        """The run of this number. The first has only NumPy's own rounding."""
        errors = _Errors(number)

        def compute(node: Node, operands: Operands) -> Array:
            return (_in_float64 if node in self._unrounded else errors.compute)(node, operands)

        return self._run(given, compute)

    def _run(self, given: Values, compute: Callable[[Node, Operands], Array]) -> Values:
        values = dict(given)
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                if node not in given and (node.guard is None or values[node.guard]):
                    values[node] = compute(node, [values.get(each) for each in node.inputs])
                for source in node.needs:
                    if self._last_users.get(source) is node:
                        values.pop(source, None)
        return values


def _last_additions(graph: Graph) -> set[Node]:
    """The ops that add a step to a weight, and those that then put the sum in its place.

    Every side rounds such a sum once, to the nearest number. Errors made here would hide a small step.
    """
    found, pending = set(), list(graph.updates.values())
    while pending:
        node = pending.pop()
        moves = isinstance(node.op, Merge | PutRows)
        if node not in found and (moves or node.op in (ADD, SUBTRACT)):
            found.add(node)
            pending += node.inputs if moves else ()
    return found


def _plainly(node: Node, operands: Operands) -> Array:
    return (PutRows() if isinstance(node.op, PutRows) else node.op).compute(*operands)


def _in_float64(node: Node, operands: Operands) -> Array:
    if isinstance(node.op, Cast) and node.dtype.kind == "f":
        return np.asarray(operands[0], FLOAT64)
    if not isinstance(node.op, Take | View):  # Their operand may be the whole data set.
        operands = [
            each if each is None or each.dtype.kind != "f" else np.asarray(each, FLOAT64) for each in operands
        ]
    return _plainly(node, operands)


class _Errors:
    """Computes in the step's own types, and errs. It also stands in for `math` in elementwise expressions."""

    def __init__(self, number: int) -> None:
        self._errs, self._flushes_denormals = number > 0, number % 2 == 1
        self._random = random.Random(number)

    def compute(self, node: Node, operands: Operands) -> Array:
        operands = [
            each if each is None else np.asarray(each, source.dtype)
            for each, source in zip(operands, node.inputs, strict=True)
        ]
        if not self._errs or node.dtype.kind != "f" or node.op in _EXACT:
            return _plainly(node, operands)
        if isinstance(node.op, _SUMS):
            return self._flushed(self._sum(node, operands))
        if isinstance(node.op, Pointwise):
            return self._flushed(self._nudged(node.op.evaluate(self, *operands)))
        return _plainly(node, operands)

    def __getattr__(self, name: str) -> Any:
        function = getattr(numpy_math, name)
        return (lambda *operands: self._nudged(function(*operands))) if name in _APPROXIMATED else function

    def _nudged(self, value: Array) -> Array:
        return _moved(value, value * (ERROR_IN_EPSILONS * self._noise(np.asarray(value))))

    def _sum(self, node: Node, operands: Operands) -> Array:
        """A sum's error grows with its terms, even if they cancel. Terms of one sign can all err one way."""
        value = node.op.compute(*operands)
        size = node.op.compute(*(np.abs(each) if each.dtype.kind == "f" else each for each in operands))
        precision = np.finfo(size.dtype)
        one_sided = np.square(np.square(value / np.maximum(size, precision.tiny)))
        reach = size * (ERROR_IN_EPSILONS + min(_terms(node), LONGEST_CHAIN) / 8 * one_sided)
        if self._flushes_denormals:  # Each term may be one, and be lost whole.
            reach = reach + np.minimum(size, _terms(node) * precision.tiny) / precision.eps
        noise = self._noise(size, spare_round_numbers=not isinstance(node.op, Einsum))
        return _moved(value, reach * noise)

    def _noise(self, value: Array, *, spare_round_numbers: bool = True) -> Array:
        """Between minus and plus epsilon, as a hash of each number's last bits.

        As in real rounding, equal numbers err alike, so a tie stays a tie; and round numbers do not err,
        so `sum(y) == 1` still holds.
        """
        bits = value.view(f"u{value.itemsize}").astype(np.uint32, copy=False)
        key = bits << 32 - _LOW_BITS if spare_round_numbers else bits ^ self._random.getrandbits(32)
        hashed = np.asarray(key * (self._random.getrandbits(32) | 1)).view(np.int32)
        unit = self._random.choice((-1, 1)) * float(np.finfo(value.dtype).eps) / 2**31
        return np.asarray(hashed.astype(value.dtype) * unit)

    def _flushed(self, value: Array) -> Array:
        if not self._flushes_denormals:
            return value
        return np.asarray(value * (np.abs(value) >= np.finfo(value.dtype).tiny))


def _moved(value: Array, error: Array) -> Array:
    """An infinity, such as a causal mask holds, stays what it is."""
    finite = np.isfinite(error)
    return np.asarray(value + (error if finite.all() else np.where(finite, error, 0)))


def _terms(node: Node) -> int:
    """The most numbers that one element of a sum is made of."""
    first = node.inputs[0]
    if isinstance(node.op, Einsum):
        sizes = node.op.sizes(first.shape, node.inputs[1].shape)
        return math.prod(sizes[label] for label in node.op.summed)
    return first.shape[0] if isinstance(node.op, AddRows) else first.spec.size // max(node.spec.size, 1)

"""Rough costs of kernels, which decide how work is shared among threads. They never change a result."""

import math

from lockgrad.compiler.kernel import Apply, Kernel, Load, Loop
from lockgrad.ir.ops.rows import FirstOccurrence

_LANES = 16
_CALL = 20
_LOOKUP = 20  # instructions that a row from a large table is worth


def element_cost(loop: Loop) -> int:
    """In instructions, apart from any product."""
    cost = len(loop.stores)
    for term in loop.terms:
        if isinstance(term, Apply):
            cost += getattr(term.op, "cost", 1)
        elif isinstance(term, Load) and any(term.address.strides):
            cost += 1 if term.address.row is None else _LOOKUP
    return cost


def cycles(kernel: Kernel) -> float:
    if not isinstance(kernel, Loop):
        elements = kernel.arguments[0].size
        return _CALL + (10 * elements if isinstance(kernel.op, FirstOccurrence) else 4 * elements / _LANES)
    if not kernel.product:
        return _CALL + _vectors(kernel.shape) * (element_cost(kernel) + 1) / 2
    results = _vectors(tuple(kernel.shape[axis] for axis in kernel.kept))
    return _CALL + results * (kernel.depth + element_cost(kernel)) / 2


def _vectors(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1]) * -(-math.prod(shape[-1:]) // _LANES)

"""A traced graph for any batch size.

A trace has fixed shapes. So the function is traced at three batch sizes: two tell how each size and
constant grows with the batch, and the third checks it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.core.context import no_grad
from lockgrad.core.random import keyed
from lockgrad.core.tracing import StepFunction, trace_step
from lockgrad.errors import LockgradError
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Elementwise
from lockgrad.ir.scan import Scan

# Primes that are no likely size of a layer: a trace makes one node of two equal constants.
BATCH_SIZES = (1009, 1013, 1021)


class ExportError(LockgradError):
    """The model does something that the format cannot express."""


@dataclass(frozen=True)
class Port:
    """An input of the exported model."""

    shape: tuple[int | None, ...]
    """Its sizes, among which `None` stands for the batch size."""
    dtype: DTypeLike

    def spec(self, rows: int) -> Spec:
        return Spec(tuple(rows if size is None else size for size in self.shape), np.dtype(self.dtype))


@dataclass(frozen=True)
class BatchLinear:
    """The number `per_row * batch size + fixed`."""

    per_row: float
    fixed: float


Number = float | BatchLinear


class AnyBatch:
    def __init__(self, function: StepFunction, ports: Mapping[str, Port]) -> None:
        graphs = []
        for rows in BATCH_SIZES:
            with no_grad(), keyed(0, 0):
                graphs.append(trace_step(function, {name: port.spec(rows) for name, port in ports.items()}))
        self.graph = graphs[0]
        if any(_outline(graph) != _outline(self.graph) for graph in graphs[1:]):
            raise ExportError(
                "the model takes other steps for another batch size, so no one graph serves every size; "
                "use tensor ops for loops over the rows, and `zeros` for arrays as long as the batch"
            )
        self._twins = {twins[0]: twins for twins in zip(*map(all_nodes, graphs), strict=True)}

    def numbers(self, node: Node, read: Callable[[Any], tuple[float, ...]]) -> list[Number]:
        """What `read` finds in a node, for any batch size."""
        return [_fit(node, *values) for values in zip(*map(read, self._twins[node]), strict=True)]


def all_nodes(graph: Graph) -> list[Node]:
    """A graph's nodes, and those of its scans' bodies."""
    bodies = (all_nodes(node.op.body) for node in graph.nodes if isinstance(node.op, Scan))
    return [*graph.nodes, *(node for body in bodies for node in body)]


def _outline(graph: Graph) -> list[object]:
    """All of a graph that must not depend on the batch size."""
    nodes = all_nodes(graph)
    places = {node: place for place, node in enumerate(nodes)}
    ops = [node.op if isinstance(node.op, Elementwise) else type(node.op) for node in nodes]
    edges = [[places[each] for each in node.needs] for node in nodes]
    return [*ops, *edges, *(tensor.spec for tensor in graph.states)]


def _fit(node: Node, first: float, second: float, third: float) -> Number:
    if np.array_equal([first, first], [second, third], equal_nan=True):
        return first
    per_row = (second - first) / (BATCH_SIZES[1] - BATCH_SIZES[0])
    fixed = first - per_row * BATCH_SIZES[0]
    if not np.isclose(per_row * BATCH_SIZES[2] + fixed, third, rtol=1e-12, atol=0):
        raise ExportError(
            f"{node.scope or 'the model'} uses a number that depends on the batch size, but not in "
            "proportion to it; compute that number with tensor ops"
        )
    return BatchLinear(per_row, fixed)

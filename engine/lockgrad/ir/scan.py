"""`Scan`, the primitive that runs a graph in a loop, and `OpenScan`, from which one is made."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.graph import Compute, Graph, ancestors, compute_node
from lockgrad.ir.node import Node, TupleOp
from lockgrad.ir.ops.elementwise import ADD
from lockgrad.ir.ops.op import Arange, Constant, Input
from lockgrad.ir.ops.views import Reshape, View


@dataclass(frozen=True)
class Iterations:
    """How a scan goes through the rows of its inputs."""

    length: int
    reverse: bool = False
    """Whether it starts at the last row. Each output row still lies where its input row does."""
    saves_memory: bool = False
    """Whether the loop is there to hold one iteration's values at a time, so that none may be stacked."""

    @property
    def order(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]


class Scan(TupleOp):
    """Runs `body` once for each row. The body's inputs and outputs pair off with the op's, in order.

    The inputs are the first values of the `carried` ones, then the `sliced` ones, of which each iteration
    gets a row, and then those that all iterations share. The results are the last values of the carried
    ones, and then the body's other outputs, stacked.
    """

    body: Graph
    iterations: Iterations
    carried: int
    sliced: int

    def specs(self, *inputs: Spec) -> tuple[Spec, ...]:
        outputs = [node.spec for node in self.body.outputs.values()]
        stacks = (Spec((self.iterations.length, *shape), dtype) for shape, dtype in outputs[self.carried :])
        return (*outputs[: self.carried], *stacks)

    def compute(self, *inputs: Array) -> Any:
        return self.run(inputs, compute_node)

    def run(self, inputs: Sequence[Array], compute: Compute) -> tuple[Array, ...]:
        """The results, with `compute` as the arithmetic of the body's nodes."""
        ports, outputs, first_shared = (
            self.body.inputs.values(),
            self.body.outputs.values(),
            self.first_shared,
        )
        carries = [np.array(each) for each in inputs[: self.carried]]  # The body may write to them.
        stacks: list[Array] = []
        for row in self.iterations.order:
            rows = [each[row, ...] for each in inputs[self.carried : first_shared]]
            given = dict(zip(ports, (*carries, *rows, *inputs[first_shared:]), strict=True))
            results = [*map(self.body.evaluate(given, compute).__getitem__, outputs)]
            carries, rows = results[: self.carried], results[self.carried :]
            stacks = stacks or [np.empty((self.iterations.length, *each.shape), each.dtype) for each in rows]
            for stack, value in zip(stacks, rows, strict=True):
                stack[row] = value
        return (*carries, *stacks)

    @property
    def first_shared(self) -> int:
        return self.carried + self.sliced

    def __str__(self) -> str:
        return f"scan<{self.iterations.length}{', reverse' * self.iterations.reverse}>"


class ClosedScan(NamedTuple):
    op: Scan
    sources: list[Node]
    """For each of the op's inputs: the node of a carry or a row, or else the shared node itself."""
    results: list[tuple[bool, Node]]
    """For each of its results: whether it is a stack, and the node that is stacked or the carry's."""
    copies: dict[Node, Node]
    """What each node became in the body."""


@dataclass
class OpenScan:
    """A scan whose body lies among other nodes, which it reads directly."""

    iterations: Iterations
    inside: list[Node]
    """The nodes that each iteration computes, in order. Any others that they need are shared."""
    carries: dict[Node, Node] = field(default_factory=dict)
    """The node that stands for each carry, with the carry's next value."""
    rows: list[Node] = field(default_factory=list)
    """The nodes that stand for a row of an input."""
    stacked: list[Node] = field(default_factory=list)
    guard: Node | None = None
    """The branch that the whole loop lies in."""

    def close(self, finals: Collection[Node]) -> ClosedScan:
        """The op that gives the stacks, and the last values of the carries in `finals`. It does no more."""
        ports = {*self.carries, *self.rows}
        inside = set(self.inside) - ports

        def sources(node: Node) -> Sequence[Node]:
            if node in self.carries:
                return [self.carries[node]]
            return node.needs if node in inside else ()

        live = ancestors([*finals, *self.stacked], sources)
        carries, rows = ([node for node in each if node in live] for each in (self.carries, self.rows))
        body = _BodyBuilder([*carries, *rows])
        for node in filter(live.__contains__, filter(inside.__contains__, self.inside)):
            guard = None if node.guard in (None, self.guard) else body.find(node.guard)
            body.add(node, tuple(map(body.find, node.inputs)), guard)
        stacked = list(dict.fromkeys(self.stacked))
        graph = body.graph([*map(self.carries.__getitem__, carries), *stacked])
        results = [(False, node) for node in carries] + [(True, node) for node in stacked]
        op = Scan(graph, self.iterations, len(carries), len(rows))
        return ClosedScan(op, body.sources, results, body.copies)


class _BodyBuilder:
    def __init__(self, ports: Sequence[Node]) -> None:
        self.sources: list[Node] = []
        self.copies: dict[Node, Node] = {}
        for node in ports:
            self._add_input(node)

    def add(self, node: Node, inputs: tuple[Node, ...], guard: Node | None) -> None:
        is_idle = isinstance(node.op, Reshape) and node.shape == inputs[0].shape and guard is inputs[0].guard
        self.copies[node] = inputs[0] if is_idle else node.derive(node.op, inputs, node.spec, guard)

    def find(self, node: Node | None) -> Node:
        """A node's copy. A view or a constant from outside costs nothing, so the body makes its own."""
        assert node is not None
        if node not in self.copies:
            if isinstance(node.op, View | Constant | Arange):
                self.add(node, tuple(map(self.find, node.inputs)), None)
            else:
                self._add_input(node)
        return self.copies[node]

    def graph(self, results: Sequence[Node]) -> Graph:
        outputs = _numbered(results, self.find)
        inputs = _numbered(self.sources, self.find)
        return Graph([*dict.fromkeys(self.copies.values())], inputs, {}, {}, outputs)

    def _add_input(self, node: Node) -> None:
        self.copies[node] = Node(Input(str(len(self.sources)), node.spec), (), node.spec)
        self.sources.append(node)


def _numbered(nodes: Sequence[Node], new: Callable[[Node], Node]) -> dict[str, Node]:
    return {str(position): new(node) for position, node in enumerate(nodes)}


def running_sums(loop: OpenScan) -> dict[Node, Node]:
    """The carries that only add up a term of each iteration, each with that term."""
    uses = Counter([*loop.carries.values(), *loop.stacked, *(x for node in loop.inside for x in node.inputs)])
    return {
        carry: total.inputs[total.inputs[0] is carry]
        for carry, total in loop.carries.items()
        if total.op == ADD and carry in total.inputs and uses[carry] == uses[total] == 1
        if total.inputs[0].shape == total.inputs[1].shape
    }

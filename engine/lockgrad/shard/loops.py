"""Scans written out in a flat graph, so that their ops are split like any others.

A body's nodes are guarded by their loop's `Iteration`, as a branch's are by its condition. Propagation makes
a scan of the placed nodes again when it meets the loop's `End`.
"""

from dataclasses import dataclass

from lockgrad.ir.dtypes import BOOL, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem, TupleOp
from lockgrad.ir.ops.elementwise import Cast
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.views import Broadcast, Reshape
from lockgrad.ir.rewrite import items_of
from lockgrad.ir.scan import Iterations, OpenScan, Scan, running_sums


class Iteration(Op):
    """The guard of a loop's body."""


class Carry(Op):
    """What an iteration gets from the one before it. The input is the first value."""


class Row(Op):
    """The present iteration's row of the input."""


class End(TupleOp):
    """The end of a loop. Each input is what an iteration gives for the result of the same number.

    After those come its `Carry` nodes and its `Iteration`, which it so keeps from being pruned.
    """

    iterations: Iterations
    results: int
    carries: tuple[Node | Spec, ...]
    """For each of the first inputs: the `Carry` whose next value it is, or the sum whose term it is."""
    scope: str


def with_flat_loops(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Scan) for node in graph.nodes):
        return graph
    flat = _Flattener([])
    new = flat.copy(graph, {}, None)
    parts = (graph.inputs, graph.states, graph.updates, graph.outputs)
    return Graph(flat.nodes, *({key: new[node] for key, node in part.items()} for part in parts)).pruned()


def lies_in(node: Node, iteration: Node) -> bool:
    guard = node.guard
    while guard is not None and guard is not iteration:
        guard = guard.guard
    return guard is iteration


@dataclass
class _Flattener:
    nodes: list[Node]

    def copy(self, graph: Graph, new: dict[Node, Node], iteration: Node | None) -> dict[Node, Node]:
        guards = {node.guard for node in graph.nodes} if iteration else set()
        for node in graph.nodes:
            if node not in new:
                guard = new[node.guard] if node.guard else iteration if node.inputs else None
                inputs = tuple(new[each] for each in node.inputs)
                if isinstance(node.op, Scan):
                    end = self._loop(node, inputs, guard)
                    for item, index in items_of(node, graph).items():
                        new[item] = self._add(TupleItem(index, item.spec), (end,), item.spec, guard)
                    continue
                new[node] = node.derive(node.op, inputs, node.spec, guard)
                self.nodes.append(new[node])
            if node in guards:  # It may come from outside, and its branch must be seen to lie in the loop.
                new[node] = self._add(Reshape(()), (new[node],), node.spec, iteration)
        return new

    def _loop(self, scan: Node, inputs: tuple[Node, ...], guard: Node | None) -> Node:
        op = scan.op
        assert isinstance(op, Scan)
        ports, outputs = [*op.body.inputs.values()], [*op.body.outputs.values()]
        following = dict(zip(ports[: op.carried], outputs, strict=False))
        terms = running_sums(OpenScan(op.iterations, op.body.nodes, following, [], outputs[op.carried :]))
        iteration = self._add(Iteration(), (), Spec((), BOOL), guard)
        given = dict(zip(ports, inputs, strict=True))
        for port in ports[: op.first_shared]:
            given[port] = self._add(
                Carry() if port in following else Row(), (given[port],), port.spec, iteration
            )
        new = self.copy(op.body, dict(given), iteration)
        carries: list[Node | Spec] = []
        for position, port in enumerate(following):
            if port in terms and _is_zero(scan.inputs[position]):
                # Each device adds up its own share of the terms, so none is sent inside the loop.
                term = terms[port]
                widens = isinstance(term.op, Cast) and term.inputs[0].dtype.kind == "f" == term.dtype.kind
                outputs[position] = term.inputs[0] if widens else term
                carries.append(port.spec)
            else:
                carries.append(given[port])
        kept = [each for each in carries if isinstance(each, Node)]
        end = End(op.iterations, len(outputs), tuple(carries), scan.scope)
        return self._add(end, (*map(new.__getitem__, outputs), *kept, iteration), op.spec(), guard)

    def _add(self, op: Op, inputs: tuple[Node, ...], spec: Spec, guard: Node | None) -> Node:
        self.nodes.append(Node(op, inputs, spec, guard))
        return self.nodes[-1]


def _is_zero(node: Node) -> bool:
    source = node.inputs[0] if isinstance(node.op, Broadcast) else node
    return isinstance(source.op, Constant) and source.op.value == 0

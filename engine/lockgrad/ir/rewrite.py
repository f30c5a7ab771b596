"""Building a new graph from an old one, node by node."""

from lockgrad.ir.dtypes import BOOL, Shape, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem, add_tuple
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.views import Reshape
from lockgrad.ir.scan import OpenScan, Scan

_UNLABELLED = Node(Op(), (), Spec((), BOOL))

ScanResults = dict[tuple[bool, Node], Node]
"""The node for each of a scan's results, by its entry in `ClosedScan.results`."""


class Rewriter:
    """A pass overrides `emit`, which gets each op with its inputs already rewritten.

    New nodes take the branch, scope, role and placement of `current`, the node that they replace.
    A scan's body is rewritten among the nodes around it. What is then the same in every iteration stays
    outside the loop, and results that nothing reads are dropped.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.guard: Node | None = None
        self.current = _UNLABELLED
        self._known: dict[tuple[Op, tuple[Node, ...], Node | None], Node] = {}

    def emit(self, op: Op, *inputs: Node) -> Node:
        return self.add(op, *inputs)

    def add(self, op: Op, *inputs: Node) -> Node:
        """A node of exactly this op. The same op on the same inputs is the same node."""
        key = (op, inputs, self.guard if inputs else None)
        if key not in self._known:
            self._known[key] = self.current.derive(op, inputs, op.spec(*(x.spec for x in inputs)), key[2])
            self.nodes.append(self._known[key])
        return self._known[key]

    def reshape(self, node: Node, shape: Shape) -> Node:
        return node if node.shape == shape else self.emit(Reshape(shape), node)

    def as_guard(self, node: Node) -> Node:
        """The node to use where `node` guards a branch."""
        return node

    def finish(self, graph: Graph) -> Graph:
        """A last chance to add nodes, and to change the results."""
        return graph

    def stays_in_loop(self, node: Node) -> bool:
        """Whether each iteration must compute a node anew, even from the same inputs."""
        return isinstance(node.op, ForeignCalls)

    def emit_scan(self, loop: OpenScan, outer: dict[Node, Node], finals: list[Node]) -> ScanResults:
        """Add a scan. `outer` has each carry's first value, and the input that each row is taken from."""
        op, sources, results, _ = loop.close(finals)
        items = add_tuple(self.add, op, *(outer.get(node, node) for node in sources))
        return dict(zip(results, items, strict=True))

    def run(self, graph: Graph) -> Graph:
        new = self._rewrite(graph, {}, None)
        self.guard, self.current = None, _UNLABELLED
        rewritten = Graph(
            self.nodes,
            {name: new[node] for name, node in graph.inputs.items()},
            {tensor: new[node] for tensor, node in graph.states.items()},
            {tensor: new[node] for tensor, node in graph.updates.items()},
            {name: new[node] for name, node in graph.outputs.items()},
        )
        return self.finish(rewritten).pruned()

    def _rewrite(self, graph: Graph, new: dict[Node, Node], guard: Node | None) -> dict[Node, Node]:
        """Rewrite the nodes that `new` lacks, within the branch `guard`."""
        for node in graph.nodes:
            if node in new:
                continue
            self.guard, self.current = guard, node
            self.guard = self.as_guard(new[node.guard]) if node.guard else guard
            inputs = [new[each] for each in node.inputs]
            if isinstance(node.op, Scan):
                new |= self._rewrite_scan(node.op, inputs, items_of(node, graph))
            else:
                new[node] = self.emit(node.op, *inputs)
        return new

    def _rewrite_scan(self, op: Scan, inputs: list[Node], items: dict[Node, int]) -> dict[Node, Node]:
        """What each of the `items` that read a scan becomes."""
        ports, guard, current = [*op.body.inputs.values()], self.guard, self.current
        stand_ins = [Node(port.op, (), port.spec) for port in ports[: op.first_shared]]
        start = len(self.nodes)
        new = self._rewrite(
            op.body, dict(zip(ports, stand_ins + inputs[op.first_shared :], strict=True)), guard
        )
        self.guard, self.current = guard, current
        varying = set(stand_ins)
        for node in self.nodes[start:]:
            is_in_branch = node.guard not in (None, guard)
            if is_in_branch or not varying.isdisjoint(node.inputs) or self.stays_in_loop(node):
                varying.add(node)
        inside = [node for node in self.nodes[start:] if node in varying]
        self.nodes[start:] = [node for node in self.nodes[start:] if node not in varying]
        self._known = {key: node for key, node in self._known.items() if node not in varying}

        outputs = [new[node] for node in op.body.outputs.values()]
        wanted = {
            item: (False, stand_ins[index]) if index < op.carried else (True, outputs[index])
            for item, index in items.items()
        }
        carries = dict(zip(stand_ins[: op.carried], outputs, strict=False))
        stacked = [node for is_stack, node in wanted.values() if is_stack]
        loop = OpenScan(op.iterations, inside, carries, stand_ins[op.carried :], stacked, guard)
        finals = [node for is_stack, node in wanted.values() if not is_stack]
        results = self.emit_scan(loop, dict(zip(stand_ins, inputs, strict=False)), finals)
        return {item: results[result] for item, result in wanted.items()}


def items_of(results: Node, graph: Graph) -> dict[Node, int]:
    """The nodes that read an op with several results, and which result each is."""
    return {x: x.op.index for x in graph.nodes if isinstance(x.op, TupleItem) and x.inputs[0] is results}

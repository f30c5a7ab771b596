"""Building a new graph from an old one, node by node."""

from lockgrad.ir.dtypes import BOOL, Shape, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.views import Reshape

_UNLABELLED = Node(Op(), (), Spec((), BOOL))


class Rewriter:
    """A pass overrides `emit`, which gets each op with its inputs already rewritten.

    New nodes take the branch, scope, role and placement of `current`, the node that they replace.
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

    def run(self, graph: Graph) -> Graph:
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            self.guard, self.current = None, node
            self.guard = self.as_guard(new[node.guard]) if node.guard else None
            new[node] = self.emit(node.op, *(new[each] for each in node.inputs))
        self.guard, self.current = None, _UNLABELLED
        rewritten = Graph(
            self.nodes,
            {name: new[node] for name, node in graph.inputs.items()},
            {tensor: new[node] for tensor, node in graph.states.items()},
            {tensor: new[node] for tensor, node in graph.updates.items()},
            {name: new[node] for name, node in graph.outputs.items()},
        )
        return self.finish(rewritten).pruned()

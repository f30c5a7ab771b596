"""What can be known of a step's graph before any layout is chosen."""

from collections.abc import Container, Mapping

from lockgrad.core.tensor import Tensor
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.op import Input, State
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.rows import CheckBounds, Take
from lockgrad.ir.ops.views import Pad, Slice, View
from lockgrad.shard.labels import RESULT, Label, labels_of
from lockgrad.shard.loops import Carry, End, Row

_LONGEST_DERIVATION = 48  # ops; making a node on demand recurses through them
_SMALL_REDUCTION = 4096  # elements; every device does that many sooner than it could share them
_OF_LOOPS = (Carry, End, TupleItem)  # A loop's results are made when it ends, never on demand.


class GraphAnalysis:
    def __init__(self, graph: Graph, owned: Container[Tensor], fixed: Container[Node]) -> None:
        """`owned` are the tensors that may be split, and `fixed` the nodes that a user has placed."""
        self.graph = graph
        self.guards = {node.guard for node in graph.nodes if node.guard}
        self.tensors = {node: tensor for tensor, node in graph.states.items()}
        self.weights: dict[Node, Tensor] = {}
        """The states that may be split, and the views of them."""
        self.derivable: dict[Node, int] = {}
        """The nodes that any device can compute in any layout from the step's inputs, and in how many ops."""
        self.batch_axes: dict[Node, int] = {}
        """For each derivable node that holds the batch, the axis along which it does."""
        self.leaders: dict[Node, Node] = {}
        """For each einsum, the forward one that it is a gradient of, or itself. They are split alike."""
        families: dict[object, Node] = {}
        for node in graph.nodes:
            if isinstance(node.op, Einsum):
                formula = (node.op.left, node.op.right, node.op.result)
                terms = zip(formula, labels_of(node).shapes, strict=True)
                self.leaders[node] = families.setdefault((node.scope, frozenset(terms)), node)
            elif node in self.tensors and self.tensors[node] in owned and node.spec.size > 1:
                self.weights[node] = self.tensors[node]
            elif isinstance(node.op, View) and node.inputs[0] in self.weights and node not in self.guards:
                self.weights[node] = self.weights[node.inputs[0]]
            elif node not in fixed and node not in self.guards and not isinstance(node.op, _OF_LOOPS):
                self._derive(node)

    def batch_label(self, node: Node) -> Label | None:
        """The label of the batch, if one of the op's inputs comes straight from the step's."""
        for term, source in zip(labels_of(node).terms, node.inputs, strict=False):
            if source in self.batch_axes and (label := term[self.batch_axes[source]]) is not None:
                return label
        return None

    def leading_label(self, node: Node) -> Label | None:
        """The first label of a product's or a lookup's operand that is no weight, if the result keeps it."""
        terms = labels_of(node).terms
        data = next((terms[at] for at, each in enumerate(node.inputs) if each not in self.weights), ())
        return data[0] if data and data[0] in terms[RESULT] else None

    def updating(self, slots: Mapping[Tensor, Tensor]) -> dict[Node, Tensor]:
        """The nodes that go element by element into a parameter or its state, with that parameter."""
        found = {node: slots.get(tensor, tensor) for tensor, node in self.graph.updates.items()}
        for node in reversed(self.graph.nodes):
            if node in found and isinstance(node.op, Pointwise):
                for source in node.inputs:
                    if source.shape == node.shape:
                        found.setdefault(source, found[node])
        return found

    def _derive(self, node: Node) -> None:
        op = node.op
        if not node.inputs or isinstance(op, CheckBounds):
            is_updated = isinstance(op, State) and self.tensors[node] in self.graph.updates
            if not is_updated or node.spec.size <= 1:
                self.derivable[node] = 0
        elif node.spec.size <= 1 and all(each in self.derivable for each in node.inputs):
            if all(each.spec.size <= _SMALL_REDUCTION for each in node.inputs):
                self.derivable[node] = 0
        elif isinstance(op, Pointwise | View | Take | Pad | Row):
            depth = max(self.derivable.get(x, _LONGEST_DERIVATION * (x.spec.size > 1)) for x in node.inputs)
            if depth < _LONGEST_DERIVATION and node.spec.size > 1:
                self.derivable[node] = depth + 1
        if node in self.derivable and (axis := self._batch_axis(node)) is not None:
            self.batch_axes[node] = axis

    def _batch_axis(self, node: Node) -> int | None:
        if isinstance(node.op, Input | CheckBounds):
            return 0 if node.shape else None
        if isinstance(node.op, Slice):
            return self.batch_axes.get(node.inputs[0])
        if isinstance(node.op, Row) and self.batch_axes.get(node.inputs[0]) == 0:
            return 0 if node.shape else None  # The loop goes through the parts of a batch.
        label, result = self.batch_label(node), labels_of(node).terms[RESULT]
        return result.index(label) if label is not None and label in result else None

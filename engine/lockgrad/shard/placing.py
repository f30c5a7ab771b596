"""Building the graph in which every node has a layout, with transfers wherever two layouts meet."""

from collections.abc import Callable
from dataclasses import dataclass

from lockgrad.core.dtypes import Spec
from lockgrad.core.ops.elementwise import Pointwise
from lockgrad.core.ops.op import Constant, Op
from lockgrad.core.ops.reductions import Max
from lockgrad.core.ops.rows import Check, Take
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph
from lockgrad.shard.labels import RESULT, Choice, labels_of
from lockgrad.shard.layout import PARTIAL, Layout, Mesh
from lockgrad.shard.survey import Survey
from lockgrad.shard.transfers import Transfer, route


@dataclass(frozen=True)
class Placed:
    """A step for all the devices at once. Its nodes have the shapes of the whole tensors."""

    mesh: Mesh
    graph: Graph
    layouts: dict[Node, Layout]
    origins: dict[Node, Node]
    """For a node of the traced step, the first that stands for it here."""


class Placer:
    """Nodes that were never placed are made on demand, right in the layout that is asked for.

    So a batch, a dropout mask or a tensor of zeros costs no collective, and never exists whole.
    """

    def __init__(self, survey: Survey, mesh: Mesh, stored: Callable[[Tensor, Layout], Layout]) -> None:
        """`stored` gives the layout that a state is kept in, given the one that its first reader wants."""
        self.survey, self.mesh, self._stored = survey, mesh, stored
        self.layouts: dict[Node, Layout] = {}
        self.placed: dict[Node, Node] = {}
        self._versions: dict[Node, dict[Layout, Node]] = {}
        self._agreed: set[Node] = set()
        self._states: dict[Tensor, Node] = {}

    def layout(self, node: Node) -> Layout | None:
        """Of a traced node, if it has been placed."""
        return self.layouts[self.placed[node]] if node in self.placed else None

    def has(self, node: Node, layout: Layout) -> bool:
        return layout in self._versions.get(node, ())

    def place(self, node: Node, choice: Choice) -> None:
        made = self._make(node, choice)
        if node in self.survey.guards:
            made = self._agree(made)
        self.placed[node] = made
        self._versions[node] = {self.layouts[made]: made}

    def settle(self, node: Node, layout: Layout) -> None:
        """Let a node's later readers start from this layout."""
        self.placed[node] = self.get(node, layout)

    def get(self, node: Node, layout: Layout) -> Node:
        if node not in self.placed and node in self.survey.tensors:
            tensor = self.survey.tensors[node]
            self.placed[node] = self._states[tensor] = self._add(
                node, node.op, (), self._stored(tensor, layout)
            )
        versions = self._versions.setdefault(node, {})
        if layout not in versions:
            if node in self.placed:
                start = self.placed[node]
                start = versions.get(self.layouts[start].summed, start)
                start = versions.get(self.mesh.whole, start)
            else:
                choice = self._choice_for(node, layout)
                natural = labels_of(node).layout(RESULT, choice, self.mesh)
                start = versions[natural] = versions.get(natural) or self._make(node, choice)
            for transfer in route(self.layouts[start], layout):
                start = versions.get(transfer.target) or self._add(start, transfer, (start,), transfer.target)
                versions[transfer.target] = start
            versions[layout] = start
        return versions[layout]

    def finish(self) -> Placed:
        traced, whole = self.survey.graph, self.mesh.whole
        outputs = {name: self.get(node, whole) for name, node in traced.outputs.items()}
        updates = {}
        for tensor, node in traced.updates.items():
            stored = self._stored(tensor, (self.layout(node) or whole).summed)
            self.get(traced.states[tensor], stored)
            updates[tensor] = self.get(node, stored)
        inputs = {name: self.get(node, whole) for name, node in traced.inputs.items()}
        states = {tensor: self._states[tensor] for tensor in traced.states if tensor in self._states}
        origins = {node: next(iter(made.values())) for node, made in self._versions.items()} | self.placed
        graph = Graph(list(self.layouts), inputs, states, updates, outputs)
        return Placed(self.mesh, graph.pruned(), self.layouts, origins)

    def _choice_for(self, node: Node, layout: Layout) -> Choice:
        """As many of the layout's cuts as the op can make itself."""
        labels = labels_of(node)
        choice = labels.followed(RESULT, layout)
        natural = labels.layout(RESULT, choice, self.mesh)
        usable = labels.terms[1 if isinstance(node.op, Take) else RESULT]  # A data set is read as it lies.
        return tuple(
            label if label is not None and label in usable and natural.cuts_alike(layout, place) else None
            for label, place in zip(choice, layout.places, strict=True)
        )

    def _make(self, node: Node, choice: Choice) -> Node:
        labels = labels_of(node)
        inputs = tuple(
            self.get(source, labels.layout(position, choice, self.mesh))
            for position, source in enumerate(node.inputs)
        )
        layout = labels.layout(RESULT, choice, self.mesh)
        guard = node.guard and self.placed[node.guard]
        like = Node(node.op, inputs, node.spec, guard, node.scope)
        if isinstance(node.op, Max) and PARTIAL in layout.places:
            return self._largest_of_all(like, node.op, layout)
        if isinstance(node.op, Check):
            inputs = (self._add(like, Transfer("check", (), layout, layout), inputs, layout),)
        return self._add(like, node.op, inputs, layout)

    def _largest_of_all(self, node: Node, op: Max, layout: Layout) -> Node:
        """MPI's own maximum may lose a NaN, so each device's is gathered, and the op is done again."""
        split, shape = self.layouts[node.inputs[0]], node.inputs[0].shape
        cuts = self.mesh.cuts(shape, split)
        apart = tuple(cuts[axis] if axis in op.axes else size for axis, size in enumerate(shape))
        like = Node(op, (), Spec(apart, node.dtype), node.guard, node.scope)
        largest = self._add(like, op, node.inputs, Layout(split.places, layout.grains))
        (gather,) = route(self.layouts[largest], layout.summed)
        return self._add(node, op, (self._add(like, gather, (largest,), layout.summed),), layout.summed)

    def _agree(self, condition: Node) -> Node:
        """Rank 0's answer holds for all, so that no difference in rounding lets a rank branch alone."""
        whole = self.mesh.whole
        for transfer in route(self.layouts[condition], whole):
            condition = self._add(condition, transfer, (condition,), transfer.target)
        if condition not in self._agreed and self.mesh.sizes:
            broadcast = Transfer("broadcast", tuple(self.mesh.axes), whole, whole)
            condition = self._add(condition, broadcast, (condition,), whole)
            self._agreed.add(condition)
        return condition

    def _add(self, like: Node, op: Op, inputs: tuple[Node, ...], layout: Layout) -> Node:
        """A node with the shape, the branch and the layer of `like`."""
        node = Node(op, inputs, like.spec, like.guard, like.scope)
        self.layouts[node] = layout
        if isinstance(op, Constant | Pointwise) and self._agreed.issuperset(inputs):
            self._agreed.add(node)
        return node

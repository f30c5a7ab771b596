"""Building the graph in which every node has a layout, with transfers wherever two layouts meet.

Choosing how each op is split, from the layouts of its inputs and from what was chosen beforehand.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, SUBTRACT, Merge, Pointwise
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.rows import CheckBounds, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Reshape, Transpose
from lockgrad.shard.analysis import GraphAnalysis
from lockgrad.shard.labels import RESULT, TERMS, Choice, Label, labels_of
from lockgrad.shard.layout import PARTIAL, WHOLE, Layout, Mesh
from lockgrad.shard.transfers import Machine, Transfer, moving_seconds, route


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

    def __init__(self, survey: GraphAnalysis, mesh: Mesh, stored: Callable[[Tensor, Layout], Layout]) -> None:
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
        like = node.derive(node.op, inputs, node.spec, guard)
        if isinstance(node.op, Max) and PARTIAL in layout.places:
            return self._largest_of_all(like, node.op, layout)
        if isinstance(node.op, CheckBounds):
            inputs = (self._add(like, Transfer("check", (), layout, layout), inputs, layout),)
        return self._add(like, node.op, inputs, layout)

    def _largest_of_all(self, node: Node, op: Max, layout: Layout) -> Node:
        """MPI's own maximum may lose a NaN, so each device's is gathered, and the op is done again."""
        split, shape = self.layouts[node.inputs[0]], node.inputs[0].shape
        cuts = self.mesh.cuts(shape, split)
        apart = tuple(cuts[axis] if axis in op.axes else size for axis, size in enumerate(shape))
        like = node.derive(op, (), Spec(apart, node.dtype), node.guard)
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
        node = like.derive(op, inputs, like.spec, like.guard)
        self.layouts[node] = layout
        if isinstance(op, Constant | Pointwise) and self._agreed.issuperset(inputs):
            self._agreed.add(node)
        return node


# Choices are compared by their bytes alone: small collectives get packed, so their latency is shared.
_BYTES = Machine(bandwidth=1, latency=0)


@dataclass
class StateLayouts:
    """The layouts that tensors keep from step to step. The first op to read a parameter decides its own."""

    mesh: Mesh
    splittable: set[Tensor]
    slots: Mapping[Tensor, Tensor]
    """Each tensor of an optimizer's state, with its parameter."""
    split_optimizer: bool
    layouts: dict[Tensor, Layout] = field(default_factory=dict)

    def layout(self, tensor: Tensor, wanted: Layout) -> Layout:
        if tensor not in self.layouts:
            if parameter := [self.slots[tensor]] if tensor in self.slots else []:
                self.layouts[tensor] = self._for_slots(parameter[0], self.layout(parameter[0], wanted))
            else:
                self.layouts[tensor] = wanted if tensor in self.splittable else self.mesh.whole
        return self.layouts[tensor]

    def _for_slots(self, parameter: Tensor, layout: Layout) -> Layout:
        # Updating a sparse table in pieces would send all of it at each step, and not just a few rows.
        if not self.split_optimizer or getattr(parameter, "sparse", False) or parameter.size <= 1:
            return layout
        piece, spare = self.mesh.box(parameter.shape, layout).shape, layout.along(WHOLE)
        uncut = [axis for axis in range(len(piece)) if axis not in layout.places] or [0]
        axis = max(uncut, key=lambda axis: min(piece[axis], 8 * self.mesh.count(spare)))
        return layout.changed(dict.fromkeys(spare, axis))


def propagate(survey: GraphAnalysis, storage: StateLayouts, fixed: Mapping[Node, Choice]) -> Placed:
    """Ops without a `fixed` choice follow their inputs, and split the batch over the mesh axes left."""
    propagation = _Propagation(survey, storage, fixed)
    for node in survey.graph.nodes:
        propagation.visit(node)
    return propagation.placer.finish()


class _Propagation:
    def __init__(self, survey: GraphAnalysis, storage: StateLayouts, fixed: Mapping[Node, Choice]) -> None:
        self.survey, self.storage, self.mesh = survey, storage, storage.mesh
        self.chosen = dict(fixed)
        self.placer = Placer(survey, self.mesh, storage.layout)
        self.updating = survey.updating(storage.slots)
        self.slot_of = {parameter: slot for slot, parameter in storage.slots.items()}
        self.unsplit: Choice = (None,) * len(self.mesh.sizes)

    def visit(self, node: Node) -> None:
        if node in self.survey.weights or (node in self.survey.tensors and node not in self.survey.derivable):
            return
        if depth := self.survey.derivable.get(node):
            return
        if depth == 0 and node not in self.survey.tensors:
            self.placer.place(node, self.unsplit)
        elif depth == 0:
            self.placer.get(node, self.mesh.whole)
        elif not self._can_wait(node):
            self.placer.place(node, self._choose(node))

    def _can_wait(self, node: Node) -> bool:
        """A broadcast is made in whichever layout its readers want."""
        return isinstance(node.op, Broadcast) and node not in self.survey.guards

    def _choose(self, node: Node) -> Choice:
        leader = self.survey.leaders.get(node, node)
        if leader in self.chosen:
            return self.chosen[leader]
        passing = self._passing(node)
        for source in node.inputs:
            if TERMS not in passing and (wish := self._wish(source)) and self.placer.layout(source):
                self.placer.settle(source, wish)
        base = _filled(self._forced(node), passing)
        followed = self._followed(node)
        if isinstance(node.op, Einsum):
            self.chosen[leader] = self._with_batch(_filled(base, *followed), self.survey.leading_label(node))
            return self.chosen[leader]
        if node in self.updating and self._wish(node) and not isinstance(node.op, ScatterAdd):
            return base
        batch = self._batch_label(node)
        candidates = [
            self._with_batch(_filled(base, first, *followed), batch) for first in followed or [base]
        ]
        distinct = list(dict.fromkeys([*candidates, base] if isinstance(node.op, ScatterAdd) else candidates))
        return distinct[0] if len(distinct) == 1 else min(distinct, key=lambda each: self._cost(node, each))

    def _known(self, node: Node) -> Layout | None:
        """The layout that a node has, or that it will have at no cost."""
        if layout := self.placer.layout(node):
            return layout
        if node in self.survey.tensors:
            tensor = self.survey.tensors[node]
            decided = self.storage.slots.get(tensor, tensor) in self.storage.layouts
            return self.storage.layout(tensor, self.mesh.whole) if decided else None
        if node not in self.survey.derivable and (source := self._known(node.inputs[0])):
            labels = labels_of(node)
            return labels.layout(RESULT, labels.followed(0, source), self.mesh)
        return None

    def _wish(self, node: Node) -> Layout | None:
        """An update is worked out where its optimizer's state lies."""
        tensor = self.updating.get(node)
        if tensor is None or tensor not in self.storage.layouts:
            return None
        kept = self.storage.layouts[tensor]
        return self.storage.layout(self.slot_of[tensor], kept) if tensor in self.slot_of else kept

    def _forced(self, node: Node) -> Choice:
        """A table stays where it is."""
        labels = labels_of(node)
        table = self._known(node.inputs[0]) if isinstance(node.op, Take | Scatter) else None
        if table and (isinstance(node.op, Scatter) or node.inputs[0] in self.survey.weights):
            return labels.followed(0, table)
        wish = self._wish(node)
        return labels.followed(RESULT, wish) if wish else self.unsplit

    def _passing(self, node: Node) -> Choice:
        """Partial sums are added up locally before any is sent."""
        if node.op not in (ADD, SUBTRACT) and not isinstance(node.op, Sum | Reshape | Transpose):
            return self.unsplit
        layouts = [self.placer.layout(source) or self.mesh.whole for source in node.inputs]
        if any(
            self.placer.has(source, each.summed) for source, each in zip(node.inputs, layouts, strict=True)
        ):
            return self.unsplit
        return tuple(
            TERMS if all(layout.places[axis] == PARTIAL for layout in layouts) else None
            for axis in self.mesh.axes
        )

    def _followed(self, node: Node) -> list[Choice]:
        """What each input suggests: a product's weight first, and then the larger before the smaller."""
        labels, is_product = labels_of(node), isinstance(node.op, Einsum)

        def urgency(position: int) -> tuple[bool, int]:
            source = node.inputs[position]
            return is_product and source in self.survey.weights, source.spec.size

        choices = []
        for position in sorted(range(len(node.inputs)), key=urgency, reverse=True):
            if (layout := self._known(node.inputs[position])) and not layout.is_whole:
                choice = labels.followed(position, layout)
                natural = labels.layout(position, choice, self.mesh)
                choices.append(
                    tuple(
                        label if label is None or natural.grain(place) in (1, layout.grain(place)) else None
                        for label, place in zip(choice, layout.places, strict=True)
                    )
                )
        return [] if isinstance(node.op, Scatter) else choices

    def _batch_label(self, node: Node) -> Label | None:
        """Where the step's inputs first meet something else, unless that already holds the batch."""
        label = self.survey.batch_label(node)
        for term, source in zip(labels_of(node).terms, node.inputs, strict=False):
            if label in term and source in self.placer.placed and source not in self.survey.derivable:
                return None
        return None if isinstance(node.op, Merge | Scatter) else label

    def _with_batch(self, choice: Choice, label: Label | None) -> Choice:
        return _filled(choice, (label,) * len(choice))

    def _cost(self, node: Node, choice: Choice) -> float:
        labels = labels_of(node)
        result = labels.layout(RESULT, choice, self.mesh)
        cost = moving_seconds(_BYTES, self.mesh, node.spec, result, result.summed)
        for position, source in enumerate(node.inputs):
            wanted = labels.layout(position, choice, self.mesh)
            if (layout := self._known(source)) and not self.placer.has(source, wanted):
                cost += moving_seconds(_BYTES, self.mesh, source.spec, layout, wanted)
        return cost


def _filled(*choices: Choice) -> Choice:
    """On each mesh axis, the first label that any of them gives."""
    return tuple(
        next((label for label in labels if label is not None), None) for labels in zip(*choices, strict=True)
    )

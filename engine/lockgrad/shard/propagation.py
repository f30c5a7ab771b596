"""Choosing how each op is split, and building the graph with a transfer wherever two layouts meet."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import ADD, SUBTRACT, Cast, Merge, Pointwise
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.rows import CheckBounds, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Reshape, Transpose
from lockgrad.ir.rewrite import items_of
from lockgrad.ir.scan import OpenScan, Scan
from lockgrad.shard.analysis import GraphAnalysis
from lockgrad.shard.labels import RESULT, TERMS, Choice, Label, labels_of
from lockgrad.shard.layout import PARTIAL, WHOLE, Box, Layout, Mesh
from lockgrad.shard.loops import Carry, End, Iteration, Row, lies_in
from lockgrad.shard.transfers import Machine, Transfer, moving_seconds, route

# Choices are compared by their bytes alone: small collectives get packed, so their latency is shared.
_BYTES = Machine(bandwidth=1, latency=0)
_MOST_TRIALS = 3  # Whatever layouts the carries have by then are right; others might send less.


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
            if (parameter := self.slots.get(tensor)) is not None:
                self.layouts[tensor] = self._for_slots(parameter, self.layout(parameter, wanted))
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


@dataclass(frozen=True)
class Placed:
    """A step for all the devices at once. Its nodes have the shapes of the whole tensors."""

    mesh: Mesh
    traced: Graph
    graph: Graph
    storage: StateLayouts
    layouts: dict[Node, Layout]
    origins: dict[Node, Node]
    """For a node of the traced step, the first that stands for it here."""

    def box(self, node: Node, rank: int = 0) -> Box:
        return self.mesh.box(node.shape, self.layouts[node], rank)

    def within(self, scan: Scan) -> "Placed":
        """One iteration of a scan, as a step of its own."""
        return replace(self, graph=scan.body)


class _Placer:
    """Builds the placed graph. A node that was never placed is made on demand, in the layout asked for.

    So a batch, a dropout mask or a tensor of zeros costs no collective, and never exists whole.
    """

    def __init__(self, analysis: GraphAnalysis, storage: StateLayouts) -> None:
        self.analysis, self.storage, self.mesh = analysis, storage, storage.mesh
        self.layouts: dict[Node, Layout] = {}
        self.placed: dict[Node, Node] = {}
        self._versions: dict[Node, dict[Layout, Node]] = {}
        self._replicated: set[Node] = set()
        self._states: dict[Tensor, Node] = {}

    def layout(self, node: Node) -> Layout | None:
        """The layout of a traced node, if it has been placed."""
        return self.layouts[self.placed[node]] if node in self.placed else None

    def has(self, node: Node, layout: Layout) -> bool:
        return layout in self._versions.get(node, ())

    def place(self, node: Node, choice: Choice) -> None:
        made = self._make(node, choice)
        if node in self.analysis.guards:
            made = self._broadcast(made)
        self._note(node, made)

    def start_loop(self, node: Node) -> None:
        self._note(
            node,
            self._add(node.derive(node.op, (), node.spec, self._guard(node)), node.op, (), self.mesh.whole),
        )

    def carry(self, node: Node, layout: Layout) -> None:
        first = (self.get(node.inputs[0], layout),)
        self._note(
            node, self._add(node.derive(node.op, first, node.spec, self._guard(node)), node.op, first, layout)
        )

    def end_loop(self, node: Node, given: list[Layout], items: Mapping[Node, int]) -> None:
        """Make a scan of a loop's placed nodes. An iteration gives its results in the `given` layouts."""
        end = node.op
        assert isinstance(end, End)
        iteration, guard = self.placed[node.inputs[-1]], self._guard(node)
        loop, keys = OpenScan(end.iterations, [], guard=iteration), []
        for source, layout, carry in itertools.zip_longest(node.inputs[: end.results], given, end.carries):
            if carry is None:
                loop.stacked.append(value := self.get(source, layout))
            elif isinstance(carry, Node):
                loop.carries[value := self.placed[carry]] = self.get(source, self.layouts[self.placed[carry]])
            else:
                value, loop.carries[value] = self._running_sum(self.get(source, layout), carry, iteration)
            keys.append((carry is None, value))
        loop.inside = [each for each in self.layouts if lies_in(each, iteration)]
        loop.rows = [each for each in loop.inside if isinstance(each.op, Row) and each.guard is iteration]
        op, sources, results, copies = loop.close(loop.carries)
        self.layouts |= {copy: self.layouts[original] for original, copy in copies.items()}
        inputs = (*(each.inputs[0] for each in sources[: op.first_shared]), *sources[op.first_shared :])
        scan = self._add(Node(op, inputs, node.spec, guard, end.scope), op, inputs, self.mesh.whole)
        for item, index in items.items():
            (is_stack, value), read = keys[index], TupleItem(results.index(keys[index]), item.spec)
            layout = self.layouts[value].stacked if is_stack else self.layouts[value]
            self._note(item, self._add(Node(read, (), item.spec, guard), read, (scan,), layout))

    def _running_sum(self, term: Node, total: Spec, iteration: Node) -> tuple[Node, Node]:
        """A carry that starts at zero, and its next value. Both have the term's layout, even if partial."""
        layout, zero = self.layouts[term], Constant(0, total.dtype)
        like = Node(Carry(), (), total, iteration, term.scope, term.role)
        scalar = self._add(Node(zero, (), zero.spec()), zero, (), self.mesh.whole)
        zeros = self._add(replace(like, guard=None), Broadcast(total.shape), (scalar,), layout)
        carry = self._add(like, Carry(), (zeros,), layout)
        return carry, self._add(
            like, ADD, (carry, self._add(like, Cast(total.dtype), (term,), layout)), layout
        )

    def _note(self, node: Node, made: Node) -> None:
        self.placed[node] = made
        self._versions[node] = {self.layouts[made]: made}

    def _guard(self, node: Node) -> Node | None:
        return node.guard and self.placed[node.guard]

    def settle(self, node: Node, layout: Layout) -> None:
        """Let a node's later readers start from this layout."""
        self.placed[node] = self.get(node, layout)

    def get(self, node: Node, layout: Layout) -> Node:
        if node not in self.placed and node in self.analysis.tensors:
            tensor = self.analysis.tensors[node]
            stored = self.storage.layout(tensor, layout)
            self.placed[node] = self._states[tensor] = self._add(node, node.op, (), stored)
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
        traced, whole = self.analysis.graph, self.mesh.whole
        outputs = {name: self.get(node, whole) for name, node in traced.outputs.items()}
        updates = {}
        for tensor, node in traced.updates.items():
            stored = self.storage.layout(tensor, (self.layout(node) or whole).summed)
            self.get(traced.states[tensor], stored)
            updates[tensor] = self.get(node, stored)
        inputs = {name: self.get(node, whole) for name, node in traced.inputs.items()}
        states = {tensor: self._states[tensor] for tensor in traced.states if tensor in self._states}
        origins = {node: next(iter(made.values())) for node, made in self._versions.items()} | self.placed
        graph = Graph(list(self.layouts), inputs, states, updates, outputs)
        return Placed(self.mesh, traced, graph.pruned(), self.storage, self.layouts, origins)

    def _choice_for(self, node: Node, layout: Layout) -> Choice:
        """The choice by which an op itself makes as many of a layout's cuts as it can."""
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
        like = node.derive(node.op, inputs, node.spec, self._guard(node))
        if isinstance(node.op, Max) and PARTIAL in layout.places:
            return self._largest_of_all(like, node.op, layout)
        if isinstance(node.op, CheckBounds):
            inputs = (self._add(like, Transfer("check", (), layout, layout), inputs, layout),)
        return self._add(like, node.op, inputs, layout)

    def _largest_of_all(self, node: Node, op: Max, layout: Layout) -> Node:
        """A maximum over devices. MPI's own may lose a NaN, so each one's is gathered and reduced again."""
        split, shape = self.layouts[node.inputs[0]], node.inputs[0].shape
        cuts = self.mesh.cuts(shape, split)
        apart = tuple(cuts[axis] if axis in op.axes else size for axis, size in enumerate(shape))
        like = node.derive(op, (), Spec(apart, node.dtype), node.guard)
        largest = self._add(like, op, node.inputs, Layout(split.places, layout.grains))
        (gather,) = route(self.layouts[largest], layout.summed)
        return self._add(node, op, (self._add(like, gather, (largest,), layout.summed),), layout.summed)

    def _broadcast(self, condition: Node) -> Node:
        """Send rank 0's condition to all, so that no difference in rounding lets a rank branch alone."""
        whole = self.mesh.whole
        for transfer in route(self.layouts[condition], whole):
            condition = self._add(condition, transfer, (condition,), transfer.target)
        if condition not in self._replicated and self.mesh.sizes:
            broadcast = Transfer("broadcast", tuple(self.mesh.axes), whole, whole)
            condition = self._add(condition, broadcast, (condition,), whole)
            self._replicated.add(condition)
        return condition

    def _add(self, like: Node, op: Op, inputs: tuple[Node, ...], layout: Layout) -> Node:
        """A node with the shape, the branch and the layer of `like`."""
        node = like.derive(op, inputs, like.spec, like.guard)
        self.layouts[node] = layout
        if isinstance(op, Constant | Pointwise) and self._replicated.issuperset(inputs):
            self._replicated.add(node)
        return node


def propagate(analysis: GraphAnalysis, storage: StateLayouts, fixed: Mapping[Node, Choice]) -> Placed:
    """Ops without a `fixed` choice follow their inputs, and split the batch over the mesh axes left."""
    # A carry is best held as an iteration hands it on, which only a trial can tell.
    carries: dict[Node, Layout] = {}
    for _ in range(_MOST_TRIALS):
        propagation = _Propagation(analysis, replace(storage, layouts=dict(storage.layouts)), fixed, carries)
        for node in analysis.graph.nodes:
            propagation.visit(node)
        carries = propagation.handed_on
        if all(propagation.placer.layout(carry) == layout for carry, layout in carries.items()):
            break
    return propagation.placer.finish()


class _Propagation:
    def __init__(
        self,
        analysis: GraphAnalysis,
        storage: StateLayouts,
        fixed: Mapping[Node, Choice],
        carries: Mapping[Node, Layout],
    ) -> None:
        self.carries = carries
        self.handed_on: dict[Node, Layout] = {}
        """For each carry, the layout in which its next value was made."""
        self.analysis, self.storage, self.mesh = analysis, storage, storage.mesh
        self.chosen = dict(fixed)
        self.placer = _Placer(analysis, storage)
        self.updating = analysis.updating(storage.slots)
        self.slot_of = {parameter: slot for slot, parameter in storage.slots.items()}
        self.unsplit: Choice = (None,) * len(self.mesh.sizes)

    def visit(self, node: Node) -> None:
        """Place a node, unless it can be made later, in whichever layout its readers want."""
        analysis, depth = self.analysis, self.analysis.derivable.get(node)
        is_free_broadcast = isinstance(node.op, Broadcast) and node not in analysis.guards
        if node in analysis.tensors:
            if depth == 0:
                self.placer.get(node, self.mesh.whole)
        elif isinstance(node.op, Iteration | Carry | End | TupleItem):
            self._visit_loop(node)
        elif depth == 0:
            self.placer.place(node, self.unsplit)
        elif not (depth or node in analysis.weights or is_free_broadcast):
            self.placer.place(node, self._choose(node))

    def _visit_loop(self, node: Node) -> None:
        def at_hand(source: Node) -> Layout:
            return self._known(source) or self.mesh.whole

        match node.op:
            case Iteration():
                self.placer.start_loop(node)
            case Carry():
                self.placer.carry(node, self.carries.get(node) or at_hand(node.inputs[0]).summed)
            case End(_, results, carries):
                given = [*map(at_hand, node.inputs[:results])]
                pairs = zip(carries, given, strict=False)
                self.handed_on |= {carry: layout.summed for carry, layout in pairs if isinstance(carry, Node)}
                self.placer.end_loop(node, given, items_of(node, self.analysis.graph))

    def _choose(self, node: Node) -> Choice:
        leader = self.analysis.leaders.get(node, node)
        if leader in self.chosen:
            return self.chosen[leader]
        passing = self._passing(node)
        for source in node.inputs:
            if (
                TERMS not in passing
                and (wanted := self._update_layout(source))
                and self.placer.layout(source)
            ):
                self.placer.settle(source, wanted)
        base = _filled(self._forced(node), passing)
        followed = self._followed(node)
        if isinstance(node.op, Einsum):
            leading = (self.analysis.leading_label(node),) * len(base)
            self.chosen[leader] = _filled(base, *followed, leading)
            return self.chosen[leader]
        if node in self.updating and self._update_layout(node) and not isinstance(node.op, ScatterAdd):
            return base
        batch = (self._batch_label(node),) * len(base)
        candidates = [_filled(base, first, *followed, batch) for first in followed or [base]]
        distinct = list(dict.fromkeys([*candidates, base] if isinstance(node.op, ScatterAdd) else candidates))
        return distinct[0] if len(distinct) == 1 else min(distinct, key=lambda each: self._cost(node, each))

    def _known(self, node: Node) -> Layout | None:
        """The layout that a node has, or that it will have at no cost."""
        if layout := self.placer.layout(node):
            return layout
        if node in self.analysis.tensors:
            tensor = self.analysis.tensors[node]
            decided = self.storage.slots.get(tensor, tensor) in self.storage.layouts
            return self.storage.layout(tensor, self.mesh.whole) if decided else None
        if node not in self.analysis.derivable and (source := self._known(node.inputs[0])):
            labels = labels_of(node)
            return labels.layout(RESULT, labels.followed(0, source), self.mesh)
        return None

    def _update_layout(self, node: Node) -> Layout | None:
        """The layout for a node of a parameter's update: that of the parameter's optimizer state."""
        tensor = self.updating.get(node)
        if tensor is None or tensor not in self.storage.layouts:
            return None
        kept = self.storage.layouts[tensor]
        return self.storage.layout(self.slot_of[tensor], kept) if tensor in self.slot_of else kept

    def _forced(self, node: Node) -> Choice:
        """The choice that a node cannot avoid: a table, or an optimizer's state, stays where it is."""
        labels = labels_of(node)
        table = self._known(node.inputs[0]) if isinstance(node.op, Take | Scatter) else None
        if table and (isinstance(node.op, Scatter) or node.inputs[0] in self.analysis.weights):
            return labels.followed(0, table)
        wanted = self._update_layout(node)
        return labels.followed(RESULT, wanted) if wanted else self.unsplit

    def _passing(self, node: Node) -> Choice:
        """The choice that lets partial sums pass a linear op, so that they are added before any is sent."""
        if node.op not in (ADD, SUBTRACT) and not isinstance(node.op, Sum | Reshape | Transpose):
            return self.unsplit
        layouts = [self.placer.layout(source) or self.mesh.whole for source in node.inputs]
        if any(map(self.placer.has, node.inputs, (layout.summed for layout in layouts))):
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
            return is_product and source in self.analysis.weights, source.spec.size

        choices = []
        for position in sorted(range(len(node.inputs)), key=urgency, reverse=True):
            if (layout := self._known(node.inputs[position])) and not layout.is_whole:
                choice = labels.followed(position, layout)
                natural = labels.layout(position, choice, self.mesh)
                fits = (natural.grain(place) in (1, layout.grain(place)) for place in layout.places)
                choices.append(tuple(label if fit else None for label, fit in zip(choice, fits, strict=True)))
        return [] if isinstance(node.op, Scatter) else choices

    def _batch_label(self, node: Node) -> Label | None:
        """The batch's label where the step's inputs first meet a node that does not yet hold the batch."""
        label = self.analysis.batch_label(node)
        for term, source in zip(labels_of(node).terms, node.inputs, strict=False):
            if label in term and source in self.placer.placed and source not in self.analysis.derivable:
                return None
        return None if isinstance(node.op, Merge | Scatter) else label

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

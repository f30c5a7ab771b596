"""Grouping nodes into kernels.

Some nodes are inlined: their users compute them on the spot, so they need no kernel and no memory. The rest
are placed in order. Each joins a group that already has its data at hand, if that leaves the groups in a
valid order. So a bias, an activation or a whole optimizer update ends up in the matmul that feeds it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lockgrad.compiler.layout import base_of
from lockgrad.compiler.ops import InBlocks, squeezed, unblocked
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.graph import Graph, ancestors
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, EQUAL, GELU, GELU_SLOPE, Pointwise
from lockgrad.ir.ops.op import Constant
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import CheckBounds, Scatter, Take
from lockgrad.ir.ops.views import Pad, Reshape, View
from lockgrad.ir.scan import Scan

# Each element of these is computed on its own, so they fit into any loop of their shape.
PER_ELEMENT = (Pointwise, Take, Pad)

_WORTH_RECOMPUTING = 1 << 16  # elements
# In one kernel. On a GPU each takes up to 2 KiB of a block's shared memory, which is limited to 48 KiB.
_MOST_REDUCTIONS = 16


class Read(NamedTuple):
    source: Node
    """The node that holds the memory, behind any views."""
    aligned: bool
    """Whether each iteration of the reader's loop needs just the element of `source` at the same place."""


def loop_shape(node: Node) -> Shape:
    """The shape of the loop that computes a node."""
    if isinstance(unblocked(node.op), Reduction):
        return squeezed(node.inputs[0].shape)
    return squeezed(node.inputs[2].shape if isinstance(node.op, Scatter) else node.shape)


def read_of(node: Node, position: int) -> Read:
    source = node.inputs[position]
    op = unblocked(node.op)
    elementwise = isinstance(op, Pointwise | Reduction) or (isinstance(op, Scatter) and position == 2)
    shape = loop_shape(node)
    while isinstance(source.op, Reshape) and squeezed(source.shape) == shape:
        source = source.inputs[0]
    aligned = elementwise and not isinstance(source.op, View) and squeezed(source.shape) == shape
    return Read(base_of(source), aligned)


def reads(node: Node) -> Iterator[Read]:
    for position in range(len(node.inputs)):
        yield read_of(node, position)
    if node.guard:
        yield Read(base_of(node.guard), aligned=False)


def computed(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.inputs and not isinstance(node.op, View)]


def inlined_nodes(graph: Graph) -> set[Node]:
    nodes = computed(graph)
    users: dict[Node, set[Node]] = {node: set() for node in graph.nodes}
    needed_whole = set(graph.results)
    for node in nodes:
        for source, aligned in reads(node):
            users[source].add(node)
            if not aligned or source.guard is not node.guard:
                needed_whole.add(source)
    overwrites = {node.inputs[0]: node for node in nodes if isinstance(node.op, Scatter)}
    recomputable = _made_of_state(nodes, graph) | set(filter(_is_one_hot, nodes))
    order = {node: position for position, node in enumerate(nodes)}
    computed_at = dict(order)
    inlined = set()
    for node in reversed(nodes):
        if not isinstance(node.op, PER_ELEMENT) or node in needed_whole or _adds_bias(node):
            continue
        if (len(users[node]) > 1 and node not in recomputable) or _belongs_beside_gelu(node, users):
            continue
        delayed_to = max(computed_at[user] for user in users[node])
        writes = (overwrites[source] for source, _ in reads(node) if source in overwrites)
        if all(delayed_to < order[write] + takes_same_rows(node, write) for write in writes):
            inlined.add(node)
            computed_at[node] = delayed_to
    return inlined


def _adds_bias(node: Node) -> bool:
    """Whether a node adds a bias to a product. In a later loop, the bias would keep its axes from merging."""
    if node.op != ADD:
        return False
    product, bias = read_of(node, 0), read_of(node, 1)
    return product.aligned and isinstance(product.source.op, Einsum) and not bias.aligned


def _belongs_beside_gelu(node: Node, users: dict[Node, set[Node]]) -> bool:
    """Whether it is a slope that can join its GELU: they share an erf, and it is stored in place of x."""
    if node.op != GELU_SLOPE:
        return False
    source, aligned = read_of(node, 0)
    readers = {(user.op, user.guard) for user in users[source]}
    return aligned and _is_in_registers(source) and readers == {(GELU, source.guard), (node.op, source.guard)}


def _is_one_hot(node: Node) -> bool:
    """Whether a node compares a column with a row, as one-hot labels do: quicker to make than to load."""
    sizes = (base_of(each).spec.size for each in node.inputs)
    return node.op == EQUAL and node.spec.size >= _WORTH_RECOMPUTING and node.spec.size > max(sizes)


def takes_same_rows(node: Node, write: Node) -> bool:
    """Whether `node` looks up the very rows that `write` replaces, so that one loop can do both."""
    return isinstance(node.op, Take) and node.inputs == write.inputs[:2]


def _made_of_state(nodes: list[Node], graph: Graph) -> set[Node]:
    """Large values that follow from stored state alone, such as Lamb's step for a whole table.

    Computing one twice is no slower than storing it, and needs no table-sized scratch memory.
    """
    at_hand = set(graph.updates.values())
    simple = at_hand | set(graph.states.values())
    found: set[Node] = set()
    for node in nodes:
        if isinstance(node.op, Pointwise) and node.spec.size >= _WORTH_RECOMPUTING and node not in at_hand:
            sources = [each for each in node.inputs if each.spec.size > 1]
            if simple.issuperset(sources):
                simple.add(node)
                if any(each in at_hand or each in found for each in sources):
                    found.add(node)
    return found


class Reducing(NamedTuple):
    """The reduced axes of a loop, and the size of its blocks."""

    axes: tuple[int, ...]
    block: int | None

    @property
    def keeps_rows_apart(self) -> bool:
        return self.block is not None or 0 not in self.axes


@dataclass(eq=False)
class Group:
    members: dict[Node, None]
    """The nodes of one kernel, each after those that it uses."""
    first: Node
    """The node that it was started for."""
    position: int = 0
    reducing: Reducing | None = None
    reductions: int = 0
    loads: set[Node] = field(default_factory=set)
    is_awaited: bool = False
    """Whether another group must come after it. Until then it can move to the end."""


def reducing(node: Node) -> Reducing | None:
    op = unblocked(node.op)
    if not isinstance(op, Reduction):
        return None
    long_axes = [axis for axis, size in enumerate(node.inputs[0].shape) if size != 1]
    axes = tuple(place for place, axis in enumerate(long_axes) if axis in op.axes)
    return Reducing(axes, node.op.block if isinstance(node.op, InBlocks) else None)


def fuse(graph: Graph) -> list[Group]:
    """The graph's nodes in groups, one for each kernel, in an order in which they can run."""
    fuser = _Fuser(graph)
    for node in computed(graph):
        if node not in fuser.inlined:
            fuser.place(node)
    return sorted(set(fuser.group_of.values()), key=lambda group: group.position)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.inlined = inlined_nodes(graph)
        self.order = {node: position for position, node in enumerate(graph.nodes)}
        self.replaces = {node: graph.states[tensor] for tensor, node in graph.updates.items()}
        totals = ancestors(list(filter(_is_total, graph.nodes)), self._inlined_sources)
        self.totalled = {source for node in totals for source, _ in reads(node)}
        """The values that a loop goes through in any case, to reduce them to one number."""
        self.group_of: dict[Node, Group] = {}
        self.readers: dict[Node, set[Group]] = defaultdict(set)
        self.checks: set[Group] = set()
        self.latest: Group | None = None
        self.positions = itertools.count()

    def place(self, root: Node) -> None:
        members = sorted(ancestors([root], self._inlined_sources), key=self.order.__getitem__)
        loads = [read for member in members for read in reads(member) if read.source not in self.inlined]
        needed = {self.group_of[source] for source, _ in loads if source in self.group_of}
        needed |= self._must_precede_write(root)
        candidates = self._candidates(loads)
        group = next((each for each in candidates if self._can_join(each, root, loads, needed)), None)
        if group is None:
            group = Group({}, root, next(self.positions))
        elif any(other.position > group.position for other in needed):
            group.position = next(self.positions)
        group.members.update(dict.fromkeys(members))
        if wanted := reducing(root):
            group.reducing, group.reductions = wanted, group.reductions + 1
        for other in needed - {group}:
            other.is_awaited = True
        for source, _ in loads:
            group.loads.add(source)
            self.readers[source].add(group)
        if _checks_ids(root):
            self.checks.add(group)
        self.group_of[root] = self.latest = group

    def _inlined_sources(self, node: Node) -> list[Node]:
        return [source for source, _ in reads(node) if source in self.inlined]

    def _must_precede_write(self, root: Node) -> set[Group]:
        """The groups that read what `root` overwrites; and all checks, so that a bad id changes no state."""
        old = root.inputs[0] if isinstance(root.op, Scatter) else self.replaces.get(root)
        return set() if old is None else self.readers[old] | self.checks

    def _candidates(self, loads: list[Read]) -> list[Group]:
        """The groups that compute these values, latest first, and the last group if it loads one too."""
        aligned = {source for source, aligned in loads if aligned and not isinstance(source.op, Constant)}
        producers = {self.group_of[source] for source in aligned if source in self.group_of}
        siblings = [self.latest] if self.latest and not self.latest.loads.isdisjoint(aligned) else []
        return sorted(producers, key=lambda group: -group.position) + siblings

    def _can_join(self, group: Group, root: Node, loads: list[Read], needed: set[Group]) -> bool:
        if not _loops_agree(group, root) or (reducing(root) and group.reductions == _MOST_REDUCTIONS):
            return False
        from_group = (read for read in loads if self.group_of.get(read.source) is group)
        if not all(aligned and _is_in_registers(source) for source, aligned in from_group):
            return False
        if isinstance(group.first.op, Einsum) and root in self.totalled and self._loads_beside(group, loads):
            return False  # As with an error and its labels: the total's flat loop reads them faster.
        if isinstance(root.op, Scatter) and not _only_takes_same_rows(group, root):
            return False
        return not group.is_awaited or all(other.position <= group.position for other in needed)

    def _loads_beside(self, group: Group, loads: list[Read]) -> bool:
        """Whether these loads include a whole array that the group does not compute."""
        return any(aligned and self.group_of.get(source) is not group for source, aligned in loads)


def _is_total(node: Node) -> bool:
    """Whether a node reduces its whole input to one number."""
    wanted = reducing(node)
    return wanted is not None and len(wanted.axes) == len(loop_shape(node))


def _checks_ids(node: Node) -> bool:
    if isinstance(node.op, Scan):
        return any(map(_checks_ids, node.op.body.nodes))
    return isinstance(node.op, CheckBounds)


def _is_in_registers(node: Node) -> bool:
    """Whether each iteration of the node's loop gives one finished element."""
    return isinstance(node.op, (*PER_ELEMENT, Einsum))


def _loops_agree(group: Group, root: Node) -> bool:
    first, wanted = group.first, reducing(root)
    if first.guard is not root.guard or loop_shape(first) != loop_shape(root):
        return False
    if group.reducing and not group.reducing.keeps_rows_apart:
        return wanted == group.reducing
    if not (_is_in_registers(first) or group.reducing or isinstance(first.op, Scatter)):
        return False
    if wanted is None:
        return isinstance(root.op, (*PER_ELEMENT, Scatter))
    return wanted.keeps_rows_apart and group.reducing in (None, wanted) and not isinstance(first.op, Einsum)


def _only_takes_same_rows(group: Group, write: Node) -> bool:
    table = write.inputs[0]
    readers = (member for member in group.members if any(source is table for source, _ in reads(member)))
    return table not in group.loads or all(takes_same_rows(member, write) for member in readers)

"""Which nodes need no kernel and no memory, because whoever uses them computes them on the spot."""

from collections.abc import Iterator
from typing import NamedTuple

from lockgrad.compiler.layout import base_of
from lockgrad.compiler.ops import squeezed, unblocked
from lockgrad.core.dtypes import Shape
from lockgrad.core.ops.elementwise import Pointwise
from lockgrad.core.ops.reductions import Reduction
from lockgrad.core.ops.rows import PutRows, Take
from lockgrad.core.ops.views import Pad, Reshape, View
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph

# Each element of these is computed on its own, so they fit into any loop of their shape.
PER_ELEMENT = (Pointwise, Take, Pad)

_WORTH_RECOMPUTING = 1 << 16  # elements


class Read(NamedTuple):
    source: Node
    """No view."""
    aligned: bool
    """Whether each turn of the reader's loop needs just the element of `source` at the same place."""


def loop_shape(node: Node) -> Shape:
    """The shape of the loop that computes a node."""
    if isinstance(unblocked(node.op), Reduction):
        return squeezed(node.inputs[0].shape)
    return squeezed(node.inputs[2].shape if isinstance(node.op, PutRows) else node.shape)


def read_of(node: Node, position: int) -> Read:
    source = node.inputs[position]
    elementwise = isinstance(unblocked(node.op), Pointwise | Reduction) or (
        isinstance(node.op, PutRows) and position == 2
    )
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
    overwrites = {node.inputs[0]: node for node in nodes if isinstance(node.op, PutRows)}
    recomputable = _made_of_state(nodes, graph)
    order = {node: position for position, node in enumerate(nodes)}
    computed_at = dict(order)
    inlined = set()
    for node in reversed(nodes):
        if not isinstance(node.op, PER_ELEMENT) or node in needed_whole:
            continue
        if len(users[node]) > 1 and node not in recomputable:
            continue
        delayed_to = max(computed_at[user] for user in users[node])
        writes = (overwrites[source] for source, _ in reads(node) if source in overwrites)
        if all(delayed_to < order[write] + takes_same_rows(node, write) for write in writes):
            inlined.add(node)
            computed_at[node] = delayed_to
    return inlined


def takes_same_rows(node: Node, write: Node) -> bool:
    """If so, one loop can both read the rows and replace them."""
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

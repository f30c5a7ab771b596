"""Computing activations again where they are needed, when that is cheaper than keeping them in memory.

Batch norm must store its input, since its statistics need the whole batch. What then follows from that
input in a few instructions (the centred values, the output, a relu of it, a padded copy for the next
convolution) need not be stored too. Each reader gets its own copy of those ops, which fuses into it.
The same goes for the SiLU of a gate, as in Llama, whose gradient reads the gate's input in any case.
"""

from dataclasses import replace

from lockgrad.compiler.layout import base_of, layout_of
from lockgrad.compiler.ops import InBlocks, unblocked
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import MULTIPLY, SIGMOID, SILU, Elementwise, Pointwise
from lockgrad.ir.ops.op import State
from lockgrad.ir.ops.reductions import Einsum, Reduction, Sum
from lockgrad.ir.ops.rows import Scatter
from lockgrad.ir.ops.views import Pad, Windows

_LARGE = 1 << 15  # elements; smaller tensors stay in cache
_MOST_OPS = 6


def with_recomputation(graph: Graph) -> Graph:
    """A legalized graph in which no cheap activation is kept for a later reader."""
    cheap = _cheap_nodes(graph) | _gates(graph)
    if not cheap:
        return graph
    nodes: list[Node] = []
    new: dict[Node, Node] = {}

    def copy(node: Node, inputs: tuple[Node, ...]) -> Node:
        return replace(node, inputs=inputs, guard=node.guard and new[node.guard])

    def again(node: Node, reader: Node) -> Node:
        if base_of(node) not in cheap or node.guard is not reader.guard:
            return new[node]
        inputs = tuple(again(each, reader) for each in node.inputs)
        nodes.append(replace(copy(node, inputs), role="forward" if reader.role == "forward" else "recompute"))
        return nodes[-1]

    for node in graph.nodes:
        op = unblocked(node.op)
        fuses = isinstance(op, Pointwise | Reduction) and node not in cheap
        is_later = node.role == "backward" and isinstance(op, Pointwise | Reduction | Einsum)
        inputs = {x: again(x, node) if is_later or (fuses and x in cheap) else new[x] for x in node.inputs}
        new[node] = copy(node, tuple(map(inputs.__getitem__, node.inputs))) if node.inputs else node
        nodes.append(new[node])
    updates = {tensor: new[node] for tensor, node in graph.updates.items()}
    outputs = {name: new[node] for name, node in graph.outputs.items()}
    return replace(graph, nodes=nodes, updates=updates, outputs=outputs).pruned()


def _gates(graph: Graph) -> set[Node]:
    """Each large SiLU that is only a factor of products, and the sigmoid in its gradient."""
    gates = {node for node in graph.nodes if node.op == SILU and node.spec.size >= _LARGE}
    gates -= {each for node in graph.nodes if node.op != MULTIPLY for each in node.inputs}
    sources = {gate.inputs[0] for gate in gates if isinstance(base_of(gate.inputs[0]).op, Einsum | Pointwise)}
    return {
        node for node in graph.nodes if (node in gates or node.op == SIGMOID) and node.inputs[0] in sources
    }


def _cheap_nodes(graph: Graph) -> set[Node]:
    """The large values of the forward pass that take few ops, and one tensor that is stored in any case."""
    forward = [node for node in graph.nodes if node.role == "forward"]
    sums = (node for node in forward if isinstance(node.op, InBlocks) and isinstance(node.op.op, Sum))
    measured = {node.inputs[0] for node in sums if layout_of(node.inputs[0]).is_whole}
    windowed = {node.inputs[0] for node in forward if isinstance(node.op, Windows)}
    ops: dict[Node, int] = {}
    for node in forward:
        # State may be overwritten before the later reader runs.
        if node.spec.size < _LARGE or any(isinstance(base_of(x).op, State | Scatter) for x in node.inputs):
            continue
        if isinstance(node.op, Pad) and node in windowed and layout_of(node.inputs[0]).is_whole:
            ops[node] = _MOST_OPS
        elif isinstance(node.op, Elementwise) and node.op.cost == 1:
            large = {each for each in node.inputs if base_of(each).spec.size * 8 > node.spec.size}
            source = large.pop() if len(large) == 1 else None
            if (source in ops or source in measured) and (count := ops.get(source, 0) + 1) <= _MOST_OPS:
                ops[node] = count
    return set(ops)

"""Estimating the memory of a step that runs op by op on NumPy, from its graph alone."""

import itertools

from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Elementwise, Pointwise
from lockgrad.ir.ops.op import Input, State
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.rows import Scatter
from lockgrad.ir.ops.views import View
from lockgrad.ir.scan import Scan

Ends = dict[Node, int]
"""For each node, the position in the graph after which its value is dropped."""

_LONG_EXPRESSION_COST = 20
"""From this cost on, as for a sigmoid or a GELU, NumPy holds several temporaries at once."""


def peak_bytes(graph: Graph, *, eager: bool) -> int:
    """The most memory that the step's intermediate arrays take at once, in graph mode or in eager mode."""
    parameters = {node for tensor, node in graph.states.items() if tensor.requires_grad}
    return _peak_bytes(graph, parameters, eager)


def _peak_bytes(graph: Graph, parameters: set[Node], eager: bool) -> int:
    positions = {node: position for position, node in enumerate(graph.nodes)}
    ends = {node: positions[(users or [node])[-1]] for node, users in graph.users().items()}
    if eager:
        _keep_for_autograd(graph, parameters, ends)
    else:  # The interpreter assigns the new state only once it has computed all of it.
        ends |= dict.fromkeys(graph.results, len(graph.nodes))
    for node in reversed(graph.nodes):
        if isinstance(node.op, View):
            ends[node.inputs[0]] = max(ends[node.inputs[0]], ends[node])

    changes = [0] * (len(graph.nodes) + 2)
    for node, position in positions.items():
        size, scratch = _own_bytes(node), _scratch_bytes(node)
        if isinstance(op := node.op, Scan):
            ports = {
                port for port, x in zip(op.body.inputs.values(), node.inputs, strict=True) if x in parameters
            }
            scratch = _peak_bytes(op.body, ports, eager and op.iterations.saves_memory)
            scratch += sum(spec.nbytes for spec in op.specs()[op.carried :])
        changes[position] += size + scratch
        changes[position + 1] -= scratch
        changes[ends[node] + 1] -= size
    return max(itertools.accumulate(changes))


def _keep_for_autograd(graph: Graph, parameters: set[Node], ends: Ends) -> None:
    """Eager mode keeps all of a forward pass until its backward pass is over, and then the gradients."""
    forward = _forward_nodes(graph, parameters)
    for node in forward:
        ends[node] = max(ends[each] for each in (node, *node.inputs) if each in forward)
    for node in reversed(forward):
        for source in node.inputs:
            ends[source] = max(ends[source], ends[node])
    last = max((ends[node] for node in forward), default=-1)
    for node in graph.nodes[: last + 1]:
        if ends[node] > last:
            ends[node] = len(graph.nodes)


def _forward_nodes(graph: Graph, parameters: set[Node]) -> dict[Node, None]:
    """In order, the arrays that a loss is made of and that depend on both a parameter and the batch."""
    of_parameter = set(parameters)
    of_batch: set[Node] = set()
    for node in graph.nodes:
        if (node.dtype.kind == "f" or isinstance(node.op, Scan)) and not of_parameter.isdisjoint(node.inputs):
            of_parameter.add(node)
        if isinstance(node.op, Input) or not of_batch.isdisjoint(node.inputs):
            of_batch.add(node)
    # A GAN's second loss reads updated weights, and the gradients behind those are no part of it.
    # Of a scan's body, which has no states, the other outputs are sums of gradients.
    of_loss, updated = (
        {x for x in graph.outputs.values() if not x.shape or graph.states},
        set(graph.updates.values()),
    )
    for node in reversed(graph.nodes):
        if node in of_loss:
            of_loss.update(source for source in node.inputs if source not in updated)
    forward = of_parameter & of_batch & of_loss
    return dict.fromkeys(node for node in graph.nodes if node in forward and node.shape)


def _own_bytes(node: Node) -> int:
    shares_memory = isinstance(node.op, View | State) or node.op == Scatter(in_place=True)
    return 0 if shares_memory else node.spec.nbytes


def _scratch_bytes(node: Node) -> int:
    """What NumPy takes only while it computes the node."""
    if isinstance(node.op, Einsum):  # BLAS needs a contiguous copy of a view, such as a picture's windows.
        return sum(each.spec.nbytes for each in node.inputs if isinstance(each.op, View))
    if isinstance(node.op, Elementwise) and node.op.cost >= _LONG_EXPRESSION_COST:
        return 3 * node.spec.nbytes
    return node.spec.nbytes if isinstance(node.op, Pointwise) else 0

"""What a user's `shard` asks of a layer's ops, or why it cannot be had."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lockgrad.errors import LockgradError
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.op import State
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import Take
from lockgrad.shard.labels import ROWS, Choice, Label
from lockgrad.shard.layout import Mesh

Shard = Sequence[Sequence[int]]
"""For each operand of a layer's main op, the number of cuts along each of its axes."""


class ShardError(LockgradError, ValueError):
    """A step cannot be split as asked."""

    def __init__(self, problem: str, layer: str | None = None) -> None:
        super().__init__(problem, layer)
        self.problem, self.layer = problem, layer

    def __str__(self) -> str:
        return self.problem if self.layer is None else f"layer `{self.layer}`: {self.problem}"


class Operand(NamedTuple):
    name: str
    node: Node
    labels: Sequence[Label]


def layers_of(graph: Graph) -> dict[str, list[Node]]:
    """Each layer's ops: the forward ones first, then those of its gradient."""
    layers = defaultdict(list)
    for node in graph.nodes:
        if node.inputs and node.scope:
            layers[node.scope].append(node)
    return layers


def main_op(nodes: Sequence[Node]) -> Node:
    return next((node for node in nodes if isinstance(node.op, Einsum) or is_lookup(node)), nodes[0])


def is_lookup(node: Node) -> bool:
    return isinstance(node.op, Take) and isinstance(node.inputs[0].op, State)


def operands(main: Node) -> list[Operand]:
    """The operands of a layer's main op, in the order in which a `shard` lists them."""
    first, last = main.inputs[0], main.inputs[-1]
    if isinstance(main.op, Einsum):
        return [Operand("input", first, main.op.left), Operand("weight", last, main.op.right)]
    if is_lookup(main):
        table_labels = (ROWS, *range(1 - len(first.shape), 0))
        return [Operand("ids", last, range(len(last.shape))), Operand("table", first, table_labels)]
    largest = max(main.inputs, key=lambda each: (each.spec.size, len(each.shape)))
    return [Operand("input", largest, range(len(largest.shape)))]


def requested(graph: Graph, shards: Mapping[str, Shard], mesh: Mesh) -> dict[Node, Choice]:
    choices = {}
    for layer, nodes in layers_of(graph).items():
        if layer in shards:
            main = main_op(nodes)
            choice = _choice(_counts(layer, operands(main), shards[layer], mesh), mesh)
            choices.update(dict.fromkeys((node for node in nodes if _is_like(node, main)), choice))
    return choices


def check_sizes(graph: Graph, shards: Mapping[str, Shard], mesh: Mesh, batch_size: int | None) -> None:
    """Refuse a `shard` that does not fit its layer in the step for a full batch."""
    for layer, nodes in layers_of(graph).items():
        if layer not in shards:
            continue
        given = operands(main_op(nodes))
        counts = _counts(layer, given, shards[layer], mesh)
        for operand in given:
            for axis, (label, size) in enumerate(zip(operand.labels, operand.node.shape, strict=True)):
                is_batch = operand is given[0] and axis == 0 and batch_size is not None
                if (length := batch_size if is_batch and batch_size else size) % counts[label]:
                    what = "the batch size" if is_batch else "its size"
                    problem = f"axis {axis} of the {operand.name} cannot be cut into {counts[label]} pieces"
                    raise ShardError(f"{problem}, since {what} is {length}", layer)


def _is_like(node: Node, main: Node) -> bool:
    if isinstance(main.op, Einsum | Take):
        return node.op == main.op
    shape = node.inputs[0].shape if isinstance(node.op, Reduction) else node.shape
    return isinstance(node.op, Pointwise | Reduction) and shape[1:] == operands(main)[0].node.shape[1:]


def _counts(layer: str, given: Sequence[Operand], shard: Shard, mesh: Mesh) -> dict[Label, int]:
    """The number of pieces that a `shard` asks for along each label. Raises if it does not fit the layer."""
    if len(shard) != len(given):
        names = " and one for the ".join(operand.name for operand in given)
        raise ShardError(f"needs a list of cuts for the {names}, not {len(shard)} lists", layer)
    counts: dict[Label, int] = {}
    for (name, node, labels), cuts in zip(given, shard, strict=True):
        if name == "ids":  # `[1]` leaves ids of any shape whole.
            cuts = (*cuts, *(1,) * (len(labels) - len(cuts)))
        if len(cuts) != len(labels):
            problem = f"the {name} has the {len(labels)} axes {list(node.shape)}"
            raise ShardError(f"{problem}, and {list(cuts)} gives cuts for {len(cuts)}", layer)
        for axis, (label, count) in enumerate(zip(labels, cuts, strict=True)):
            if counts.setdefault(label, count) != count:
                first = f"axis {given[0].labels.index(label)} of the {given[0].name}"
                raise ShardError(
                    f"{first} and axis {axis} of the {name}, both of size {node.shape[axis]}, are summed "
                    f"together, so they need the same cuts, not {counts[label]} and {count}",
                    layer,
                )
    if mesh.devices % (pieces := math.prod(counts.values())):
        raise ShardError(
            f"{[list(cuts) for cuts in shard]} cuts its work into {pieces} pieces, which {mesh.devices} "
            f"devices cannot share evenly; use fewer cuts, or a multiple of {pieces} devices",
            layer,
        )
    return counts


def _choice(counts: Mapping[Label, int], mesh: Mesh) -> Choice:
    """Give the batch the first mesh axes and the other labels the last, so that neighbouring layers agree."""
    choice: list[Label | None] = [None] * len(mesh.sizes)
    batch, *others = counts or [None]
    for label, axes in [(batch, mesh.axes), *((label, mesh.axes[::-1]) for label in reversed(others))]:
        left = 1 if label is None else counts[label]
        for axis in axes:
            if choice[axis] is None and left % mesh.sizes[axis] == 0:
                choice[axis], left = label, left // mesh.sizes[axis]
    return tuple(choice)

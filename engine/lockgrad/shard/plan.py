"""What a split step will send, hold and take, worked out from shapes alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lockgrad.core.storage import is_mapped
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import Scatter, Take
from lockgrad.ir.ops.views import Pad
from lockgrad.ir.scan import Scan
from lockgrad.shard.collectives import Pack, packed
from lockgrad.shard.layout import PARTIAL
from lockgrad.shard.propagation import Placed
from lockgrad.shard.requests import layers_of, main_op, operands
from lockgrad.shard.transfers import ELEMENT_OPERATIONS, Machine, Transfer, bytes_sent, communicates, is_view


@dataclass(frozen=True)
class Collective:
    kind: str
    """`all_reduce`, `reduce_scatter`, `all_gather`, `all_to_all` or `broadcast`."""
    devices: int
    """The size of each group of devices that makes it among themselves."""
    bytes: int
    """What the busiest device sends."""
    tensors: int
    """The number of tensors that are packed into it."""
    layers: tuple[str, ...]
    """The layers whose values it carries."""
    in_branch: bool
    repeats: int = 1
    """How often a step makes it, in the iterations of a loop."""


@dataclass(frozen=True)
class LayerLayout:
    operands: tuple[Shape, ...]
    """The cuts along each axis of the main op's operands, as a `shard` gives them."""
    output: Shape
    """The cuts along each axis of that op's result."""
    partial: int
    """How many devices' results must be added up to give it."""


@dataclass(frozen=True)
class ShardingPlan:
    """What a split step sends, holds and takes on its busiest device, if every branch runs."""

    layers: dict[str, LayerLayout]
    tensors: dict[str, Shape]
    """The cuts along each axis of each of the model's tensors."""
    collectives: list[Collective]
    bytes_per_step: int
    parameter_bytes: int
    state_bytes: int
    """The bytes of the optimizers' state."""
    memory: int
    """An estimate: those two, the data that is held in memory, and the step's own values."""
    compute_seconds: float
    communication_seconds: float

    @property
    def seconds(self) -> float:
        return self.compute_seconds + self.communication_seconds


def plan_sharding(
    placed: Placed, packs: list[Pack], tensors: Mapping[str, Tensor], machine: Machine
) -> ShardingPlan:
    mesh, storage = placed.mesh, placed.storage
    stored = defaultdict(lambda: mesh.whole, storage.layouts)

    def held(tensor: Tensor) -> int:
        return mesh.box(tensor.shape, stored[tensor]).size * tensor.dtype.itemsize

    collectives, total_sent = [], np.zeros(mesh.devices)
    for pack, repeats in _with_repeats(placed, packs):
        if isinstance(op := pack[0].op, Transfer) and op.axes:
            sent = np.sum([bytes_sent(node.op, node.spec, mesh) for node in pack], axis=0)
            total_sent += sent * repeats
            layers = tuple(dict.fromkeys(node.scope for node in pack if node.scope))
            devices, in_branch = mesh.count(op.axes), pack[0].guard is not None
            collectives.append(
                Collective(op.kind, devices, round(sent.max()), len(pack), layers, in_branch, repeats)
            )
    kept = {*tensors.values(), *storage.slots, *placed.graph.states}
    return ShardingPlan(
        layers=_layers(placed),
        tensors={name: mesh.cuts(tensor.shape, stored[tensor]) for name, tensor in tensors.items()},
        collectives=collectives,
        bytes_per_step=round(total_sent.max()),
        parameter_bytes=sum(map(held, tensors.values())),
        state_bytes=sum(map(held, storage.slots)),
        memory=sum(held(each) for each in kept if not is_mapped(each.value)) + _peak_bytes(placed, packs),
        compute_seconds=sum(_operations(node, placed) for node in placed.graph.nodes) / machine.flops,
        communication_seconds=sum(
            each.repeats * machine.collective_seconds(each.kind, each.devices, each.bytes)
            for each in collectives
        ),
    )


def _with_repeats(placed: Placed, packs: list[Pack], repeats: int = 1) -> Iterator[tuple[Pack, int]]:
    for pack in packs:
        yield pack, repeats
        if isinstance(op := pack[0].op, Scan):
            body = placed.within(op)
            yield from _with_repeats(body, packed(body), repeats * op.iterations.length)


def _layers(placed: Placed) -> dict[str, LayerLayout]:
    def cuts(node: Node) -> Shape:
        return placed.mesh.cuts(node.shape, placed.layouts[node])

    layers = {}
    for name, nodes in layers_of(placed.traced).items():
        main = main_op(nodes)
        if main.role == "optimizer" or not (made := placed.origins.get(main)):
            continue
        if main.shape and made.op == main.op:
            given = tuple(cuts(made.inputs[main.inputs.index(each.node)]) for each in operands(main))
            partial = placed.mesh.count(placed.layouts[made].along(PARTIAL))
            layers[name] = LayerLayout(given, cuts(made), partial)
    return layers


def _operations(node: Node, placed: Placed) -> int:
    if not node.inputs or is_view(node) or isinstance(node.op, TupleItem):
        return 0
    if isinstance(node.op, Scan):
        return node.op.iterations.length * sum(_operations(each, placed) for each in node.op.body.nodes)
    if isinstance(node.op, Einsum):
        return 2 * math.prod(node.op.sizes(*(placed.box(each).shape for each in node.inputs)).values())
    looped = node.inputs[-1] if isinstance(node.op, Reduction | Scatter) else node
    return ELEMENT_OPERATIONS * placed.box(looped).size


def _peak_bytes(placed: Placed, packs: list[Pack]) -> int:
    """The step's scratch memory. As in compiled code, views, in-place updates and fused ops take none."""
    nodes = [node for pack in packs for node in pack]
    users, updates = placed.graph.users(), set(placed.graph.updates.values())
    last_read: dict[Node, int] = {}
    changes = [0] * (len(nodes) + 1)
    for position, node in reversed(list(enumerate(nodes))):
        has_loop_reader = len(users[node]) == 1 and isinstance(users[node][0].op, Pointwise | Reduction)
        is_fused = isinstance(node.op, Pointwise | Take | Pad) and has_loop_reader and node not in updates
        passes_on = is_view(node) or is_fused
        end = last_read.get(node, position)
        for source in node.inputs:
            last_read[source] = max(last_read.get(source, 0), end if passes_on else position)
        in_place = node.op == Scatter(in_place=True) or (node in updates and not communicates(node))
        if node.inputs and not passes_on and not in_place:
            size = placed.box(node).size * node.dtype.itemsize
            if isinstance(node.op, Scan):
                size = _peak_bytes(body := placed.within(node.op), packed(body))
            changes[position] += size
            changes[end + 1] -= size
    return max(itertools.accumulate(changes))

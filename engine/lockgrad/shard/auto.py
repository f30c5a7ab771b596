"""The `auto` strategy: the scheme with the shortest step among those that fit in a device's memory.

A scheme gives the first mesh axes to the batch. On the others each weight is cut by its columns or by its
rows, or is kept whole; they then split its batch further, or all repeat the same work. The search reads
no clock, so every rank comes to the same answer.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lockgrad.core.tensor import Tensor
from lockgrad.ir.node import Node
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.shard.analysis import GraphAnalysis
from lockgrad.shard.labels import RESULT, Choice, Label, labels_of
from lockgrad.shard.layout import PARTIAL, WHOLE, Layout, Mesh
from lockgrad.shard.plan import ShardingPlan
from lockgrad.shard.requests import is_lookup
from lockgrad.shard.transfers import ELEMENT_OPERATIONS, Machine, moving_seconds

Split = Literal["batch", "repeat", "columns", "rows"]
_Path = tuple[float, int, tuple[Split, ...]]  # seconds, bytes held, and the split of each op so far

_UPDATE_OPERATIONS = 8 * ELEMENT_OPERATIONS  # for each element of a weight, as in a typical optimizer
# From time alone to memory alone, in units of the time that sending a byte takes.
_MEMORY_PRICES = (0, 1, 8, 64, 1e9)
_FITTING_PLANS = 3
"""Planning a scheme in full takes a pass over the graph, so the search ends once so many fit."""
_MOST_PLANS = 8
# A product cut by columns gives cut features, which one cut by rows takes: such a pair sends nothing between.
_TAKES: dict[Split, Split] = {"batch": "batch", "repeat": "repeat", "columns": "repeat", "rows": "rows"}
_GIVES: dict[Split, Split] = {"batch": "batch", "repeat": "repeat", "columns": "rows", "rows": "repeat"}


class WeightOp(NamedTuple):
    """An op of the forward pass that multiplies by a weight, or looks up its rows."""

    node: Node
    weight: Tensor
    weight_position: int
    labels: Mapping[Split, Label | None]
    """The label that each of its possible splits cuts."""

    def choice(self, split: Split, batch_axes: int, mesh: Mesh) -> Choice:
        return tuple(self.labels.get("batch" if axis < batch_axes else split) for axis in mesh.axes)


@dataclass(frozen=True)
class Scheme:
    batch_axes: int
    splits: Mapping[Tensor, Split]

    def choices(self, analysis: GraphAnalysis, mesh: Mesh) -> dict[Node, Choice]:
        return {
            each.node: each.choice(self.splits[each.weight], self.batch_axes, mesh)
            for each in _weight_ops(analysis)
            if each.weight in self.splits
        }


class Proposal(NamedTuple):
    seconds: float
    weight_bytes: int
    """The bytes of weights that a device holds."""
    scheme: Scheme


def _weight_ops(analysis: GraphAnalysis) -> Iterator[WeightOp]:
    for node in analysis.graph.nodes:
        if not (is_lookup(node) or (isinstance(node.op, Einsum) and analysis.leaders[node] is node)):
            continue
        positions = [position for position, each in enumerate(node.inputs) if each in analysis.weights]
        if len(positions) == 1 and node.role != "optimizer":
            yield _weight_op(node, positions[0], analysis)


def _weight_op(node: Node, position: int, analysis: GraphAnalysis) -> WeightOp:
    labels = labels_of(node)
    splits: dict[Split, Label | None] = {"batch": analysis.leading_label(node), "repeat": None}
    cuttable = [label for label in labels.terms[position] if label is not None]
    for label in sorted(cuttable, key=labels.sizes.__getitem__):  # The longest axis has the last word.
        splits["columns" if label in labels.terms[RESULT] else "rows"] = label
    return WeightOp(node, analysis.weights[node.inputs[position]], position, splits)


class SchemeSearch:
    """Treats the weight ops as a chain, each of which feeds the next, and finds the best splits along it."""

    def __init__(self, analysis: GraphAnalysis, fixed: Container[Node], mesh: Mesh, machine: Machine) -> None:
        """The `fixed` nodes are the user's to place."""
        self._analysis, self._mesh, self._machine = analysis, mesh, machine
        found = list(_weight_ops(analysis))
        taken = {each.weight for each in found if each.node in fixed}
        firsts = {each.weight: each for each in reversed(found) if each.weight not in taken}
        self._chain = [each for each in found if firsts.get(each.weight) is each]

    def best(self, plan_of: Callable[[Scheme], ShardingPlan]) -> Scheme:
        """The fastest scheme that fits in memory or, if none does, the one that comes closest."""
        memory = self._machine.memory
        data_parallel, *others = self._proposals()
        leanest = min([data_parallel, *others], key=lambda each: each.weight_bytes)
        pending = sorted(others, key=lambda each: each.seconds)
        planned = [(data_parallel, plan_of(data_parallel.scheme))]
        while pending and len(planned) < _MOST_PLANS:
            if sum(plan.memory <= memory for _, plan in planned) >= _FITTING_PLANS:
                break
            _, plan = planned[-1]
            if plan.memory > memory:  # Skip those whose weights and optimizer state alone are too large.
                growth = 1 + plan.state_bytes / max(plan.parameter_bytes, 1)
                pending = [each for each in pending if each.weight_bytes * growth <= memory]
            planned += [(each, plan_of(each.scheme)) for each in pending[:1]]
            del pending[:1]
        if not any(plan.memory <= memory or each is leanest for each, plan in planned):
            planned.append((leanest, plan_of(leanest.scheme)))
        return min(planned, key=lambda each: (max(each[1].memory, memory), each[1].seconds))[0].scheme

    def _proposals(self) -> list[Proposal]:
        """Plain data parallelism, and then each other scheme once."""
        found = [self._propose(len(self._mesh.sizes), 0)]
        for batch_axes in reversed(self._mesh.axes):
            for price in _MEMORY_PRICES:
                proposal = self._propose(batch_axes, price / self._machine.bandwidth)
                if {"columns", "rows"} & set(proposal.scheme.splits.values()) and proposal not in found:
                    found.append(proposal)
        return found

    def _propose(self, batch_axes: int, byte_seconds: float) -> Proposal:
        """The best scheme by a quick estimate, if each byte of weight held counts as `byte_seconds`."""
        paths: dict[Split | None, _Path] = {None: (0.0, 0, ())}

        def price(path: _Path) -> float:
            return path[0] + byte_seconds * path[1]

        for product in self._chain:
            longer: dict[Split | None, _Path] = {}
            for split in list(product.labels)[: None if batch_axes < len(self._mesh.sizes) else 1]:
                own, size = self._cost(product, product.choice(split, batch_axes, self._mesh))
                ways = (
                    (seconds + own + self._meeting(product, last, split, batch_axes), held + size, splits)
                    for last, (seconds, held, splits) in paths.items()
                )
                seconds, held, splits = min(ways, key=price)
                longer[split] = (seconds, held, (*splits, split))
            paths = longer
        seconds, held, splits = min(paths.values(), key=price)
        by_weight = {product.weight: split for product, split in zip(self._chain, splits, strict=True)}
        return Proposal(seconds, held, Scheme(batch_axes, by_weight))

    def _cost(self, product: WeightOp, choice: Choice) -> tuple[float, int]:
        """The seconds of the product, its gradients and its weight's update, and the weight's bytes."""
        node, labels, mesh = product.node, labels_of(product.node), self._mesh
        weight, data = product.weight_position, 1 - product.weight_position
        held = mesh.box(labels.shapes[weight], labels.layout(weight, choice, mesh)).size
        result = labels.layout(RESULT, choice, mesh)
        seconds = self._moving(node, result, result.summed)
        operations = ELEMENT_OPERATIONS * mesh.box(node.shape, result).size
        if isinstance(node.op, Einsum):
            pieces = (mesh.box(labels.shapes[at], labels.layout(at, choice, mesh)).shape for at in (0, 1))
            operations += 6 * math.prod(node.op.sizes(*pieces).values())
            if node.inputs[data] not in self._analysis.derivable:
                seconds += self._summing_gradient(node, data, choice)
        if getattr(product.weight, "sparse", False):  # Every holder of a piece gets all the batch's rows.
            columns = result.summed.changed(dict.fromkeys(result.along(0), WHOLE))
            seconds += self._moving(node, result.summed, columns)
            operations += _UPDATE_OPERATIONS * mesh.box(node.shape, columns).size
        else:
            seconds += self._summing_gradient(node, weight, choice, packed=True)
            operations += _UPDATE_OPERATIONS * held
        return seconds + operations / self._machine.flops, held * node.dtype.itemsize

    def _summing_gradient(self, node: Node, position: int, choice: Choice, packed: bool = False) -> float:
        """The time to sum an operand's gradient, which is partial wherever only the op is split."""
        layout = labels_of(node).layout(position, choice, self._mesh)
        partial = layout.changed({axis: PARTIAL for axis in layout.along(WHOLE) if choice[axis] is not None})
        machine = replace(self._machine, latency=0) if packed else self._machine  # A pack shares it.
        return moving_seconds(machine, self._mesh, node.inputs[position].spec, partial, layout)

    def _meeting(self, product: WeightOp, last: Split | None, split: Split, batch_axes: int) -> float:
        """The time to bring the last op's result into this one's layout, and its gradient back."""
        position = 1 - product.weight_position
        if last is None or (data := product.node.inputs[position]) in self._analysis.derivable:
            return 0.0
        given, taken = (
            labels_of(product.node).layout(position, product.choice(each, batch_axes, self._mesh), self._mesh)
            for each in (_GIVES[last], _TAKES[split])
        )
        return self._moving(data, given, taken) + self._moving(data, taken, given)

    def _moving(self, node: Node, source: Layout, target: Layout) -> float:
        return moving_seconds(self._machine, self._mesh, node.spec, source, target)

"""The splits that `auto` chooses among, and a quick estimate that proposes the promising ones.

A scheme gives the first mesh axes to the batch. On the others each weight is cut by its columns or by its
rows, or is kept whole. They then split its batch further, or all repeat the same work.

`auto`: the scheme with the shortest step among those that fit in a device's memory.

It reads no clock, so every rank comes to the same answer.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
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

WeightSplit = Literal["batch", "repeat", "columns", "rows"]

_UPDATE_OPERATIONS = 8 * ELEMENT_OPERATIONS  # for each element of a weight, as in a typical optimizer
# A product cut by columns gives cut features, which one cut by rows takes: such a pair sends nothing between.
_TAKES: dict[WeightSplit, WeightSplit] = {
    "batch": "batch",
    "repeat": "repeat",
    "columns": "repeat",
    "rows": "rows",
}
_GIVES: dict[WeightSplit, WeightSplit] = {
    "batch": "batch",
    "repeat": "repeat",
    "columns": "rows",
    "rows": "repeat",
}


class WeightOp(NamedTuple):
    """An op of the forward pass that multiplies by a weight, or looks up its rows."""

    node: Node
    weight: Tensor
    weight_position: int
    labels: Mapping[WeightSplit, Label | None]
    """What each role that it can have splits."""

    def choice(self, role: WeightSplit, batch_axes: int, mesh: Mesh) -> Choice:
        return tuple(self.labels.get("batch" if axis < batch_axes else role) for axis in mesh.axes)


@dataclass(frozen=True)
class Scheme:
    batch_axes: int
    roles: Mapping[Tensor, WeightSplit]

    def choices(self, survey: GraphAnalysis, mesh: Mesh) -> dict[Node, Choice]:
        return {
            each.node: each.choice(self.roles[each.weight], self.batch_axes, mesh)
            for each in products(survey)
            if each.weight in self.roles
        }


class Proposal(NamedTuple):
    seconds: float
    weight_bytes: int
    """That a device holds."""
    scheme: Scheme


def products(survey: GraphAnalysis) -> Iterator[WeightOp]:
    for node in survey.graph.nodes:
        if not (is_lookup(node) or (isinstance(node.op, Einsum) and survey.leaders[node] is node)):
            continue
        positions = [position for position, each in enumerate(node.inputs) if each in survey.weights]
        if len(positions) == 1 and node.role != "optimizer":
            yield _product(node, positions[0], survey)


def _product(node: Node, position: int, survey: GraphAnalysis) -> WeightOp:
    labels = labels_of(node)
    roles: dict[WeightSplit, Label | None] = {"batch": survey.leading_label(node), "repeat": None}
    cuttable = [label for label in labels.terms[position] if label is not None]
    for label in sorted(cuttable, key=labels.sizes.__getitem__):  # The longest axis has the last word.
        roles["columns" if label in labels.terms[RESULT] else "rows"] = label
    return WeightOp(node, survey.weights[node.inputs[position]], position, roles)


class Estimator:
    """Takes the products for a chain, each of which feeds the next, and finds the best roles along it."""

    def __init__(self, survey: GraphAnalysis, fixed: Container[Node], mesh: Mesh, machine: Machine) -> None:
        """The `fixed` nodes are the user's to place."""
        self._survey, self._mesh, self._machine = survey, mesh, machine
        found = list(products(survey))
        taken = {each.weight for each in found if each.node in fixed}
        firsts = {each.weight: each for each in reversed(found) if each.weight not in taken}
        self._chain = [each for each in found if firsts.get(each.weight) is each]

    def propose(self, batch_axes: int, byte_seconds: float) -> Proposal:
        """Each byte of weight that a device holds counts as `byte_seconds` of time."""
        paths: dict[WeightSplit | None, tuple[float, int, tuple[WeightSplit, ...]]] = {None: (0.0, 0, ())}

        def price(path: tuple[float, int, tuple[WeightSplit, ...]]) -> float:
            return path[0] + byte_seconds * path[1]

        for product in self._chain:
            longer = {}
            for role in list(product.labels)[: None if batch_axes < len(self._mesh.sizes) else 1]:
                own, size = self._cost(product, product.choice(role, batch_axes, self._mesh))
                ways = (
                    (seconds + own + self._meeting(product, last, role, batch_axes), held + size, roles)
                    for last, (seconds, held, roles) in paths.items()
                )
                seconds, held, roles = min(ways, key=price)
                longer[role] = (seconds, held, (*roles, role))
            paths = dict(longer.items())
        seconds, held, roles = min(paths.values(), key=price)
        by_weight = {product.weight: role for product, role in zip(self._chain, roles, strict=True)}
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
            pieces = (
                mesh.box(labels.shapes[each], labels.layout(each, choice, mesh)).shape for each in (0, 1)
            )
            operations += 6 * math.prod(node.op.sizes(*pieces).values())
            if node.inputs[data] not in self._survey.derivable:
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
        """An operand's gradient is a partial sum wherever the op is split and that operand is not."""
        layout = labels_of(node).layout(position, choice, self._mesh)
        partial = layout.changed({axis: PARTIAL for axis in layout.along(WHOLE) if choice[axis] is not None})
        machine = self._machine.without_latency if packed else self._machine
        return moving_seconds(machine, self._mesh, node.inputs[position].spec, partial, layout)

    def _meeting(
        self, product: WeightOp, last: WeightSplit | None, role: WeightSplit, batch_axes: int
    ) -> float:
        """Bringing the last product's result into this one's layout, and its gradient back."""
        position = 1 - product.weight_position
        if last is None or (data := product.node.inputs[position]) in self._survey.derivable:
            return 0.0
        given, taken = (
            labels_of(product.node).layout(position, product.choice(each, batch_axes, self._mesh), self._mesh)
            for each in (_GIVES[last], _TAKES[role])
        )
        return self._moving(data, given, taken) + self._moving(data, taken, given)

    def _moving(self, node: Node, source: Layout, target: Layout) -> float:
        return moving_seconds(self._machine, self._mesh, node.spec, source, target)


# From time alone to memory alone, in units of the time that sending a byte takes.
_MEMORY_PRICES = (0, 1, 8, 64, 1e9)
_FITTING_PLANS = 3
"""Planning a scheme in full takes a pass over the graph, so the search ends once so many fit."""
_MOST_PLANS = 8


def best_scheme(
    estimator: Estimator, plan_of: Callable[[Scheme], ShardingPlan], mesh: Mesh, machine: Machine
) -> Scheme:
    """If none fits, the one that comes closest."""
    data_parallel, *others = _proposals(estimator, mesh, machine)
    leanest = min([data_parallel, *others], key=lambda each: each.weight_bytes)
    pending = sorted(others, key=lambda each: each.seconds)
    planned = [(data_parallel, plan_of(data_parallel.scheme))]

    def fits(plan: ShardingPlan) -> bool:
        return plan.memory <= machine.memory

    while pending and len(planned) < _MOST_PLANS and sum(fits(plan) for _, plan in planned) < _FITTING_PLANS:
        _, plan = planned[-1]
        if not fits(plan):  # Nor would those whose weights, with their optimizer's state, are too large.
            growth = 1 + plan.state_bytes / max(plan.parameter_bytes, 1)
            pending = [each for each in pending if each.weight_bytes * growth <= machine.memory]
        planned += [(each, plan_of(each.scheme)) for each in pending[:1]]
        del pending[:1]
    if not any(fits(plan) or each is leanest for each, plan in planned):
        planned.append((leanest, plan_of(leanest.scheme)))
    return min(planned, key=lambda each: (max(each[1].memory, machine.memory), each[1].seconds))[0].scheme


def _proposals(estimator: Estimator, mesh: Mesh, machine: Machine) -> list[Proposal]:
    """Plain data parallelism, and then each other scheme once."""
    found = [estimator.propose(len(mesh.sizes), 0)]
    for batch_axes in reversed(mesh.axes):
        for price in _MEMORY_PRICES:
            proposal = estimator.propose(batch_axes, price / machine.bandwidth)
            if {"columns", "rows"} & set(proposal.scheme.roles.values()) and proposal not in found:
                found.append(proposal)
    return found

"""`TracedLoop`, which turns a traced body into a `Scan` op, and the gradient of that op: a loop in reverse.

The body keeps its trace and its tensors' history. So its backward pass is recorded by the usual rules, in the
same trace, and becomes the body of another loop, which can be differentiated in turn. The forward loop
stacks its carries and its costly values for that; the cheap ones are computed again.
"""

import itertools
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from lockgrad.core.autograd import SparseGradient, dense, history, operands_of, record_op, vjp
from lockgrad.core.context import Trace, context, enable_grad
from lockgrad.core.functions import ones, zeros
from lockgrad.core.mutable_array import evaluate
from lockgrad.core.tensor import Gradient, Tensor, placeholder
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.graph import ancestors
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import Elementwise
from lockgrad.ir.ops.op import Op, State
from lockgrad.ir.ops.reductions import Einsum, Reduction, total_type
from lockgrad.ir.ops.views import Reshape
from lockgrad.ir.scan import Iterations, OpenScan

_WORTH_SAVING = 15  # in instructions, as for an exponential


class BodyTrace(Trace):
    """The trace of a loop's body. Every tensor from outside is one of its states, even a traced one."""

    def __init__(self) -> None:
        super().__init__()
        self.outer = context.trace
        self._own: set[Node] = set()

    def record(self, op: Op, *inputs: Node) -> Node:
        self._own.add(node := super().record(op, *inputs))
        return node

    def holds(self, node: Node) -> bool:
        return node in self._own

    def joint_guard(self, guard: Node | None) -> Node | None:
        """A branch outside the loop counts as none, since the body runs only if that is taken."""
        return super().joint_guard(guard if guard in self._own else None)


@dataclass(frozen=True, eq=False)
class LoopPort:
    """A way into a loop: a carry, a row of a stack, or a tensor that all iterations share."""

    node: Node
    """What stands for it in the body."""
    leaf: Tensor | None
    """The tensor at which the body's history ends, if a gradient may flow through the port."""
    outer: Tensor | None
    """The carry's first value, the stack, or the shared tensor. None for a sum, which starts at zero."""


Result = Callable[[], Tensor]
"""Gives one of a loop's results, once the loop has run."""
_Key = tuple[bool, Any]
"""Names a result: whether it is a stack, and then the carry's port, or the stacked tensor or node."""


@dataclass
class TracedLoop:
    """A loop in the making. Declare its ports and results while `trace` is entered, then `run` it outside."""

    trace: BodyTrace
    iterations: Iterations
    carries: dict[LoopPort, Tensor] = field(default_factory=dict)
    """Each carry, with its next value."""
    rows: list[LoopPort] = field(default_factory=list)
    shared: list[LoopPort] = field(default_factory=list)
    stacked: list[Tensor] = field(default_factory=list)
    _results: dict[_Key, Tensor] = field(default_factory=dict)

    def port(self, spec: Spec, outer: Tensor | None, requires_grad: bool) -> tuple[LoopPort, Tensor]:
        """A new port, and the tensor that the body gets for it."""
        leaf = placeholder(self.trace, f"port {len(self.trace.inputs)}", *spec)
        leaf.requires_grad = requires_grad and spec.dtype.kind == "f" and context.records_gradients
        given = leaf.apply(Reshape(leaf.shape))  # No leaf, so that `+=` gives it a new value.
        if outer is not None:
            given.name, given.no_gradient = outer.name, outer.no_gradient
        return LoopPort(leaf.node, leaf if leaf.requires_grad else None, outer), given

    def row(self, stack: Tensor) -> Tensor:
        port, given = self.port(Spec(stack.shape[1:], stack.dtype), stack, stack.requires_grad)
        self.rows.append(port)
        return given

    def carry(self, port: LoopPort, following: Tensor) -> Result:
        """Carry a value to the next iteration. The result is the last."""
        self.carries[port] = following.apply(Reshape(following.shape))
        return lambda: self._results[False, port]

    def stack(self, value: Tensor) -> Result:
        self.stacked.append(own := value.apply(Reshape(value.shape)))
        return lambda: self._results[True, own]

    def sum(self, term: Tensor) -> Result:
        wide = total_type(self.iterations.length, term.dtype)
        port, total = self.port(Spec(term.shape, wide), None, term.requires_grad)
        last = self.carry(port, total + term.astype(wide))
        return lambda: last().astype(term.dtype)

    def sum_gradient(self, term: Gradient) -> Callable[[], Gradient]:
        """The sum of a gradient over the iterations. A sparse one stays sparse."""
        if isinstance(term, Tensor):
            return self.sum(term)
        ids, rows = self.stack(term.ids), self.stack(term.rows)
        length = self.iterations.length * len(term.ids)
        return lambda: SparseGradient(
            ids().flatten(), rows().reshape(length, *term.rows.shape[1:]), term.count
        )

    def run(self, no_gradient: str | None = None) -> None:
        """Compute the loop, or record it in the trace around it. `no_gradient` is why none may pass it."""
        known = {port.node for port in self.ports}
        self.shared += [LoopPort(node, x, x) for x, node in self.trace.states.items() if node not in known]
        outer = {
            port.node: zeros(*port.node.spec) if port.outer is None else port.outer for port in self.ports
        }
        outputs: dict[_Key, tuple[Node, Tensor | None]] = {}
        outputs |= {(False, port): (port.node, value) for port, value in self.carries.items()}
        outputs |= {(True, value): (_node(value), value) for value in self.stacked}
        is_tracked = context.records_gradients and not no_gradient
        for tensors in (outer.values(), [*self.carries.values(), *self.stacked]):
            is_tracked &= any(each.requires_grad for each in tensors)
        residuals = self._residuals() if is_tracked else {}
        outputs |= {(True, node): (node, leaf) for node, leaf in residuals.items()}

        hub, values = self._apply([node for (is_stack, _), (node, _) in outputs.items() if is_stack], outer)
        made = {key: _Output(inner, values[key[0], node]) for key, (node, inner) in outputs.items()}
        if is_tracked:
            rule = _Record(replace(self, _results={}), made, residuals).input_gradient
            record_op(hub, rule, tuple(outer.values()), [each.snapshot() for each in outer.values()])
        # A carry's value may come from any of the body's, and so may the reason why it has no gradient.
        reason = no_gradient or next((x.no_gradient for x in self.carries.values() if x.no_gradient), None)
        self._results = {key: each.tensor(key, hub, reason) for key, each in made.items()}

    @property
    def ports(self) -> list[LoopPort]:
        return [*self.carries, *self.rows, *self.shared]

    def _apply(self, stacked: list[Node], outer: Mapping[Node, Tensor]) -> tuple[Tensor, dict[_Key, Any]]:
        """The hub, and the values of the last carries and of the stacks, by their `ClosedScan.results`.

        The hub is an empty tensor between the loop's inputs and its results in their history. A backward
        pass has the gradients of all the results when it gets there.
        """
        carries = {port.node: _node(following) for port, following in self.carries.items()}
        inside = [node for node in self.trace.nodes if not isinstance(node.op, State)]
        loop = OpenScan(self.iterations, inside, carries, [port.node for port in self.rows], stacked)
        op, sources, results, _ = loop.close(carries)
        values: Any = evaluate(op, [outer[node] for node in sources])[0]
        hub = Tensor.wrap(values if context.trace else np.empty(0))
        if trace := context.trace:
            values = [trace.record(TupleItem(index, spec), values) for index, spec in enumerate(op.specs())]
        return hub, dict(zip(results, values, strict=True))

    def _residuals(self) -> dict[Node, Tensor | None]:
        """What to stack for the backward pass: the carries, with their leaves, and the costly values."""
        varying = {port.node for port in (*self.carries, *self.rows)}
        results = map(_node, (*self.carries.values(), *self.stacked))
        live = ancestors(results, lambda node: () if node in varying else node.needs)
        found = {port.node: port.leaf for port in self.carries if port.outer is not None}
        for node in self.trace.nodes:
            if node in live and node not in varying and not varying.isdisjoint(node.needs):
                varying.add(node)
                if node.guard is None and _is_costly(node.op):
                    found[node] = None
        return found


def _node(tensor: Tensor) -> Node:
    """The node of a tensor that was made in the body."""
    return cast(Node, tensor.value)


def _is_costly(op: Op) -> bool:
    return isinstance(op, Einsum | Reduction) or (isinstance(op, Elementwise) and op.cost >= _WORTH_SAVING)


@dataclass(frozen=True)
class _Output:
    """One result of a loop that has run."""

    inner: Tensor | None
    """The body's tensor that it comes from, if a gradient may flow back to one."""
    value: Any

    def tensor(self, key: object, hub: Tensor, no_gradient: str | None = None) -> Tensor:
        result = Tensor.wrap(self.value)
        if self.inner is not None and result.dtype.kind == "f":
            result.no_gradient = self.inner.no_gradient or (no_gradient if self.inner.requires_grad else None)
            if self.inner.requires_grad and context.records_gradients:
                record_op(result, lambda _, total: _ResultGradients(hub, {key: total}), (hub,), [])
            if result.grad_fn and hub.grad_fn:
                result.grad_fn.guard = hub.grad_fn.guard
        return result


@dataclass
class _ResultGradients:
    """The gradient of a loop's hub: that of each of the loop's results that has one."""

    hub: Tensor
    by_result: dict[object, Tensor]
    by_input: list[Gradient | None] | None = None
    shape = (0,)

    def __add__(self, other: "_ResultGradients") -> "_ResultGradients":
        totals = dict(self.by_result)
        for key, share in other.by_result.items():
            totals[key] = totals[key] + share if key in totals else share
        return _ResultGradients(self.hub, totals)


@dataclass(frozen=True)
class _Record:
    """A loop that has run, as its backward pass needs it."""

    loop: TracedLoop
    outputs: Mapping[_Key, _Output]
    residuals: Mapping[Node, Tensor | None]

    def input_gradient(self, position: int, gradients: _ResultGradients) -> Gradient | None:
        if gradients.by_input is None:  # One reverse loop gives them all.
            gradients.by_input = self._backward(gradients.hub, gradients.by_result)
        return gradients.by_input[position]

    def _backward(self, hub: Tensor, gradients: Mapping[object, Tensor]) -> list[Gradient | None]:
        """The gradient of each of the loop's inputs, from those of its results."""
        assert hub.grad_fn is not None
        forward, loop = self.loop, self._reverse_loop(hub)
        tracked = [*itertools.compress(forward.ports, hub.grad_fn.tracked)]
        stacks = [(x.inner, gradients[key]) for key, x in self.outputs.items() if key[0] and key in gradients]
        carried = self._carries_behind([inner for inner, _ in stacks], gradients)
        lasts = {port: gradients.get((False, port), zeros(*port.node.spec)) for port in carried}
        results: dict[LoopPort, Callable[[], Gradient]] = {}
        with forward.trace:
            incoming = {port: loop.port(last.spec, last, requires_grad=True) for port, last in lasts.items()}
            seeds: list[tuple[Any, Tensor]] = [
                (forward.carries[x], given) for x, (_, given) in incoming.items()
            ]
            seeds += [(inner, loop.row(stack)) for inner, stack in stacks]
            found = self._body_gradients(seeds, [*carried, *tracked])
            for port, (own, given) in incoming.items():
                results[port] = loop.carry(own, dense(found.get(port.leaf, zeros(*given.spec))))
            for port in tracked:
                if port in forward.rows and port.leaf in found:
                    results[port] = loop.stack(dense(found[port.leaf]))
                elif port in forward.shared and port.leaf in found:
                    results[port] = loop.sum_gradient(found[port.leaf])
        loop.run()
        return [results[port]() if port in results and port in tracked else None for port in forward.ports]

    def _reverse_loop(self, hub: Tensor) -> TracedLoop:
        """A loop in the other direction, in which the body's tensors have the values that they had."""
        forward = self.loop
        then = {port: replace(port, outer=x) for port, x in zip(forward.ports, operands_of(hub), strict=True)}
        saved = [
            LoopPort(node, leaf, self.outputs[True, node].tensor((True, node), hub))
            for node, leaf in self.residuals.items()
        ]
        iterations = replace(forward.iterations, reverse=not forward.iterations.reverse)
        rows, shared = ([then[port] for port in ports] for ports in (forward.rows, forward.shared))
        return TracedLoop(forward.trace, iterations, rows=rows + saved, shared=shared)

    def _carries_behind(self, stacked: list[Any], gradients: Container[object]) -> list[LoopPort]:
        """The carries that a gradient reaches. Zeros for the others could meet an infinite slope."""
        carries, reached = self.loop.carries, set[Tensor]()
        found = {port for port in carries if (False, port) in gradients}
        pending = [*stacked, *map(carries.__getitem__, found)]
        while pending:
            reached |= history(pending.pop(), self._outside.__contains__)[1]
            fresh = {port for port in carries if port.leaf in reached} - found
            found, pending = found | fresh, pending + [carries[port] for port in fresh]
        return [port for port in carries if port in found and port.leaf is not None]

    def _body_gradients(self, seeds: list[tuple[Any, Tensor]], wanted: list[LoopPort]) -> dict[Any, Gradient]:
        """From the gradients of some of the body's tensors, those of the wanted ports' leaves."""
        with enable_grad():  # The gradient of this sum starts each tensor off with its own.
            total = sum((_weighed(value, gradient) for value, gradient in seeds), zeros(()))
        leaves = {port.leaf for port in wanted} - {None}
        return vjp(total, ones(()), leaves, context.records_gradients, self._outside.__contains__)

    @cached_property
    def _outside(self) -> set[Tensor | None]:
        """The tensors that the body closes over, where its history ends."""
        return {port.leaf for port in self.loop.shared}


def _weighed(value: Tensor, gradient: Tensor) -> Tensor:
    """A scalar that hands `value` this gradient. It is never computed."""
    scalar = zeros(())
    record_op(scalar, lambda position, total: gradient, (value,), [])
    return scalar

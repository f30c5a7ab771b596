"""`Node`: one op of a graph, with its inputs.

A node's value is one array. The exception is the node of a `TupleOp`, which has several results. As in XLA,
only `TupleItem` nodes read it, so code that orders, prunes or rewrites nodes needs no special case.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lockgrad.ir.dtypes import BOOL, Array, DType, Shape, Spec
from lockgrad.ir.ops.op import Op

Role = Literal["forward", "backward", "optimizer", "recompute"]
Placement = Literal["device", "host"]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One op in a traced step."""

    op: Op
    inputs: tuple["Node", ...]
    spec: Spec
    guard: "Node | None" = None
    """A boolean scalar. Where it is false, this node lies in a branch that is skipped."""
    scope: str = ""
    """The label that profiles and messages show for it, such as its layer's name."""
    role: Role = "forward"
    """The pass of the training step that made it. The compiler may `recompute` forward values for later."""
    placement: Placement = "device"
    """Where it runs: on the step's device, or on the host's CPU even if that device is a GPU."""

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def needs(self) -> tuple["Node", ...]:
        """All that must be computed before it."""
        return self.inputs if self.guard is None else (*self.inputs, self.guard)

    def derive(self, op: Op, inputs: tuple["Node", ...], spec: Spec, guard: "Node | None") -> "Node":
        """A new node with this one's scope, role and placement."""
        return Node(op, inputs, spec, guard, self.scope, self.role, self.placement)

    def __deepcopy__(self, memo: object) -> "Node":
        return self

    def __repr__(self) -> str:
        return f"<{self.op} {self.spec}>"


class TupleOp(Op):
    """An op with several results. Its `compute` returns a tuple of arrays."""

    def specs(self, *inputs: Spec) -> tuple[Spec, ...]:
        """The shape and type of each result."""
        raise NotImplementedError

    def spec(self, *inputs: Spec) -> Spec:
        return Spec((0,), BOOL)  # The tuple takes no memory; its items do.


class TupleItem(Op):
    """One result of a `TupleOp`."""

    index: int
    given: Spec

    def spec(self, results: Spec) -> Spec:
        return self.given

    def compute(self, results: tuple[Array, ...]) -> Array:
        return results[self.index]


def add_tuple(add: Callable[..., Node], op: TupleOp, *inputs: Node) -> list[Node]:
    """Add `op` through a trace's `record` or a rewriter's `add`. Returns a node for each of its results."""
    results, specs = add(op, *inputs), op.specs(*(each.spec for each in inputs))
    return [add(TupleItem(index, spec), results) for index, spec in enumerate(specs)]

"""`Node`: one op of a graph, with its inputs."""

from dataclasses import dataclass

from lockgrad.ir.dtypes import DType, Shape, Spec
from lockgrad.ir.ops.op import Op


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One op in a traced step."""

    op: Op
    inputs: tuple["Node", ...]
    spec: Spec
    guard: "Node | None" = None
    """A boolean scalar. Where it is false, this node lies in a branch that is skipped."""
    scope: str = ""
    """The layer that it belongs to."""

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

    def __deepcopy__(self, memo: object) -> "Node":
        return self

    def __repr__(self) -> str:
        return f"<{self.op} {self.spec}>"

"""Recording ops as nodes in place of computing them."""

import functools
import sys
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from numpy.typing import DTypeLike

from lockgrad.core.context import changed, context
from lockgrad.errors import TraceError
from lockgrad.ir.dtypes import Shape, Spec, supported
from lockgrad.ir.graph import Graph, ancestors
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.op import Input, Op, State

if TYPE_CHECKING:
    from lockgrad.core.sparse import Gradient
    from lockgrad.core.tensor import Tensor
    from lockgrad.core.variable import GradFn

Result = TypeVar("Result")


@dataclass
class Journal:
    """What one path through a function did, so that another path can share its beginning.

    A function with an `if` on a tensor is run again for each path. Up to the `if`, that run gets
    the recorded results back, so the part before the branch is traced, and later computed, once.
    """

    events: list[Any] = field(default_factory=list)
    position: int = 0
    forks: list["Journal"] = field(default_factory=list)
    stored_before_branch: "dict[Any, Any] | None" = None
    """What the path had stored in Python objects when it met its first `if`."""

    @property
    def replaying(self) -> bool:
        return self.position < len(self.events)

    def once(self, action: Callable[[], Result]) -> Result:
        if not self.replaying:
            self.events.append(action())
        self.position += 1
        return cast(Result, self.events[self.position - 1])


class Trace:
    """While it is entered, tensor ops are recorded here. Nothing is computed or allocated."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Node] = {}
        self.states: dict[Tensor, Node] = {}
        """Each tensor from outside that the trace read, as it was at the start."""
        self.updates: dict[Tensor, Node] = {}
        self.temporaries: set[Tensor] = set()
        """Those of the states that the traced code made for itself, and so would make anew at each run."""
        self.guard: Node | None = None
        self.implied: dict[Node | None, frozenset[Node | None]] = {None: frozenset([None])}
        """For each guard, those that hold whenever it does."""
        self.journal: Journal | None = None
        self.differentiating: GradFn | None = None
        """The forward op whose gradient is being recorded, during a backward pass."""
        self._known: dict[tuple[Op, tuple[Node, ...], Node | None], Node] = {}

    def __enter__(self) -> Self:
        self._entered = changed(context, trace=self, gradients={})
        self._entered.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.__exit__(*error)

    def placeholder(self, name: str, shape: Shape, dtype: DTypeLike) -> "Tensor":
        """A tensor that stands for an input of each step."""
        from lockgrad.core.tensor import Tensor

        self.inputs[name] = self.record(Input(name, Spec(tuple(shape), supported(dtype))))
        return Tensor(self.inputs[name], name=name)

    def record(self, op: Op, *inputs: Node) -> Node:
        """The node of `op` in the current branch. The same op on the same inputs is the same node."""
        key = (op, inputs, self.guard if inputs else None)
        if key not in self._known:
            if not isinstance(op, Merge):
                self._check_reach(inputs)
            spec = op.spec(*(each.spec for each in inputs))
            node = Node(op, inputs, spec, key[2], context.scope, context.role, context.placement)
            self._known[key] = node
            self.nodes.append(node)
        return self._known[key]

    def read(self, tensor: "Tensor") -> Node:
        """The present value of a tensor from outside the trace."""
        if tensor not in self.states:
            self.states[tensor] = self.record(State(len(self.states), tensor.spec))
        return self.updates.get(tensor) or self.states[tensor]

    def first_gradient(self, tensor: "Tensor") -> "Gradient | None":
        """A tensor's `grad` when the step begins."""
        return None

    def where_reached(self, value: Node, otherwise: Node) -> Node:
        """A node outside all branches: `value` if the current branch runs, else `otherwise`."""
        guard = self.guard
        if guard is None:
            return value
        with changed(self, guard=None):
            return self.record(Merge(), guard, value, otherwise)

    def _check_reach(self, inputs: tuple[Node, ...]) -> None:
        reached = self.implied[self.guard]
        if any(node.guard not in reached for node in inputs):
            raise untraceable("this uses a tensor from a branch that may not have run; return it from there")


def once(action: Callable[[], Result]) -> Result:
    """Do `action`, unless an earlier path through the function being traced has done it already."""
    trace = context.trace
    if trace is None or trace.journal is None:
        return action()
    journal, trace.journal = trace.journal, None
    try:
        return journal.once(action)
    finally:
        trace.journal = journal


def scope(name: str) -> AbstractContextManager[None]:
    """Mark the ops in a `with` block as those of one layer, for profiles and messages."""
    return changed(context, scope=name)


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is lockgrad's, NumPy's or Python's own, and so holds none of the user's code."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # A file of the user's may have the same name.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(sysconfig.get_path("stdlib"))
    return package in ("lockgrad", "numpy")


def user_line() -> str:
    """The file and line of the innermost caller outside the engine, NumPy and Python's own modules."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and is_library(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def untraceable(problem: str) -> TraceError:
    if context.python_state is not None:  # That counts only if the error is caught, and the trace goes on.
        context.python_state.note_unrepeatable(
            f"catches this error, which plain code would not meet: {problem}"
        )
    return TraceError(f"{user_line()}: {problem}")


def graph_of(trace: Trace, outputs: dict[str, Node]) -> Graph:
    """All that a finished trace needs to compute these outputs and its updates."""
    updates = {
        tensor: node
        for tensor, node in trace.updates.items()
        if node is not trace.states[tensor] and tensor not in trace.temporaries
    }
    graph = Graph(trace.nodes, trace.inputs, trace.states, updates, outputs)
    if not ancestors(graph.results) <= set(trace.nodes):
        raise untraceable(
            "the step uses a tensor that was kept from an earlier trace; keep state in an `nn.Buffer`"
        )
    return graph.pruned()

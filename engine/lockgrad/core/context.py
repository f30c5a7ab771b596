"""What the ops of one thread run under: its settings, and the trace that records them, if any."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar, cast

from numpy.typing import DTypeLike

from lockgrad.core.storage import EagerDevice
from lockgrad.errors import TraceError, user_line
from lockgrad.ir.dtypes import BOOL, FLOAT32, DType, supported
from lockgrad.ir.graph import Graph, StateKey, ancestors
from lockgrad.ir.node import Node, Placement, Role
from lockgrad.ir.ops.elementwise import AND, NOT, Merge
from lockgrad.ir.ops.op import Constant, Op, State

Result = TypeVar("Result")

MAX_PATHS = 64


class PythonWatcher(Protocol):
    """What tensors and traces need of `PythonState`, which watches the Python code that is being traced."""

    new_tensors: set[Any]

    def writes(self) -> dict[Any, Any]: ...
    def note_unrepeatable(self, action: str) -> None: ...


class _Context(threading.local):
    trace: "Trace | None" = None
    device: EagerDevice | None = None  # where eager ops run, if not on NumPy
    scope = ""  # with `role` and `placement`, the labels of the nodes that are traced now
    role: Role = "forward"
    placement: Placement = "device"
    records_gradients = True
    has_branched = False  # whether the innermost `forward` has met an `if` on a tensor, outside a trace
    default_float: DType = FLOAT32
    python_state: PythonWatcher | None = None
    # Inside a step, each tensor's `grad` lives here and not on the tensor, so that none outlasts the step.
    gradients: dict[Any, Any] | None = None


context = _Context()


@contextmanager
def changed(target: object, **values: object) -> Iterator[None]:
    """Set attributes of `target` for the length of a `with` block."""
    before = {name: getattr(target, name) for name in values}
    for name, value in values.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(target, name, value)


def no_grad() -> AbstractContextManager[None]:
    """Compute without recording gradients, in a `with` block or as a decorator."""
    return changed(context, records_gradients=False)


def enable_grad() -> AbstractContextManager[None]:
    """Record gradients again inside `no_grad`, in a `with` block or as a decorator."""
    return changed(context, records_gradients=True)


def default_float(dtype: DTypeLike) -> AbstractContextManager[None]:
    """Give new parameters, and tensors made from Python floats, this type inside a `with` block."""
    return changed(context, default_float=supported(dtype))


def scope(name: str) -> AbstractContextManager[None]:
    """Mark the ops in a `with` block as those of one layer, for profiles and messages."""
    return changed(context, scope=name)


@dataclass
class Journal:
    """What one path through a function did, so that another path can share its beginning.

    A function with an `if` on a tensor is run again for each path. Up to the `if`, that run gets
    the recorded results back, so the part before the branch is traced, and later computed, once.
    """

    events: list[Any] = field(default_factory=list)
    position: int = 0
    forks: list["Journal"] = field(default_factory=list)
    """The paths still to be traced: one for each `if` at which this path answered yes for the first time."""
    stored_before_branch: dict[Any, Any] | None = None
    """What the path had stored in Python objects when it met its first `if`."""

    @property
    def has_branched(self) -> bool:
        return any(isinstance(event, _Decision) for event in self.events[: self.position])


@dataclass(frozen=True)
class _Decision:
    """The journal's event for an `if` on a tensor."""

    answer: bool
    guard: Node
    gradients: dict[Any, Any]
    line: str


class Trace:
    """While it is entered, tensor ops are recorded here as nodes. Nothing is computed or allocated."""

    unrolls = False
    """Whether `accumulate` records each of its passes, where it would record a loop."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Node] = {}
        self.states: dict[StateKey, Node] = {}
        """Each tensor from outside that the trace read, as it was at the start."""
        self.updates: dict[StateKey, Node] = {}
        self.temporaries: set[StateKey] = set()
        """Those of the states that the traced code made for itself, and so would make anew at each run."""
        self.computed_outside: set[StateKey] = set()
        """The inputs that stand for a tensor whose history lies outside the trace."""
        self.guard: Node | None = None
        self.implied: dict[Node | None, frozenset[Node | None]] = {None: frozenset([None])}
        """For each guard, those that hold whenever it does."""
        self.journal: Journal | None = None
        self.differentiating: Node | None = None
        """During a backward pass: the forward node whose gradient is being recorded."""
        self._known: dict[tuple[Op, tuple[Node, ...], Node | None], Node] = {}

    def __enter__(self) -> Self:
        self._entered = changed(context, trace=self, gradients={})
        self._entered.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.__exit__(*error)

    def record(self, op: Op, *inputs: Node) -> Node:
        """The node of `op` in the current branch. The same op on the same inputs is the same node."""
        key = (op, inputs, self.guard if inputs else None)
        if key not in self._known:
            reached = self.implied[self.guard]
            if not isinstance(op, Merge) and any(node.guard not in reached for node in inputs):
                raise untraceable(
                    "this uses a tensor from a branch that may not have run; return it from there"
                )
            spec = op.spec(*(each.spec for each in inputs))
            node = Node(op, inputs, spec, key[2], context.scope, context.role, context.placement)
            self._known[key] = node
            self.nodes.append(node)
        return self._known[key]

    def holds(self, node: Node) -> bool:
        """Whether a traced tensor's node may be read as it is. In a loop's body, one from outside may not."""
        return True

    def read(self, tensor: StateKey) -> Node:
        """The present value of a tensor from outside the trace."""
        if tensor not in self.states:
            self.states[tensor] = self.record(State(len(self.states), tensor.spec))
        return self.updates.get(tensor) or self.states[tensor]

    def first_gradient(self, tensor: StateKey) -> Any:
        """A tensor's `grad` when the step begins."""
        return None

    def graph(self, outputs: dict[str, Node]) -> Graph:
        """All that the finished trace needs to compute these outputs and its updates."""
        updates = {
            tensor: node
            for tensor, node in self.updates.items()
            if node is not self.states[tensor] and tensor not in self.temporaries
        }
        graph = Graph(self.nodes, self.inputs, self.states, updates, outputs)
        if not ancestors(graph.results) <= set(self.nodes):
            raise untraceable(
                "the step uses a tensor that was kept from an earlier trace; keep state in an `nn.Buffer`"
            )
        return graph.pruned()

    def where_reached(self, value: Node, otherwise: Node) -> Node:
        """A node outside all branches: `value` if the current branch runs, else `otherwise`."""
        guard = self.guard
        if guard is None:
            return value
        with changed(self, guard=None):
            return self.record(Merge(), guard, value, otherwise)

    def split(self, condition: Node) -> tuple[Node, Node]:
        """The guards of the two branches that a boolean opens in the current one."""
        never = self.record(Constant(False, BOOL))
        taken, passed = (self.where_reached(node, never) for node in (condition, self.record(NOT, condition)))
        for guard in (taken, passed):
            self.implied[guard] = self.implied.get(guard, frozenset()) | self.implied[self.guard] | {guard}
        return taken, passed

    def joint_guard(self, guard: Node | None) -> Node | None:
        """A guard that holds where both `guard` and the current one do."""
        current = self.guard
        if current is None or current in self.implied[guard]:
            return guard
        if guard is None or guard in self.implied[current]:
            return current
        with changed(self, guard=None):
            joined = self.record(AND, current, guard)
        self.implied[joined] = self.implied[current] | self.implied[guard] | {joined}
        return joined

    def decide(self, condition: Callable[[], Node]) -> bool:
        """Answer an `if` on a tensor: yes when it is first met, which leaves a fork to trace with a no."""
        journal = self.journal
        if journal is None:
            raise untraceable(
                "an `if` on a tensor works only inside a module's `forward` or a compiled function"
            )

        def fork() -> _Decision:
            if len(journal.forks) >= MAX_PATHS:
                raise too_many_paths(user_line())
            taken, passed = self.split(condition())
            so_far, line = dict(context.gradients or {}), user_line()
            journal.forks.append(Journal([*journal.events, _Decision(False, passed, so_far, line)]))
            return _Decision(True, taken, so_far, line)

        if journal.stored_before_branch is None and context.python_state:
            journal.stored_before_branch = context.python_state.writes()
        decision = once(fork)
        if not isinstance(decision, _Decision):
            raise untraceable("the code before this `if` did other things when it was run again")
        self.guard, context.gradients = decision.guard, dict(decision.gradients)
        return decision.answer


def once(action: Callable[[], Result]) -> Result:
    """Do `action`, unless an earlier path through the function being traced has done it already."""
    trace = context.trace
    if trace is None or trace.journal is None:
        return action()
    journal, trace.journal = trace.journal, None
    try:
        if journal.position == len(journal.events):
            journal.events.append(action())
    finally:
        trace.journal = journal
    journal.position += 1
    return cast(Result, journal.events[journal.position - 1])


def untraceable(problem: str) -> TraceError:
    """The error for something that a trace cannot record, at the user's line."""
    if context.python_state is not None:  # That counts only if the error is caught, and the trace goes on.
        context.python_state.note_unrepeatable(
            f"catches this error, which plain code would not meet: {problem}"
        )
    return TraceError(f"{user_line()}: {problem}")


def too_many_paths(line: str) -> TraceError:
    return TraceError(
        f"{line}: this function has more than {MAX_PATHS} paths through its `if`s and loops on tensors; "
        "move each `if` into a module of its own, and give loops a fixed length"
    )

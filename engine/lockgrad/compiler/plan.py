"""The compiler's result: the kernels to launch, in order, and the buffers that they work on."""

from dataclasses import dataclass, replace

from lockgrad.compiler.fusion import Group, fuse, reads
from lockgrad.compiler.kernel import Kernel, Loop, Routine, merge_axes, stays_in_row, title
from lockgrad.compiler.layout import base_of
from lockgrad.compiler.legalize import ROUTINES, Legalize, written_table
from lockgrad.compiler.lowering import lower
from lockgrad.compiler.ops import Copy
from lockgrad.compiler.simplify import Simplify
from lockgrad.ir.dtypes import INT32, UINT8, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, Placement
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Op, State
from lockgrad.ir.ops.rows import CheckBounds, FirstOccurrence, ScatterAdd
from lockgrad.ir.ops.views import Fold

Buffer = Node
"""A buffer is known by the node that owns it: a state, an input, an output or a stored value."""


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Kernel
    arguments: tuple[Buffer, ...]
    """The same buffer may stand twice, as the old and the new value of a state."""
    writes: set[Buffer]
    row_wise: set[Buffer]
    """The buffers of which each of the kernel's rows touches only its own share."""
    guard: Buffer | None
    scope: str
    placement: Placement

    @property
    def writes_state(self) -> bool:
        return any(isinstance(buffer.op, State) for buffer in self.writes)

    @property
    def check(self) -> CheckBounds | None:
        """The check of ids that it makes. No other launch can fail."""
        op = self.kernel.op if isinstance(self.kernel, Routine) else None
        return op if isinstance(op, CheckBounds) else None

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(self.arguments if self.guard is None else (*self.arguments, self.guard)))

    def listing(self, note: str = "") -> str:
        """Its line in a printed schedule."""
        return listing(title(self.kernel), self.scope, "in a branch" * bool(self.guard), note)


def listing(what: str, *notes: str) -> str:
    return f"  {what:<64} {', '.join(filter(None, notes))}".rstrip()


@dataclass(frozen=True)
class LaunchPlan:
    graph: Graph
    """The rewritten graph. Its states, inputs and outputs own buffers; all others are scratch memory."""
    launches: list[Launch]

    @property
    def external(self) -> set[Buffer]:
        graph = self.graph
        return {*graph.states.values(), *graph.inputs.values(), *graph.outputs.values()}


def make_plan(traced: Graph) -> LaunchPlan:
    traced.refuse_tuples("the compiler")
    graph = Legalize().run(Simplify().run(traced))
    groups = [group for group in fuse(graph) if group.first.spec.size]
    stored = set(graph.results)
    for group in groups:
        stored |= {source for member in group.members for source, _ in reads(member)} - group.members.keys()
    lowered = [_lower(group, stored) for group in groups]
    homes, late = _updates_in_place(graph, lowered)
    for state, node in late.items():
        copy = node.derive(Copy(state), (node,), node.spec, None)
        homes[copy] = state
        lowered.append(_lower(Group({copy: None}, copy), {copy}))
    return LaunchPlan(graph, [_launch(each, homes) for each in lowered])


@dataclass(frozen=True)
class _Lowered:
    group: Group
    kernel: Kernel
    arguments: list[Node]


def _lower(group: Group, stored: set[Node]) -> _Lowered:
    node = group.first
    if not isinstance(node.op, ROUTINES):
        return _Lowered(group, *lower(group, stored))
    arguments = [*map(base_of, node.inputs), node]
    specs = [*(each.spec for each in node.inputs), node.spec]
    if isinstance(node.op, FirstOccurrence):  # A hash table that is at most a quarter full.
        specs.append(Spec((4 << node.spec.size.bit_length(),), INT32))
    elif isinstance(node.op, ForeignCalls):
        specs.append(Spec((node.op.scratch_bytes,), UINT8))
    arguments += [Node(Op(), (), scratch) for scratch in specs[len(arguments) :]]
    rows = node.shape[0] if isinstance(node.op, ScatterAdd | Fold) else 1
    return _Lowered(group, Routine(node.op, tuple(specs), rows), arguments)


def _updates_in_place(graph: Graph, lowered: list[_Lowered]) -> tuple[dict[Node, Buffer], dict[Buffer, Node]]:
    """The new values that can be written straight over their states, and those to be copied at the end."""
    made_in, last_read = {}, {}
    for position, each in enumerate(lowered):
        made_in.update(dict.fromkeys(each.group.members, position))
        last_read.update(dict.fromkeys(map(written_table, each.group.loads), position))
    homes, late = {}, {}
    for tensor, node in graph.updates.items():
        state = graph.states[tensor]
        if written_table(node) is state:
            continue
        made, read = made_in[node], last_read.get(state, -1)
        if read < made or (read == made and _reads_where_it_writes(lowered[made], state, node)):
            homes[node] = state
        else:
            late[state] = node
    return homes, late


def _reads_where_it_writes(lowered: _Lowered, state: Node, node: Node) -> bool:
    loop, arguments = lowered.kernel, lowered.arguments
    if not isinstance(loop, Loop):
        return False
    written = next(store for store in loop.stores if arguments[store.address.argument] is node)
    loads = (address for address in loop.loaded() if written_table(arguments[address.argument]) is state)
    same_place = all(replace(each, argument=written.address.argument) == written.address for each in loads)
    guard = lowered.group.first.guard
    return same_place and written.reduction is None and (guard is None or base_of(guard) is not state)


def _launch(lowered: _Lowered, homes: dict[Node, Buffer]) -> Launch:
    def home(node: Node) -> Buffer:
        return homes.get(node) or written_table(node)

    kernel, first = lowered.kernel, lowered.group.first
    arguments = tuple(map(home, lowered.arguments))
    if isinstance(kernel, Loop):
        writes = {arguments[store.address.argument] for store in kernel.stores}
        used = ((arguments[address.argument], address) for address in kernel.addresses())
        strays = {buffer for buffer, address in used if not stays_in_row(kernel, address, buffer.spec.size)}
        row_wise = set(arguments) - strays
        kernel = merge_axes(kernel)
    else:
        writes = set(arguments[len(first.inputs) :])
        row_wise = set(arguments) if isinstance(first.op, Fold) else writes if kernel.rows > 1 else set()
    guard = home(base_of(first.guard)) if first.guard else None
    return Launch(kernel, arguments, writes, row_wise, guard, first.scope, first.placement)

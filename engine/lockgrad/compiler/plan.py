"""The compiler's result: the kernels to launch, in order, and the buffers that they work on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lockgrad.compiler.attention import attention_in_blocks, lower_attention
from lockgrad.compiler.convolutions import SimplifyConvolutions
from lockgrad.compiler.fusion import Group, fuse, reads
from lockgrad.compiler.hoisting import Hoist
from lockgrad.compiler.kernel import Kernel, Loop, Routine, merge_axes, stays_in_row, title
from lockgrad.compiler.layout import base_of
from lockgrad.compiler.legalize import ROUTINES, Legalize, with_own_results, written_table
from lockgrad.compiler.lowering import lower
from lockgrad.compiler.ops import Attention, Copy
from lockgrad.compiler.recompute import with_recomputation
from lockgrad.compiler.simplify import Simplify
from lockgrad.compiler.tokens import with_tokens_as_rows
from lockgrad.compiler.winograd import WinogradTransform
from lockgrad.ir.dtypes import INT32, UINT8, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, Placement, Role, TupleItem, TupleOp
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.lines import LineOp
from lockgrad.ir.ops.op import Op, State
from lockgrad.ir.ops.rows import CheckBounds, FirstOccurrence, ScatterAdd
from lockgrad.ir.ops.views import Fold
from lockgrad.ir.rewrite import items_of
from lockgrad.ir.scan import Iterations, Scan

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
    role: Role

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


@dataclass(frozen=True, eq=False)
class ScanLaunch:
    """Launches that are repeated for each row. Its carries are buffers that they update in place."""

    iterations: Iterations
    launches: list["Launch | ScanLaunch"]
    rows: dict[Buffer, Buffer]
    """The buffers that are the present row of another, each with that other."""
    guard: Buffer | None
    scope: str
    buffers: list[Buffer]
    """The buffers from outside that it uses, which must last from its first iteration to its last."""

    def listing(self) -> str:
        """Its line in a printed schedule."""
        return listing(f"scan of {self.iterations.length}", self.scope, "in a branch" * bool(self.guard))


def kernel_launches(launches: Iterable[Launch | ScanLaunch]) -> Iterator[Launch]:
    """Each launch of a kernel once, those within scans included."""
    for launch in launches:
        yield from kernel_launches(launch.launches) if isinstance(launch, ScanLaunch) else [launch]


def scan_launches(launches: Iterable[Launch | ScanLaunch]) -> Iterator[ScanLaunch]:
    for launch in launches:
        if isinstance(launch, ScanLaunch):
            yield from (launch, *scan_launches(launch.launches))


def listing(what: str, *notes: str) -> str:
    return f"  {what:<64} {', '.join(filter(None, notes))}".rstrip()


@dataclass(frozen=True)
class LaunchPlan:
    graph: Graph
    """The rewritten graph. Its states, inputs and outputs own buffers; all others are scratch memory."""
    launches: list[Launch | ScanLaunch]

    @property
    def external(self) -> set[Buffer]:
        graph = self.graph
        return {*graph.states.values(), *graph.inputs.values(), *graph.outputs.values()}


def make_plan(traced: Graph, *, for_cpu: bool = False) -> LaunchPlan:
    """Only the CPU back end has kernels for Winograd's transforms and for attention in blocks."""
    traced.refuse_tuples("the compiler", but=Scan)
    graph = SimplifyConvolutions(for_cpu).run(traced)
    if any(isinstance(node.op, Scan) for node in graph.nodes):
        graph = Simplify().run(Hoist().run(graph))
    if for_cpu:
        graph = attention_in_blocks(with_tokens_as_rows(graph))
    graph = with_recomputation(Legalize().run(graph))
    return LaunchPlan(graph, _launches(graph, {}, in_loop=False))


@dataclass(frozen=True)
class _Lowered:
    group: Group
    kernel: Kernel | None
    """None for a scan, and for the nodes that stand for its results."""
    arguments: list[Node]
    results: Sequence[Node] = ()
    """The arguments that a routine writes."""
    row_wise: Sequence[Node] = ()
    """Those of which each of a routine's rows touches only its own share."""


def _launches(graph: Graph, outer: Mapping[Node, Buffer], *, in_loop: bool) -> list[Launch | ScanLaunch]:
    """A graph's launches. `outer` has the buffers from outside that a scan's body knows by other nodes."""
    groups = [group for group in fuse(graph) if group.first.spec.size or isinstance(group.first.op, TupleOp)]
    stored = set(graph.results)
    for group in groups:
        stored |= {source for member in group.members for source, _ in reads(member)} - group.members.keys()
    lowered = [_lower(group, graph, stored, in_loop) for group in groups]
    homes, late = _updates_in_place(graph, lowered)
    for state, node in late.items():
        lowered.append(_copy(node))
        homes[lowered[-1].group.first] = state
    homes = {node: outer.get(home, home) for node, home in homes.items()} | dict(outer)
    launches: list[Launch | ScanLaunch] = []
    for each in lowered:
        if each.kernel:
            launches.append(_launch(each, homes))
        elif isinstance((node := each.group.first).op, Scan):
            launches += _scan_launches(node, _results(node, graph), homes)
    return launches


def _scan_launches(
    node: Node, results: list[Node], homes: Mapping[Node, Buffer]
) -> list[Launch | ScanLaunch]:
    """The launches that give a scan's carries their first values, and then the scan's own."""
    op = node.op
    assert isinstance(op, Scan)
    ports, outputs = [*op.body.inputs.values()], [*op.body.outputs.values()]
    carries, stacks = results[: op.carried], results[op.carried :]
    firsts = [
        (_copy(first, node.guard), carry)
        for first, carry in zip(node.inputs, carries, strict=False)
        if carry.spec.size
    ]
    launches: list[Launch | ScanLaunch] = [
        _launch(copy, {**homes, copy.group.first: to}) for copy, to in firsts
    ]

    # To the body, its carries are states, and the rows that it stacks are outputs.
    states = dict(enumerate(ports[: op.carried]))
    stacked = {str(position): output for position, output in enumerate(outputs[op.carried :])}
    body = with_own_results(
        Graph(op.body.nodes, {}, states, dict(zip(states, outputs, strict=False)), stacked)
    )
    given = [*carries, *(_home(base_of(each), homes) for each in node.inputs[op.carried :])]
    outer = dict(zip(ports, given, strict=True))
    rows = {port: outer.pop(port) for port in ports[op.carried : op.first_shared]}
    rows |= zip(body.outputs.values(), stacks, strict=True)
    guard = node.guard and _home(base_of(node.guard), homes)
    buffers = [*given, *stacks, *([guard] if guard else [])]
    inner = _launches(body, outer, in_loop=not op.iterations.saves_memory)
    rows = {row: whole for row, whole in rows.items() if row.spec.size}
    return [*launches, ScanLaunch(op.iterations, inner, rows, guard, node.scope, buffers)]


def _copy(node: Node, guard: Node | None = None) -> _Lowered:
    copy = node.derive(Copy(object()), (node,), node.spec, guard)
    group = Group({copy: None}, copy)
    return _Lowered(group, *lower(group, {copy}))


def _results(node: Node, graph: Graph) -> list[Node]:
    """A buffer for each result of an op that has several, whether or not anything reads it."""
    assert isinstance(node.op, TupleOp)
    items = {index: item for item, index in items_of(node, graph).items()}
    specs = node.op.specs(*(each.spec for each in node.inputs))
    return [items.get(index) or Node(Op(), (), spec) for index, spec in enumerate(specs)]


def _lower(group: Group, graph: Graph, stored: set[Node], in_loop: bool) -> _Lowered:
    node = group.first
    if isinstance(node.op, Scan | TupleItem):
        return _Lowered(group, None, [])
    if isinstance(node.op, Attention):
        results = _results(node, graph)
        routine, arguments, row_wise = lower_attention(node, results)
        return _Lowered(group, routine, arguments, results, row_wise)
    if not isinstance(node.op, ROUTINES):
        return _Lowered(group, *lower(group, stored, in_loop))
    arguments = [*map(base_of, node.inputs), node]
    specs = [*(each.spec for each in node.inputs), node.spec]
    if isinstance(node.op, FirstOccurrence):  # A hash table that is at most a quarter full.
        specs.append(Spec((4 << node.spec.size.bit_length(),), INT32))
    elif isinstance(node.op, ForeignCalls):
        specs.append(Spec((node.op.scratch_bytes,), UINT8))
    arguments += [Node(Op(), (), scratch) for scratch in specs[len(arguments) :]]
    reads_by_row = isinstance(node.op, Fold | LineOp | WinogradTransform)
    rows = node.shape[0] if reads_by_row or isinstance(node.op, ScatterAdd) else 1
    results = arguments[len(node.inputs) :]
    row_wise = arguments if reads_by_row else results if rows > 1 else []
    return _Lowered(group, Routine(node.op, tuple(specs), rows), arguments, results, row_wise)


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


def _home(node: Node, homes: Mapping[Node, Buffer]) -> Buffer:
    return homes.get(node) or homes.get(table := written_table(node), table)


def _launch(lowered: _Lowered, homes: Mapping[Node, Buffer]) -> Launch:
    kernel, first = lowered.kernel, lowered.group.first
    assert kernel is not None
    arguments = tuple(_home(node, homes) for node in lowered.arguments)
    if isinstance(kernel, Loop):
        writes = {arguments[store.address.argument] for store in kernel.stores}
        used = ((arguments[address.argument], address) for address in kernel.addresses())
        strays = {buffer for buffer, address in used if not stays_in_row(kernel, address, buffer.spec.size)}
        row_wise = set(arguments) - strays
        kernel = merge_axes(kernel)
    else:
        writes, row_wise = ({_home(x, homes) for x in each} for each in (lowered.results, lowered.row_wise))
    guard = _home(base_of(first.guard), homes) if first.guard else None
    return Launch(kernel, arguments, writes, row_wise, guard, first.scope, first.placement, first.role)

"""One rank's graph: each op on that rank's pieces, and each pack of transfers as one collective."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from lockgrad.compiler.ops import lowest
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import BOOL, INT64, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import SUBTRACT, Cast, Merge
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Constant, Op, State
from lockgrad.ir.ops.reductions import Max
from lockgrad.ir.ops.rows import CheckBounds, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Pad, Reshape, Slice
from lockgrad.ir.rewrite import Rewriter, items_of
from lockgrad.ir.scan import OpenScan, Scan
from lockgrad.shard.collectives import Message, Pack, message_for, packed
from lockgrad.shard.propagation import Placed
from lockgrad.shard.transfers import Transfer, communicates

LAST_TURN = "last collective"
"""An output that depends on every collective, so that no rank drops one whose result it does not need."""


def localize(
    placed: Placed, packs: list[Pack], rank: int, piece_of: Callable[[Tensor], Tensor]
) -> tuple[Graph, dict[Tensor, Message]]:
    """One rank's graph, and its messages, each by the state that must hold the address of its calls."""
    localizer, whole = _Localizer(placed, rank), placed.graph
    for pack in packs:
        localizer.visit(pack)
    new = localizer.new
    held = {tensor: piece_of(tensor) for tensor, node in whole.states.items() if new[node].spec.size}
    graph = Graph(
        localizer.nodes,
        {name: new[node] for name, node in whole.inputs.items() if node.spec.size},
        {piece: new[whole.states[tensor]] for tensor, piece in held.items()} | localizer.tables,
        {held[tensor]: new[node] for tensor, node in whole.updates.items() if tensor in held},
        {name: new[node] for name, node in whole.outputs.items()} | localizer.last_turn(),
    )
    return graph.pruned(), localizer.messages


class _Localizer(Rewriter):
    def __init__(self, placed: Placed, rank: int, root: "_Localizer | None" = None) -> None:
        """`root` is the step's own, if this one is for the body of a scan."""
        super().__init__()
        self.placed, self.rank = placed, rank
        self._root: _Localizer = root or self
        self.new: dict[Node, Node] = {}
        self.tables: dict[Tensor, Node] = {}
        self.messages: dict[Tensor, Message] = {}
        self._numbers = itertools.count(-1, -1)
        self._checks = {x.inputs[0]: x for x in placed.graph.nodes if isinstance(x.op, CheckBounds)}
        self._turns: list[Node] = []
        """What the next collective must wait for: the last one, or the check of ids that took its turn."""

    def visit(self, pack: Pack) -> None:
        node = pack[0]
        self.guard, self.current = node.guard and self.new[node.guard], node
        if communicates(node):
            self._collective(pack)
        elif isinstance(node.op, Scan):
            self._scan(node, node.op)
        elif node not in self.new:
            self.new[node] = self._local(node, [self.new[source] for source in node.inputs])

    def last_turn(self) -> dict[str, Node]:
        if not self._turns:
            return {}
        last = self._turns[-1]
        self.guard = last.guard
        flat = self.reshape(last, (last.spec.size,))
        flag = self.add(Cast(BOOL), self.reshape(self.add(Slice((0,), (1,)), flat), ()))
        self.guard = None
        return {LAST_TURN: self.add(Merge(), last.guard, flag, last.guard) if last.guard else flag}

    def _scan(self, node: Node, op: Scan) -> None:
        body, ports = _Localizer(self.placed.within(op), self.rank, self._root), [*op.body.inputs.values()]
        inputs = [self.new[source] for source in node.inputs]
        pieces = (
            Spec(self.placed.box(port, self.rank).shape, port.dtype) for port in ports[: op.first_shared]
        )
        stand_ins = [Node(Op(), (), piece) for piece in pieces]
        body.new, body._turns = (
            dict(zip(ports, stand_ins + inputs[op.first_shared :], strict=True)),
            self._turns,
        )
        for pack in packed(body.placed):
            body.visit(pack)
        outputs = [body.new[each] for each in op.body.outputs.values()]
        # The loop's collectives take one turn among the step's.
        turns = [*body.last_turn().values()] if body._turns is not self._turns else []
        carries = dict(zip(stand_ins[: op.carried], outputs, strict=False))
        loop = OpenScan(
            op.iterations, body.nodes, carries, stand_ins[op.carried :], outputs[op.carried :] + turns
        )
        results = self.emit_scan(loop, dict(zip(stand_ins, inputs, strict=False)), [*carries])
        for item, index in items_of(node, self.placed.graph).items():
            self.new[item] = results[
                (False, stand_ins[index]) if index < op.carried else (True, outputs[index])
            ]
        self._turns = [results[True, turn] for turn in turns] or self._turns

    def _local(self, node: Node, inputs: list[Node]) -> Node:
        op, box = node.op, self.placed.box(node, self.rank)
        if not box.size or not all(each.spec.size for each in inputs):
            if isinstance(op, Scatter):
                return inputs[0]
            fill = Constant(lowest(node.dtype) if isinstance(op, Max) else 0, node.dtype)
            return self.add(Broadcast(box.shape), self.add(fill))
        if isinstance(op, Take | Scatter | ScatterAdd):
            table = box if isinstance(op, ScatterAdd) else self.placed.box(node.inputs[0], self.rank)
            if first_row := table.starts[0]:
                inputs[1] = self.add(SUBTRACT, inputs[1], self.add(Constant(first_row, inputs[1].dtype)))
        if isinstance(op, Transfer):
            op = Slice(*self.placed.box(node.inputs[0], self.rank).overlap(box))
        made = self.add(_resized(op, Spec(box.shape, node.dtype)), *inputs)
        assert made.shape == box.shape, (node, made)
        return made

    def _collective(self, pack: Pack) -> None:
        given = [piece for node in pack if (piece := self.new[node.inputs[0]]).spec.size]
        message = message_for(pack, self.placed.mesh, self.rank, len(given) + len(self._turns))
        table = Tensor(Deferred.filled(Spec((), INT64), 0))
        root = self._root
        root.tables[table], root.messages[table] = root.add(State(next(root._numbers), table.spec)), message
        calls = ForeignCalls(Spec((max(message.starts[-1], 1),), message.dtype), message.scratch_bytes)
        flat = self.add(calls, root.tables[table], *given, *self._turns)
        self._turns = [flat]
        for node, start in zip(pack, message.starts, strict=False):
            box = self.placed.box(node, self.rank)
            piece = flat if flat.shape == (box.size,) else self.add(Slice((start,), (box.size,)), flat)
            self.new[node] = self.reshape(piece, box.shape)
        if message.kind == "check" and pack[0].spec.size:
            check = self._checks[pack[0]]
            self._turns = [self.add(check.op, self.new[pack[0]])]
            self.new[check] = self._turns[0]


def _resized(op: Op, piece: Spec) -> Op:
    match op:
        case Reshape() | Broadcast() | Slice() | Pad():
            return replace(op, shape=piece.shape)
        case ScatterAdd():
            return ScatterAdd(piece.shape[0])
        case State():
            return replace(op, given=piece)
    return op

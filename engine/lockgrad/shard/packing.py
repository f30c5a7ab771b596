"""Putting the transfers into one order that every rank keeps, with small ones packed into one call."""

from collections import defaultdict
from collections.abc import Iterable

from lockgrad.core.ops.reductions import Einsum
from lockgrad.core.ops.rows import PutRows
from lockgrad.core.ops.views import View
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph
from lockgrad.shard.placing import Placed
from lockgrad.shard.transfers import Transfer

_PACK_BYTES = 8 << 20  # Beyond this, latency is nothing beside the copying that packing takes.

Pack = tuple[Node, ...]
"""One op, or transfers of one kind that go as one collective."""


def communicates(node: Node) -> bool:
    return isinstance(node.op, Transfer) and node.op.kind != "slice"


def packed(placed: Placed) -> list[Pack]:
    """The graph's own order, but that scalars and transfers wait until something needs them.

    A transfer then takes along all of its kind whose inputs are only cheap ops away.
    """
    packer = _Packer(placed)
    for node in placed.graph.nodes:
        if node.spec.size > 1 and not communicates(node):
            packer.emit([node])
    packer.emit(placed.graph.nodes)
    return packer.packs


class _Packer:
    def __init__(self, placed: Placed) -> None:
        self.placed = placed
        self.packs: list[Pack] = []
        self._order = {node: position for position, node in enumerate(placed.graph.nodes)}
        self._needs = _with_readers_first(placed.graph)
        self._users = defaultdict(list)
        for node, needs in self._needs.items():
            for source in needs:
                self._users[source].append(node)
        self._done: set[Node] = set()
        self._waits = {node: len(needs) for node, needs in self._needs.items()}
        """For how many of its sources a node still waits on a collective or a product."""
        self._ready: dict[object, dict[Node, None]] = defaultdict(dict)
        self._release([node for node, needs in self._needs.items() if not needs])

    def emit(self, nodes: Iterable[Node]) -> None:
        for node in self._missing(nodes):
            if node in self._done:
                continue
            pack = self._take_ready(node) if communicates(node) else (node,)
            if len(pack) > 1:
                self.emit(source for each in pack for source in self._needs[each])
            self.packs.append(pack)
            self._done.update(pack)
            if _holds_up(node):
                self._release(list(pack))

    def _missing(self, nodes: Iterable[Node]) -> list[Node]:
        found = set(nodes) - self._done
        pending = list(found)
        while pending:
            fresh = self._needs[pending.pop()] - self._done - found
            found |= fresh
            pending += fresh
        return sorted(found, key=self._order.__getitem__)

    def _take_ready(self, first: Node) -> Pack:
        ready = self._ready[_kind(first)]
        del ready[first]
        pack, room = [first], _PACK_BYTES - self._bytes(first)
        for node in list(ready) if room > 0 else ():
            if (size := self._bytes(node)) <= room:
                pack.append(node)
                room -= size
                del ready[node]
        return tuple(pack)

    def _release(self, nodes: list[Node]) -> None:
        while nodes:
            for user in self._users[nodes.pop()]:
                self._waits[user] -= 1
                if self._waits[user] == 0 and communicates(user):
                    self._ready[_kind(user)][user] = None
                elif self._waits[user] == 0 and not _holds_up(user):
                    nodes.append(user)

    def _bytes(self, node: Node) -> int:
        layouts = (self.placed.layouts[each] for each in (node, *node.inputs))
        return max(self.placed.mesh.box(node.shape, each).size for each in layouts) * node.dtype.itemsize


def _holds_up(node: Node) -> bool:
    return communicates(node) or isinstance(node.op, Einsum)


def _kind(node: Node) -> object:
    assert isinstance(node.op, Transfer)
    return node if node.op.kind == "check" else (node.op.kind, node.op.axes, node.dtype, node.guard)


def _with_readers_first(graph: Graph) -> dict[Node, set[Node]]:
    """What each node needs. One that replaces rows in place also waits for those that read the old ones."""
    needs: dict[Node, set[Node]] = {}
    readers: dict[Node, list[Node]] = defaultdict(list)
    bases: dict[Node, Node] = {}
    for node in graph.nodes:
        needs[node] = set(node.needs)
        is_view = isinstance(node.op, View | Transfer) and not communicates(node)
        bases[node] = bases[node.inputs[0]] if is_view else node
        if node.op == PutRows(in_place=True):
            needs[node].update(readers[bases[node.inputs[0]]])
        for source in node.inputs:
            readers[bases[source]].append(node)
    return needs

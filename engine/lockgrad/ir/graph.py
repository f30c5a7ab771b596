"""The graph of one step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from lockgrad.errors import LockgradError
from lockgrad.ir.node import Node, TupleOp

StateKey: TypeAlias = Any
"""What holds a value from step to step. It is a `Tensor`, but a graph uses it only as a key."""


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    """Each after all that it needs, in the order in which the step's code made them."""
    inputs: dict[str, Node]
    states: dict[StateKey, Node]
    """The tensors that outlive the step, each with the node that reads it."""
    updates: dict[StateKey, Node]
    """What the step leaves in those of them that it changes."""
    outputs: dict[str, Node]

    @property
    def results(self) -> list[Node]:
        return [*self.outputs.values(), *self.updates.values()]

    def pruned(self) -> "Graph":
        """This graph without the nodes, inputs and states that no result needs."""
        live = ancestors([*self.results, *(self.states[tensor] for tensor in self.updates)])
        return Graph(
            [node for node in self.nodes if node in live],
            {name: node for name, node in self.inputs.items() if node in live},
            {tensor: node for tensor, node in self.states.items() if node in live},
            self.updates,
            self.outputs,
        )

    def users(self) -> dict[Node, list[Node]]:
        """For each node, the distinct nodes that need it."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.needs):
                users[source].append(node)
        return users

    def refuse_tuples(self, consumer: str) -> None:
        """Raise if an op has several results, for a consumer that has no rule for any such op."""
        for node in self.nodes:
            if isinstance(node.op, TupleOp):
                raise LockgradError(
                    f"{node.scope or 'the step'} uses the op `{node.op}`, which has several results; "
                    f"{consumer} has no rule for it, so use graph mode on one CPU"
                )

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            kind = "tuple" if isinstance(node.op, TupleOp) else node.spec
            line = f"{names[node]}: {kind} = {node.op}({', '.join(names[each] for each in node.inputs)})"
            line += f" if {names[node.guard]}" if node.guard else ""
            lines.append(line + (f"  # {node.scope}" if node.scope else ""))
        lines += [
            f"update {names[self.states[tensor]]} = {names[new]}" for tensor, new in self.updates.items()
        ]
        lines += [f"output {name} = {names[node]}" for name, node in self.outputs.items()]
        return "\n".join(lines) + "\n"


def ancestors(nodes: Iterable[Node], sources: Callable[[Node], Iterable[Node]] | None = None) -> set[Node]:
    """These nodes and all that they need, or all that `sources` leads to from them."""
    found = set(nodes)
    pending = list(found)
    while pending:
        node = pending.pop()
        fresh = [source for source in (sources(node) if sources else node.needs) if source not in found]
        found.update(fresh)
        pending += fresh
    return found

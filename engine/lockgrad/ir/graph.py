"""The graph of one step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent
from typing import Any, TypeAlias

from lockgrad.errors import LockgradError
from lockgrad.ir.dtypes import Array
from lockgrad.ir.node import Node, TupleOp

StateKey: TypeAlias = Any
"""What holds a value from step to step. It is a `Tensor`, but a graph uses it only as a key."""

Compute = Callable[[Node, list[Any]], Any]
"""Gives a node's value from those of its inputs. An input from a branch that was skipped is `None`."""


def compute_node(node: Node, operands: list[Any]) -> Any:
    return node.op.compute(*operands)


@dataclass(frozen=True, eq=False)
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

    @cached_property
    def last_needed(self) -> dict[Node, list[Node]]:
        """For each node, the values that can be dropped once it is computed."""
        kept = set(self.results)
        finished: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node, users in self.users().items():
            if users and node not in kept:
                finished[users[-1]].append(node)
        return finished

    def evaluate(
        self,
        given: Mapping[Node, Array],
        compute: Compute = compute_node,
        watch: Callable[[Node, Mapping[Node, Array]], None] | None = None,
    ) -> dict[Node, Array]:
        """The results' values, from those of the inputs and states. `watch` sees each node once computed."""
        values = dict(given)
        for node, finished in self.last_needed.items():
            if node not in values and (node.guard is None or values[node.guard]):
                values[node] = compute(node, [*map(values.get, node.inputs)])
                if watch:
                    watch(node, values)
            for each in finished:
                values.pop(each, None)
        return values

    def refuse_tuples(self, consumer: str, but: type[TupleOp]) -> None:
        """Raise if an op has several results, but for the one kind for which the consumer has a rule."""
        for node in self.nodes:
            if isinstance(node.op, TupleOp) and not isinstance(node.op, but):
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
            if isinstance(body := getattr(node.op, "body", None), Graph):
                lines.append(indent(str(body), "    ").rstrip())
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

"""The graph of one step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lockgrad.core.branches import every_path
from lockgrad.core.tensor import Tensor, as_tensor
from lockgrad.core.tracing import Node, Trace, untraceable
from lockgrad.ir.dtypes import Spec

StepFunction = Callable[..., Mapping[str, Tensor]]


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    """Each after all that it needs, in the order in which the step's code made them."""
    inputs: dict[str, Node]
    states: dict[Tensor, Node]
    """The tensors that outlive the step, each with the node that reads it."""
    updates: dict[Tensor, Node]
    """What the step leaves in those of them that it changes."""
    outputs: dict[str, Node]

    @property
    def results(self) -> list[Node]:
        return [*self.outputs.values(), *self.updates.values()]

    def pruned(self) -> "Graph":
        """Without the nodes, inputs and states that no result needs."""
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

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            line = f"{names[node]}: {node.spec} = {node.op}({', '.join(names[each] for each in node.inputs)})"
            line += f" if {names[node.guard]}" if node.guard else ""
            lines.append(line + (f"  # {node.scope}" if node.scope else ""))
        lines += [
            f"update {names[self.states[tensor]]} = {names[new]}" for tensor, new in self.updates.items()
        ]
        lines += [f"output {name} = {names[node]}" for name, node in self.outputs.items()]
        return "\n".join(lines) + "\n"


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """These nodes and all that they need."""
    found = set(nodes)
    pending = list(found)
    while pending:
        fresh = [source for source in pending.pop().needs if source not in found]
        found.update(fresh)
        pending += fresh
    return found


def trace_step(function: StepFunction, specs: Mapping[str, Spec], trace: Trace | None = None) -> Graph:
    """Record what `function` does to inputs of these shapes and types."""
    with trace or Trace() as trace:
        inputs = {name: trace.placeholder(name, *spec) for name, spec in specs.items()}
        results = every_path(lambda: dict(function(**inputs)))
        outputs = {name: as_tensor(result).node for name, result in results.items()}
    return graph_of(trace, outputs)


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

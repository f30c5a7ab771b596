"""Graph mode: the traced step on eager mode's kernels, and so equal to it bit for bit."""

from collections.abc import Mapping

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph
from lockgrad.graph.program import StepwiseProgram


def last_needed(graph: Graph) -> dict[Node, list[Node]]:
    """For each node, the values that can be dropped once it is computed."""
    kept = set(graph.results)
    finished: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node, users in graph.users().items():
        if users and node not in kept:
            finished[users[-1]].append(node)
    return finished


class Interpreter(StepwiseProgram):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._last_needed = last_needed(graph)

    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        graph = self.graph
        values = {node: inputs[name] for name, node in graph.inputs.items()}
        for tensor, node in graph.states.items():
            values[node] = tensor.writable_array() if tensor in graph.updates else tensor.array
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                if node not in values and (node.guard is None or values[node.guard]):
                    values[node] = node.op.compute(*map(values.get, node.inputs))
                for finished in self._last_needed[node]:
                    values.pop(finished, None)
        for tensor, node in graph.updates.items():
            if values[node] is not tensor.array:  # as it is, if rows were replaced in place
                tensor.assign(values[node])
        return {name: values[node] for name, node in graph.outputs.items()}

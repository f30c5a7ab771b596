"""`Program`, which every mode makes of a step, and the two programs that run op by op on NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from lockgrad.core.context import changed, context
from lockgrad.core.tensor import Tensor, as_tensor
from lockgrad.core.tracing import StepFunction
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node

Watcher = Callable[[Node, Mapping[Node, Array]], None]

_FIRST = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Indexed:
    """An input for a series of steps: step i gets `array[order[i]]`, which is not copied."""

    array: Array
    order: Array
    lasting: bool = False
    """A promise that the array never changes, so that a GPU may keep its copy from call to call."""

    @property
    def spec(self) -> Spec:
        return Spec(self.array.shape[1:], self.array.dtype)


class Program(ABC):
    """A step that is ready to run on one device."""

    @abstractmethod
    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        """Run `count` steps. Each output gets a first axis that counts them."""

    def run_once(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run one step. Its outputs are new arrays."""
        series = {name: Indexed(array[np.newaxis], _FIRST) for name, array in inputs.items()}
        return {name: values[0, ...] for name, values in self.run(series, 1).items()}

    def claim_memory(self) -> None:  # noqa: B027 (most programs have none to claim)
        """Have the system hand over the pages that a step works in now, and not during the first one."""


class StepwiseProgram(Program):
    """A program that comes back to Python after each step."""

    @abstractmethod
    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]: ...

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        steps = []
        for step in range(count):
            given = {name: np.asarray(series.array[series.order[step]]) for name, series in inputs.items()}
            steps.append({name: np.array(value) for name, value in self.run_one(given).items()})
        return {name: np.stack([outputs[name] for outputs in steps]) for name in steps[0]}


class EagerProgram(StepwiseProgram):
    """Eager mode: the step's own Python code."""

    def __init__(self, function: StepFunction) -> None:
        self.function = function

    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with changed(context, gradients={}):
            given = {name: Tensor(array, name=name, copy=False) for name, array in inputs.items()}
            results = self.function(**given)
        return {name: as_tensor(result).array for name, result in results.items()}


class Interpreter(StepwiseProgram):
    """Graph mode: the traced step on eager mode's kernels, and so equal to it bit for bit."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run_one(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values = self.evaluate(inputs)
        for tensor, node in self.graph.updates.items():
            if values[node] is not tensor.array:  # as it is, if rows were replaced in place
                tensor.assign(values[node])
        return {name: values[node] for name, node in self.graph.outputs.items()}

    def evaluate(self, inputs: Mapping[str, Array], watch: Watcher | None = None) -> dict[Node, Array]:
        """The values of the graph's results. `watch` sees each node once it is computed."""
        graph = self.graph
        values = {node: inputs[name] for name, node in graph.inputs.items()}
        for tensor, node in graph.states.items():
            values[node] = tensor.writable_array() if tensor in graph.updates else tensor.array
        with np.errstate(all="ignore"):
            return graph.evaluate(values, watch=watch)

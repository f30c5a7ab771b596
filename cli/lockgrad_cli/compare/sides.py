"""One side of a comparison: a job that can be put in a state, stepped and read."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.graph import Graph, ancestors
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.op import Constant
from lockgrad.ir.ops.views import Broadcast
from lockgrad.step import Example, Step
from lockgrad_cli.train.observer import Chunk
from lockgrad_cli.train.trainer import Trainer

Tensors = Mapping[str, Array]

RATE = "lr"
GRADIENT = " gradient"
"""After a parameter's name, this names its gradient."""


@dataclass(frozen=True)
class Snapshot:
    """All that a job's next step depends on, as plain data."""

    steps_done: int
    schedule: Mapping[str, Any]
    tensors: Tensors
    """Whole arrays, under the names that they have in a checkpoint."""


class Side(ABC):
    """A job to step and to read. Only plain data passes these calls, so it may live in other processes."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """A copy of the state, which later steps leave as it is."""

    @abstractmethod
    def load(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def advance(self, count: int) -> Chunk:
        """Run the next `count` steps, in as few calls as a run would."""


class LocalSide(Side):
    """A side in this process: the very `Trainer` that `trainer run` steps, unless it is instrumented."""

    def __init__(self, trainer: Trainer, *, instrumented: bool) -> None:
        self._trainer = trainer
        self._state = trainer.state.tensors()
        if instrumented:
            trainer.step = InstrumentedStep(trainer)
        trainer.check()
        trainer.load_initial_weights()
        for example in trainer.example_inputs():
            trainer.step.prepare(**example)

    def snapshot(self) -> Snapshot:
        whole = self._trainer.sharded.rows
        tensors = {name: np.array(whole(tensor)[()]) for name, tensor in self._state.items()}
        return Snapshot(self._trainer.state.steps, self._trainer.state.schedule.state(), tensors)

    def load(self, snapshot: Snapshot) -> None:
        self._trainer.state.steps = snapshot.steps_done
        self._trainer.state.schedule.load_state(snapshot.schedule)
        for name, tensor in self._state.items():
            self._trainer.sharded.load(tensor, snapshot.tensors[name])

    def advance(self, count: int) -> Chunk:
        return self._trainer.advance(count)


class InstrumentedStep(Step):
    """A train step that also gives its gradients and what passes between its layers.

    More outputs mean other kernels, so it never judges a step. It only locates a difference already found.
    """

    def __init__(self, trainer: Trainer) -> None:
        plain, parameters = trainer.step, trainer.model.trainable()

        def with_gradients(**inputs: Tensor) -> dict[str, Tensor]:
            results = {**plain.function(**inputs), RATE: inputs["rate"]}
            for name, parameter in parameters.items():
                if not isinstance(gradient := parameter.grad, Tensor | None):
                    gradient = gradient.coalesced().rows
                if gradient is not None:
                    results[name + GRADIENT] = gradient
            return results

        # Eager mode has no graph to add outputs to, and graph mode has its bits.
        mode = "graph" if plain.settings.mode == "eager" else plain.settings.mode
        super().__init__(with_gradients, dataclasses.replace(plain.settings, mode=mode))

    def trace(self, /, **example: Example) -> Graph:
        graph = super().trace(**example)
        inner: dict[str, Node] = {}
        for name, node in _between_layers(graph):
            numbered = (f"{name} {number}" for number in itertools.count(2))
            inner[next(each for each in itertools.chain([name], numbered) if each not in inner)] = node
        return _with_outputs(graph, inner)


def in_layer(node: Node) -> bool:
    return node.scope not in ("", "loss") and node.role != "optimizer"


def _between_layers(graph: Graph) -> Iterator[tuple[str, Node]]:
    """The choices of branches, the layers' outputs and the gradients that they pass back, each named."""
    forward, guards = _forward_nodes(graph), {node.guard for node in graph.nodes}
    for node, users in graph.users().items():
        outside = [user for user in users if user.scope != node.scope]
        if node in guards:
            yield f"{node.scope} branch".lstrip(), node
        elif not in_layer(node) or node.dtype.kind != "f" or not node.shape:
            continue
        elif node in forward:
            if not forward.isdisjoint(outside):
                yield f"{node.scope} output", node
        elif any(map(in_layer, outside)):
            yield f"{node.scope} input{GRADIENT}", node


def _forward_nodes(graph: Graph) -> set[Node]:
    """The nodes that the losses are made of, back to any update that comes before a second loss."""
    losses = (node for name, node in graph.outputs.items() if not name.endswith(GRADIENT))
    return ancestors(losses, lambda node: () if node.role == "optimizer" else node.needs)


def _with_outputs(graph: Graph, wanted: Mapping[str, Node]) -> Graph:
    """The graph with more outputs. One in a branch gives zeros when skipped, and keeps its place in order."""
    nodes, always = [], {node: node for node in wanted.values()}
    for node in graph.nodes:
        nodes.append(node)
        if node in always and node.guard:
            zero = Node(Constant(0, node.dtype), (), Spec((), node.dtype))
            zeros = Node(Broadcast(node.shape), (zero,), node.spec)
            always[node] = node.derive(Merge(), (node.guard, node, zeros), node.spec, None)
            nodes += [zero, zeros, always[node]]
    outputs = graph.outputs | {name: always[node] for name, node in wanted.items()}
    return dataclasses.replace(graph, nodes=nodes, outputs=outputs)

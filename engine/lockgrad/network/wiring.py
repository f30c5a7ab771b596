"""Building a list of layers: each is run once on tensors without values, which gives the next its shape."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lockgrad.core.errors import ArgumentError, ShapeError
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import scope
from lockgrad.core.wording import did_you_mean, listed
from lockgrad.network.errors import KeyPath, LayerError
from lockgrad.network.layer import Apply, Layer, Values
from lockgrad.network.names import Names
from lockgrad.nn import Module


@dataclass(frozen=True)
class Field:
    """One batch of an input that a network may read."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    vocab: int | None = None
    """For ids: how many there are."""


@dataclass
class Node:
    """A layer as it was built."""

    name: str
    layer: Layer
    path: KeyPath
    depth: int
    """How many layers enclose it."""
    shape: tuple[int, ...] = ()
    """Of its output, for one batch."""
    module: Module | None = None


@dataclass(frozen=True)
class Source:
    """Something that a layer can read. `name` is its key in `Values`."""

    name: str
    tensor: Tensor
    vocab: int | None = None
    is_field: bool = False


@dataclass
class Wiring:
    """What all the layers of one network share while it is built."""

    names: Names
    target_width: int | None
    nodes: list[Node] = dataclasses.field(default_factory=list)
    fields_read: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Block:
    """A list of layers that is being built, and the names that they can see."""

    wiring: Wiring
    visible: dict[str, Source]
    path: KeyPath
    depth: int = 0
    copy: str = ""

    def build(self, layers: Sequence[Layer], source: Source) -> tuple[Apply, Source]:
        steps = []
        for index, layer in enumerate(layers):
            path = (*self.path, index)
            try:
                step, source = self._build_layer(layer, path, source)
            except ArgumentError as error:
                raise LayerError((*path, error.key), error.problem) from None
            except ShapeError as error:
                raise LayerError(path, f"`{layer.type_name}` {error}") from None
            steps.append(step)
        return chain(steps), source

    def find(self, name: str, path: KeyPath) -> Source:
        if name not in self.visible:
            raise LayerError(path, self._explain_missing(name))
        source = self.visible[name]
        if source.is_field and name not in self.wiring.fields_read:
            self.wiring.fields_read.append(name)
        return source

    def _build_layer(self, layer: Layer, path: KeyPath, before: Source) -> tuple[Apply, Source]:
        source = before if layer.input is None else self.find(layer.input, (*path, "input"))
        node = Node(self.wiring.names.give(layer, self.copy), layer, path, self.depth)
        self.wiring.nodes.append(node)
        apply = layer.connect(Place(self, node, source))

        def step(x: Tensor, values: Values) -> Tensor:
            with scope(node.name):
                values[node.name] = apply(x if layer.input is None else values[source.name], values)
            return values[node.name]

        output = step(source.tensor, {known.name: known.tensor for known in self.visible.values()})
        if output.size == 0:
            raise ShapeError(f"gives an empty output of shape {list(output.shape)}")
        node.shape = output.shape
        result = Source(node.name, output, None if output.dtype.kind == "f" else source.vocab)
        self.visible[node.name] = self.visible[layer.name or node.name] = result
        return step, result

    def _explain_missing(self, name: str) -> str:
        if any(name in (node.name, node.layer.name) for node in self.wiring.nodes if not node.shape):
            return f"`{name}` is this layer or one that encloses it, so it has no output yet"
        if name in self.wiring.names:
            return (
                f"`{name}` lies in a branch of a `switch` or in another network, so it may not have run; "
                "only later layers of that branch can read it"
            )
        fields = [key for key, source in self.visible.items() if source.is_field]
        advice = did_you_mean(name, self.visible) or f"the fields are {listed(fields, 20) or 'none'}"
        return f"no field or earlier layer is named `{name}`; {advice}"


@dataclass(frozen=True)
class Place:
    """The `Site` of one layer in a block."""

    block: Block
    node: Node
    source: Source

    @property
    def input(self) -> Tensor:
        return self.source.tensor

    @property
    def vocab(self) -> int | None:
        return self.source.vocab

    @property
    def target_width(self) -> int | None:
        return self.block.wiring.target_width

    def find(self, name: str, *key: str | int) -> tuple[str, Tensor]:
        source = self.block.find(name, (*self.node.path, *key))
        return source.name, source.tensor

    def error(self, problem: str, *key: str | int) -> LayerError:
        return LayerError((*self.node.path, *key), problem)

    def own(self, module: Module) -> None:
        self.block.wiring.names.claim_tensors(self.node.name, module.named_tensors())
        self.node.module = module

    def nest(
        self, layers: Sequence[Layer], *key: str | int, times: int | None = None, branch: bool = False
    ) -> tuple[Apply, Tensor]:
        outer, source, steps = self.block, self.source, []
        for suffix in [""] if times is None else [f"_{number}" for number in range(1, times + 1)]:
            path = (*self.node.path, *key)
            inner = Block(outer.wiring, dict(outer.visible), path, outer.depth + 1, outer.copy + suffix)
            step, source = inner.build(layers, source)
            steps.append(step)
            if not branch:
                outer.visible.update(_numbered(inner.visible) if suffix else inner.visible)
        return chain(steps), source.tensor


def _numbered(visible: Mapping[str, Source]) -> dict[str, Source]:
    """Outside its own copy, a repeated layer goes by its full name alone."""
    return {name: source for name, source in visible.items() if name == source.name}


def chain(steps: Sequence[Apply]) -> Apply:
    def run(x: Tensor, values: Values) -> Tensor:
        for step in steps:
            x = step(x, values)
        return x

    return run

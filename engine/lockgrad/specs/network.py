"""`Network`, the module that a list of `Layer`s describes.

Each layer is run once on tensors without values, which gives the next one the shape of its input.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lockgrad.component import Component, Count
from lockgrad.core.context import Trace, context, scope
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor, placeholder
from lockgrad.errors import ArgumentError, LockgradError, ShapeError
from lockgrad.messages import did_you_mean, listed
from lockgrad.nn import Module

KeyPath = tuple[str | int, ...]


class LayerError(LockgradError, ValueError):
    """A layer does not fit its place; `path` leads to it, as in `("layers", 2, "with")`."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.problem}"


Values = dict[str, Tensor]
"""The fields and the outputs of the layers so far, by name."""

Apply = Callable[[Tensor, Values], Tensor]
"""A built layer: from its input and the values so far to its output."""

Shard = tuple[tuple[Count, ...], ...]


class Site(Protocol):
    """A layer's place in a network that is being built. Its tensors have shapes but no values."""

    @property
    def input(self) -> Tensor:
        """What the layer reads."""

    @property
    def vocab(self) -> int | None:
        """How many ids the input can hold, if the data says."""

    @property
    def target_width(self) -> int | None:
        """How many outputs the target needs, if there is one."""

    def find(self, name: str, *key: str | int) -> tuple[str, Tensor]:
        """Look up a field or an earlier layer that `key` names: its name in `Values`, and its tensor."""

    def error(self, problem: str, *key: str | int) -> LayerError:
        """The error to raise for a key that lies deeper than the layer's own."""

    def own(self, module: Module) -> None:
        """Make `module`'s parameters the layer's."""

    def nest(
        self, layers: Sequence["Layer"], *key: str | int, times: int | None = None, branch: bool = False
    ) -> tuple[Apply, Tensor]:
        """Build the layers under `key` on the same input: what runs them, and their output.

        With `times`, that many numbered copies follow each other. Names made in a `branch` stay in it.
        """


@dataclass(frozen=True, kw_only=True)
class Layer(Component):
    """One step of a network."""

    name: str | None = None
    """Names its parameters and lets later layers read its output. Default: its type and number."""
    input: str | None = None
    """The field or earlier layer that it reads. Default: the layer before it, or else the field `x`."""

    def check(self) -> None:
        if self.name is not None and not re.fullmatch(r"[\w.-]+", self.name):
            raise ArgumentError("name", f"may hold letters, digits, `_`, `-` and `.`, not {self.name!r}")

    def connect(self, site: Site) -> Apply:
        """Build the layer for its place. Raise `ArgumentError` or `ShapeError` if it does not fit."""
        raise NotImplementedError

    def size(self) -> int:
        """How many layers this one stands for, itself included."""
        return 1


@dataclass(frozen=True, kw_only=True)
class ModuleLayer(Layer, abstract=True):
    """A layer that passes its input, as floats, through one module."""

    def build(self, site: Site) -> Module:
        raise NotImplementedError

    def connect(self, site: Site) -> Apply:
        module = self.build(site)
        site.own(module)
        return lambda x, values: module(as_floats(x))


def as_floats(x: Tensor) -> Tensor:
    """Let whole numbers and flags take part in arithmetic."""
    return x if x.dtype.kind == "f" else x.astype(context.default_float)


def require_axes(x: Tensor, layout: str, *, at_least: int, at_most: int | None = None) -> None:
    """Refuse an input whose number of axes does not match `layout`, such as "[rows, features]"."""
    if not at_least <= x.ndim <= (at_most or x.ndim):
        raise ShapeError(
            f"needs an input of shape {layout}, not {list(x.shape)}; a `reshape` layer can change that"
        )


def check_shard(shard: Shard | None, **ranks: int | None) -> None:
    """Check that `shard` has a list of cuts for each operand named in `ranks`, of that length if given."""
    if shard is None:
        return
    if len(shard) != len(ranks):
        raise ArgumentError("shard", f"needs a list of cuts for the {' and one for the '.join(ranks)}")
    for cuts, (operand, rank) in zip(shard, ranks.items(), strict=True):
        if not cuts or min(cuts) < 1 or rank not in (None, len(cuts)):
            raise ArgumentError(
                "shard", f"needs a count of at least 1 for each axis of the {operand}, not {list(cuts)}"
            )


class LayerNames:
    """Gives each layer a name of its own. Networks that are saved in one file share one `LayerNames`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tensors: set[str] = set()
        self._seen: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def give(self, layer: Layer, copy: str) -> str:
        """Name the next layer; `copy` is its place under `repeat`, such as "_2"."""
        self._seen[layer.type_name] += 1
        name = layer.name + copy if layer.name else f"{layer.type_name}_{self._seen[layer.type_name]}"
        if name in self._taken:
            problem = f"an earlier layer is already named `{name}`"
            raise ArgumentError("name", problem if layer.name else f"{problem}; give this one a `name`")
        self._taken.add(name)
        return name

    def claim_tensors(self, layer: str, keys: Iterable[str]) -> None:
        """Names may hold dots, so two layers could give a tensor one name: `a.out` and an attention `a`."""
        for name in (f"{layer}.{key}" for key in keys):
            if name in self._tensors:
                raise ArgumentError("name", f"an earlier layer already has a tensor named `{name}`")
            self._tensors.add(name)


@dataclass(frozen=True)
class Field:
    """One batch of an input that a network may read."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    vocab: int | None = None
    """For ids: how many there are."""


@dataclass
class BuiltLayer:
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
class Wire:
    """Something that a layer can read. `name` is its key in `Values`."""

    name: str
    tensor: Tensor
    vocab: int | None = None
    is_field: bool = False


@dataclass
class Wiring:
    """What all the layers of one network share while it is built."""

    names: LayerNames
    target_width: int | None
    nodes: list[BuiltLayer] = dataclasses.field(default_factory=list)
    fields_read: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Block:
    """A list of layers that is being built, and the names that they can see."""

    wiring: Wiring
    visible: dict[str, Wire]
    path: KeyPath
    depth: int = 0
    copy: str = ""

    def build(self, layers: Sequence[Layer], source: Wire) -> tuple[Apply, Wire]:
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

    def find(self, name: str, path: KeyPath) -> Wire:
        if name not in self.visible:
            raise LayerError(path, self._explain_missing(name))
        source = self.visible[name]
        if source.is_field and name not in self.wiring.fields_read:
            self.wiring.fields_read.append(name)
        return source

    def _build_layer(self, layer: Layer, path: KeyPath, before: Wire) -> tuple[Apply, Wire]:
        source = before if layer.input is None else self.find(layer.input, (*path, "input"))
        node = BuiltLayer(self.wiring.names.give(layer, self.copy), layer, path, self.depth)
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
        result = Wire(node.name, output, None if output.dtype.kind == "f" else source.vocab)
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
    node: BuiltLayer
    source: Wire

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


def _numbered(visible: Mapping[str, Wire]) -> dict[str, Wire]:
    """Outside its own copy, a repeated layer goes by its full name alone."""
    return {name: source for name, source in visible.items() if name == source.name}


def chain(steps: Sequence[Apply]) -> Apply:
    def run(x: Tensor, values: Values) -> Tensor:
        for step in steps:
            x = step(x, values)
        return x

    return run


MAX_LAYERS = 2000


class Network(Module):
    """Layers built for the given fields. Building allocates nothing, and raises `LayerError` on a misfit.

    The first layer reads the field `start`, unless it has an `input`. `target_width` is what `out: auto`
    stands for, and `path` begins the key path of every error.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        fields: Mapping[str, Field],
        *,
        start: str = "x",
        target_width: int | None = None,
        names: LayerNames | None = None,
        path: KeyPath = ("layers",),
    ) -> None:
        _check_size(layers, path)
        wiring = Wiring(names or LayerNames(), target_width)
        with Trace() as trace, keyed(0, 0):
            sources = {
                name: Wire(name, placeholder(trace, name, field.shape, field.dtype), field.vocab, True)
                for name, field in fields.items()
            }
            block = Block(wiring, sources, path)
            first = layers[0].input
            source = block.find(first or start, (*path, 0, "input") if first else (*path, 0))
            self._run, output = block.build(layers, source)
        self._start = source.name
        self.nodes = tuple(wiring.nodes)
        self.fields = tuple(wiring.fields_read)
        self.output_shape = output.tensor.shape

    def forward(self, /, **fields: Tensor) -> Tensor:
        return self._run(fields[self._start], fields)

    def members(self) -> dict[str, Module]:
        return {node.name: node.module for node in self.nodes if node.module is not None}


def _check_size(layers: Sequence[Layer], path: KeyPath) -> None:
    size = sum(layer.size() for layer in layers)
    if size == 0:
        raise LayerError(path, "needs at least one layer")
    if size > MAX_LAYERS:
        raise LayerError(path, f"holds {size:,} layers with all its copies; the limit is {MAX_LAYERS:,}")

"""`Network`, the module that a list of `Layer`s describes.

Each layer is run once on tensors without values, which gives the next one the shape of its input.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lockgrad.component import Component
from lockgrad.core.context import Trace, scope
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor, placeholder
from lockgrad.errors import ArgumentError, LockgradError, ShapeError
from lockgrad.messages import did_you_mean, listed
from lockgrad.nn import Module
from lockgrad.specs.padding import Padding

MAX_LAYERS = 2000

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

Forward = Callable[[Tensor, Values], Tensor]
"""The forward function of a layer: it takes the layer's input and the `Values`."""


@dataclass(frozen=True, kw_only=True)
class Layer(Component):
    """One step of a network."""

    name: str | None = None
    """Names its parameters and lets later layers read its output. Default: its type and number."""
    input: str | None = None
    """The field or earlier layer that it reads. Default: the layer before it, or else the field `x`."""

    reads_last_axis: ClassVar[bool] = False
    """Whether it combines the values along the last axis, as a dense layer does."""

    def mixes(self, x: Tensor, axis: int) -> bool:
        """Whether it combines the places along this axis of its input, and heeds no mask for them.

        Sequences along that axis then reach it filled with zeros to their greatest length.
        """
        return self.reads_last_axis and axis == x.ndim - 1

    def check(self) -> None:
        if self.name is not None and not re.fullmatch(r"[\w.-]+", self.name):
            raise ArgumentError("name", f"may hold letters, digits, `_`, `-` and `.`, not {self.name!r}")

    def connect(self, site: "Site") -> Forward:
        """Build the layer for its place. Raise `ArgumentError` or `ShapeError` if it does not fit."""
        raise NotImplementedError

    def size(self) -> int:
        """How many layers this one stands for, itself included."""
        return 1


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
        """Refuse a tensor name that is taken, as by a layer `a.out` beside an attention layer `a`."""
        for name in (f"{layer}.{key}" for key in keys):
            if name in self._tensors:
                raise ArgumentError("name", f"an earlier layer already has a tensor named `{name}`")
            self._tensors.add(name)


@dataclass(frozen=True)
class Field:
    """The shape and type of one batch of a field of the data, which a network may read."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    vocab: int | None = None
    """For ids: how many there are."""
    padding: int | None = None
    """For [rows, length] ids: the id that stands for no token."""
    mask: str | None = None
    """For [rows, length, ...]: the boolean field [rows, length] that is true at the real tokens."""


@dataclass
class BuiltLayer:
    """A layer in a `Network`, with the name, output shape and module that building gave it."""

    name: str
    layer: Layer
    path: KeyPath
    depth: int
    """How many layers enclose it."""
    shape: tuple[int, ...] = ()
    """The shape of its output for one batch; empty until the layer has run."""
    module: Module | None = None
    channels_first: bool = False
    """Whether its output has features on axis 1, as a convolution's has. It starts as its input's."""
    key_mask: str | None = None
    """The `mask` of the latest attention on the way here, which says what a `pool` must leave out."""
    padding: Padding | None = None
    """That of its output. It starts as its input's."""

    def inherit(self, source: "Wire | BuiltLayer") -> None:
        self.channels_first, self.key_mask, self.padding = (
            source.channels_first,
            source.key_mask,
            source.padding,
        )

    def wire(self, name: str, tensor: Tensor, vocab: int | None) -> "Wire":
        return Wire(name, tensor, vocab, False, self.padding, self.channels_first, self.key_mask)


@dataclass(frozen=True)
class Wire:
    """A field or a layer's output, while a network is built. `name` is its key in `Values`."""

    name: str
    tensor: Tensor
    vocab: int | None = None
    is_field: bool = False
    padding: Padding | None = None
    channels_first: bool = False
    key_mask: str | None = None

    def mask(self, values: Values) -> Tensor | None:
        """[rows, length], true at its real tokens. None if it has no padding."""
        return values[self.padding.key] if self.padding else None


@dataclass(frozen=True)
class Block:
    """A list of layers that is being built. A network's blocks share `names`, the lists and `masks`."""

    path: KeyPath
    visible: dict[str, Wire]
    """The fields and layers that its layers may read, by name."""
    names: LayerNames
    target_width: int | None
    target_channels: int | None
    predicts_next: bool
    built: list[BuiltLayer] = dataclasses.field(default_factory=list)
    fields_read: list[str] = dataclasses.field(default_factory=list)
    masks: Values = dataclasses.field(default_factory=dict)
    connected: dict[str, tuple["Site", Forward]] = dataclasses.field(default_factory=dict)
    depth: int = 0
    copy: str = ""

    def build(self, layers: Sequence[Layer], source: Wire) -> tuple[Forward, Wire]:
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
        return _chain(steps), source

    def find(self, name: str, path: KeyPath) -> Wire:
        if name not in self.visible:
            raise LayerError(path, self._explain_missing(name))
        source = self.visible[name]
        if source.is_field and name not in self.fields_read:
            self.fields_read.append(name)
        return source

    def _build_layer(self, layer: Layer, path: KeyPath, before: Wire) -> tuple[Forward, Wire]:
        source = before if layer.input is None else self.find(layer.input, (*path, "input"))
        built = BuiltLayer(self.names.give(layer, self.copy), layer, path, self.depth)
        built.inherit(source)
        self.built.append(built)
        site = Site(self, built, source.tensor, source.vocab, source.padding)
        apply = _connect(layer, site)
        self.connected[built.name] = site, apply

        def step(x: Tensor, values: Values) -> Tensor:
            with scope(built.name):
                values[built.name] = apply(x if layer.input is None else values[source.name], values)
            return values[built.name]

        known = self.masks | {wire.name: wire.tensor for wire in self.visible.values()}
        output = step(source.tensor, known)
        if output.size == 0:
            raise ShapeError(f"gives an empty output of shape {list(output.shape)}")
        built.shape = output.shape
        vocab = None if output.dtype.kind == "f" else source.vocab
        if built.padding:
            self.masks[built.padding.key] = known[built.padding.key]
        built.channels_first &= output.ndim > 2
        result = built.wire(built.name, output, vocab)
        self.visible[built.name] = self.visible[layer.name or built.name] = result
        return step, result

    def _explain_missing(self, name: str) -> str:
        if any(name in (built.name, built.layer.name) for built in self.built if not built.shape):
            return f"`{name}` is this layer or one that encloses it, so it has no output yet"
        if name in self.names:
            return (
                f"`{name}` lies in a branch of a `switch` or in another network, so it may not have run; "
                "only later layers of that branch can read it"
            )
        fields = [key for key, source in self.visible.items() if source.is_field]
        advice = did_you_mean(name, self.visible) or f"the fields are {listed(fields, 20) or 'none'}"
        return f"no field or earlier layer is named `{name}`; {advice}"


@dataclass(frozen=True)
class Site:
    """A layer's place in a network that is being built. Its tensors have shapes but no values."""

    block: Block
    built: BuiltLayer
    input: Tensor
    vocab: int | None
    """How many ids the input can hold, if the data says."""
    padding: Padding | None = None

    def mask(self, values: Values) -> Tensor | None:
        """[rows, length], true at the input's real tokens. None if the input has no padding."""
        return values[self.padding.key] if self.padding else None

    def find(self, name: str, *key: str | int) -> Wire:
        """The field or earlier layer called `name`. `key` is where the layer's config names it."""
        return self.block.find(name, (*self.built.path, *key))

    def reuse(self, name: str, *key: str | int) -> tuple["Site", Forward]:
        """The place and the forward function of the earlier layer called `name`."""
        wire = self.find(name, *key)
        if wire.is_field:
            raise self.error(f"`{name}` is a field of the data, not a layer; name that in `input`", *key)
        return self.block.connected[wire.name]

    def error(self, problem: str, *key: str | int) -> LayerError:
        """The error to raise for a key that lies deeper than the layer's own."""
        return LayerError((*self.built.path, *key), problem)

    def reads_ahead(self, advice: str, *key: str) -> None:
        """Refuse a layer that reads later places of a sequence, if those are the target."""
        if self.block.predicts_next:
            problem = f"`{self.built.layer.type_name}` would see the characters that it is to predict"
            raise self.error(f"{problem}; {advice}", *key)

    def own(self, module: Module) -> None:
        """Register `module` under the layer's name, so that its parameters are trained and saved."""
        self.block.names.claim_tensors(self.built.name, module.named_tensors())
        self.built.module = module

    def nest(
        self, layers: Sequence[Layer], *key: str | int, times: int | None = None, branch: bool = False
    ) -> tuple[Forward, Tensor]:
        """Build the layers under `key` on the same input, and return their forward function and output.

        With `times`, that many numbered copies follow each other. Names made in a `branch` stay in it.
        """
        outer, source, steps = self.block, self.built.wire("", self.input, self.vocab), []
        source = dataclasses.replace(source, padding=self.padding)
        below = dataclasses.replace(outer, path=(*self.built.path, *key), depth=outer.depth + 1)
        for suffix in [""] if times is None else [f"_{number}" for number in range(1, times + 1)]:
            inner = dataclasses.replace(below, visible=dict(outer.visible), copy=outer.copy + suffix)
            step, source = inner.build(layers, source)
            steps.append(step)
            if not branch:
                outer.visible.update(_numbered(inner.visible) if suffix else inner.visible)
        if not branch:
            self.built.inherit(source)
        elif source.padding and self.padding and source.padding.key != self.padding.key:
            raise self.error("these change the lengths of the rows, which a branch may not do", *key)
        else:
            self.built.padding = source.padding
        return _chain(steps), source.tensor


def _connect(layer: Layer, site: Site) -> Forward:
    padding = site.padding
    if padding is None or not layer.mixes(site.input, padding.axis):
        return layer.connect(site)
    site.built.padding, length = None, site.input.shape[padding.axis]
    apply = layer.connect(dataclasses.replace(site, padding=None))
    return lambda x, values: apply(padding.filled(x, values, length), values)


def _numbered(visible: Mapping[str, Wire]) -> dict[str, Wire]:
    """Drop the short names: outside its own copy, a repeated layer is `up_2`, and never `up`."""
    return {name: source for name, source in visible.items() if name == source.name}


def _chain(steps: Sequence[Forward]) -> Forward:
    def run(x: Tensor, values: Values) -> Tensor:
        for step in steps:
            x = step(x, values)
        return x

    return run


class Network(Module):
    """The module that runs `layers` on these fields. Building it allocates nothing, or raises `LayerError`.

    The first layer reads the field `start`, unless it has an `input`. `out: auto` stands for
    `target_width`, or in a convolution for `target_channels`. `path` begins the key path of every error.
    `predicts_next` says that the target at each place is the next place's input, as in a text.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        fields: Mapping[str, Field],
        *,
        start: str = "x",
        target_width: int | None = None,
        target_channels: int | None = None,
        predicts_next: bool = False,
        names: LayerNames | None = None,
        path: KeyPath = ("layers",),
    ) -> None:
        _check_size(layers, path)
        with Trace() as trace, keyed(0, 0):
            batch = {name: placeholder(trace, name, each.shape, each.dtype) for name, each in fields.items()}
            sources = {
                name: Wire(
                    name, batch[name], field.vocab, True, _padding_of(name, field), len(field.shape) == 4
                )
                for name, field in fields.items()
            }
            names, masks = names or LayerNames(), _masks(fields, batch)
            block = Block(path, sources, names, target_width, target_channels, predicts_next, masks=masks)
            first = layers[0].input
            source = block.find(first or start, (*path, 0, "input") if first else (*path, 0))
            self._run, output = block.build(layers, source)
        self._start = source.name
        self.layers = tuple(block.built)
        self._read = {name: fields[name] for name in block.fields_read}
        self.fields = tuple(dict.fromkeys([*self._read, *(f.mask for f in self._read.values() if f.mask)]))
        self.output_padding = output.padding
        self.output_shape, self.channels_first = output.tensor.shape, output.channels_first

    def forward(self, /, **fields: Tensor) -> Tensor:
        return self._run(fields[self._start], fields | _masks(self._read, fields))

    def members(self) -> dict[str, Module]:
        return {built.name: built.module for built in self.layers if built.module is not None}


def _padding_of(name: str, field: Field) -> Padding | None:
    return Padding.of(f"field {field.mask or name}") if field.mask or field.padding is not None else None


def _masks(fields: Mapping[str, Field], batch: Values) -> Values:
    """The masks of the fields that have padding, by their keys in `Values`."""
    return {
        padding.key: batch[field.mask] if field.mask else batch[name] != field.padding
        for name, field in fields.items()
        if (padding := _padding_of(name, field))
    }


def _check_size(layers: Sequence[Layer], path: KeyPath) -> None:
    size = sum(layer.size() for layer in layers)
    if size == 0:
        raise LayerError(path, "needs at least one layer")
    if size > MAX_LAYERS:
        raise LayerError(path, f"holds {size:,} layers with all its copies; the limit is {MAX_LAYERS:,}")

"""`Model`: a module with the fields that it reads, built from a config's `network` section."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lockgrad.core.context import default_float
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import BatchNorm, Module, Parameter
from lockgrad.nn.patterns import path_names, pick
from lockgrad.optim import Optimizer
from lockgrad.specs import BuiltLayer, Field, LayerError, Network
from lockgrad_cli.config import (
    EnsembleNetwork,
    NetworkConfig,
    PretrainedNetwork,
    PythonNetwork,
    SequentialNetwork,
)
from lockgrad_cli.data import Encoding, TextEncoding
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.ensemble import build_ensemble
from lockgrad_cli.model.python_source import fields_named, make_module, pointing_at


@dataclass(frozen=True)
class Model:
    """A function from a batch's fields to one output."""

    module: Module
    """Its `named_tensors()` has the names under which the weights are saved."""
    fields: tuple[str, ...]
    """The fields that it reads."""
    dtype: str
    layers: tuple[BuiltLayer, ...] = ()
    """Its layers, unless it is written in Python."""
    sources: tuple[Path, ...] = ()
    """The files of a model that is written in Python."""
    encoding: Encoding | None = None
    """For a pretrained model, the encoding that has its files and its head's classes."""

    @classmethod
    def of(cls, network: Network, dtype: str) -> Self:
        return cls(network, network.fields, dtype, network.layers)

    def __call__(self, fields: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: in_precision(fields[name], self.dtype) for name in self.fields}
        located = pointing_at(self.sources, "running `forward`") if self.sources else contextlib.nullcontext()
        with default_float(self.dtype), located:
            output = self.module(**inputs)
        if not isinstance(output, Tensor):
            problem = f"`forward` must return one Tensor, not {type(output).__name__}"
            raise InputError(f"{self.sources[0]}: {problem}")
        return output

    def trainable(self) -> dict[str, Parameter]:
        """The parameters that are not frozen."""
        return {name: value for name, value in self.module.named_parameters().items() if value.requires_grad}

    def frozen_apart(self) -> set[str]:
        """A pretrained model's frozen parameters, which a run saves once and not in each checkpoint."""
        return self.module.named_parameters().keys() - self.trainable().keys() if self.encoding else set()

    def optimizer(self, config: Optimizer, key: str, part: "Model | None" = None) -> Optimizer:
        """The optimizer that the config has at `key`, over what trains in the model or in a part of it."""
        with in_section(key):
            return config.over((part or self).trainable(), self._aliases())

    def freeze(self, patterns: Sequence[str]) -> None:
        """Take parameters out of training. A batch norm whose statistics are picked uses them as they are."""
        chosen = self.select(patterns, "freeze")
        for name, parameter in self.module.named_parameters().items():
            if name in chosen:
                parameter.requires_grad = False
        for name, module in self.module.named_modules().items():
            if isinstance(module, BatchNorm) and f"{name}.running_mean" in chosen:
                module.frozen = True
        if chosen and not self.trainable():
            raise ArgumentError("freeze", "leaves no parameter to train")

    def select(self, patterns: Sequence[str], key: str) -> set[str]:
        """The tensors that the patterns at `key` name."""
        return pick(patterns, self._aliases(), key) if patterns else set()

    def _aliases(self) -> dict[str, Collection[str]]:
        """The names that each tensor goes by: `a.b.weight`, `a.b`, `a`, and the blocks around `a`."""
        enclosing = _enclosing_layers(self.layers)
        aliases: dict[str, Collection[str]] = {}
        for name in self.module.named_tensors():
            paths = path_names(name)
            aliases[name] = {*paths, *(outer for path in paths for outer in enclosing.get(path, ()))}
        return aliases


def build_model(config: NetworkConfig, encoding: Encoding, fields: Mapping[str, Field], dtype: str) -> Model:
    """The model that a `network` section describes, for batches with these fields."""
    with in_section("network"):
        if isinstance(config, PythonNetwork):
            module, sources = make_module(config)
            read = fields_named(module, fields, encoding.target)
            model = Model(module.name_scopes(), read, dtype, sources=sources)
        elif isinstance(config, PretrainedNetwork):
            from lockgrad_cli.model.pretrained import build_pretrained

            module = build_pretrained(config, encoding).name_scopes()
            model = Model(module, fields_named(module, fields, encoding.target), dtype, encoding=encoding)
        elif isinstance(config, EnsembleNetwork):
            model = Model(
                build_ensemble(config, encoding, fields).name_scopes(), tuple(encoding.inputs), dtype
            )
        else:
            assert isinstance(config, SequentialNetwork)
            network = Network(
                config.layers,
                fields,
                target_width=encoding.output_width,
                target_channels=_target_channels(encoding, fields),
                predicts_next=isinstance(encoding, TextEncoding),
            )
            model = Model.of(network, dtype)
        model.freeze(config.freeze)
    return model


def _target_channels(encoding: Encoding, fields: Mapping[str, Field]) -> int | None:
    """The channels that the target asks of a convolution: its classes, or its own, or 1 if it has none."""
    if encoding.target is None or (encoding.classes and fields[encoding.target].dtype.kind != "f"):
        return encoding.output_width
    shape, inputs = fields[encoding.target].shape, (fields[name].shape for name in encoding.inputs)
    return shape[1] if len(shape) >= max([3, *map(len, inputs)]) else 1


def batch_fields(encoding: Encoding, rows: int) -> dict[str, Field]:
    """The fields of a batch of so many rows. Prebatched data has its own number of rows."""
    batch = () if encoding.prebatched else (rows,)
    return {
        name: Field(
            (*batch, *field.shape), np.dtype(field.dtype), field.vocabulary, field.padding, field.mask
        )
        for name, field in encoding.fields.items()
    }


def in_precision(field: Tensor, dtype: str) -> Tensor:
    """A field with its floats as `dtype`. One that is read by memory map comes in its file's precision."""
    return field.astype(dtype) if field.dtype.kind == "f" else field


@contextlib.contextmanager
def in_section(section: str) -> Iterator[None]:
    """Give a refusal of a key within a config's section the full key, as an `ArgumentError`."""
    try:
        yield
    except LayerError as error:
        raise ArgumentError(layer_key(error.path), error.problem) from None
    except ArgumentError as error:
        raise ArgumentError(f"{section}.{error.key}", error.problem) from None


def layer_key(path: Sequence[str | int]) -> str:
    """The full config key of a layer, such as `network.layers.2`."""
    return ".".join(map(str, ("network", *path)))


def _enclosing_layers(layers: Sequence[BuiltLayer]) -> dict[str, list[str]]:
    """For each layer, the blocks that hold it, and the name that all its copies share."""
    enclosing: dict[str, list[str]] = {}
    chain: list[BuiltLayer] = []
    for built in layers:
        chain[built.depth :] = [built]
        enclosing[built.name] = [name for each in chain for name in (each.name, each.layer.name) if name]
    return enclosing

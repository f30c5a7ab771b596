"""The two kinds of model that a job trains, behind the calls that steps make."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lockgrad.core.context import default_float
from lockgrad.core.random import randn
from lockgrad.core.tensor import Tensor
from lockgrad.nn import Module, Parameter
from lockgrad.specs import BuiltLayer, Network
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.python_source import pointing_at

SAMPLES = "x"
"""The field that holds a GAN's real samples."""

NOISE = "noise"
"""What a generator calls the noise that is drawn for it."""


@dataclass(frozen=True, kw_only=True)
class BaseModel:
    module: Module
    """Its `named_tensors()` has the names under which the weights are saved."""
    fields: tuple[str, ...]
    """The fields that it reads."""
    dtype: str
    sources: tuple[Path, ...] = ()
    """The files of a model that is written in Python."""

    @property
    def nodes(self) -> tuple[BuiltLayer, ...]:
        """Its layers, unless it is written in Python."""
        return self.module.nodes if isinstance(self.module, Network | Adversaries) else ()

    def trainable(self) -> dict[str, Parameter]:
        """The parameters that are not frozen."""
        return {name: value for name, value in self.module.named_parameters().items() if value.requires_grad}


@dataclass(frozen=True, kw_only=True)
class Predictor(BaseModel):
    """A function from a batch's fields to one output."""

    def __call__(self, fields: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: self._in_precision(fields[name]) for name in self.fields}
        located = pointing_at(self.sources, "running `forward`") if self.sources else contextlib.nullcontext()
        with default_float(self.dtype), located:
            output = self.module(**inputs)
        if not isinstance(output, Tensor):
            raise InputError(
                f"{self.sources[0]}: `forward` must return one Tensor, not {type(output).__name__}"
            )
        return output

    def _in_precision(self, field: Tensor) -> Tensor:
        # A field that is read by memory map has its file's type.
        return field.astype(self.dtype) if field.dtype.kind == "f" else field


@dataclass(frozen=True, kw_only=True)
class Gan(BaseModel):
    """Either network may also read other fields of the batch, such as a label."""

    generator: Predictor
    discriminator: Predictor
    noise_field: str
    noise_width: int | None
    """The width of the noise to draw; None if the data holds it."""
    noise_site: int

    def noise(self, fields: Mapping[str, Tensor]) -> Tensor:
        """The batch's noise. Call it inside `random.keyed`."""
        if self.noise_width is None:
            return fields[self.noise_field]
        return randn((fields[SAMPLES].shape[0], self.noise_width), self.dtype, site=self.noise_site)

    def generate(self, noise: Tensor, fields: Mapping[str, Tensor]) -> Tensor:
        return self.generator({**fields, self.noise_field: noise})

    def discriminate(self, samples: Tensor, fields: Mapping[str, Tensor]) -> Tensor:
        return self.discriminator({**fields, SAMPLES: samples})


Model = Predictor | Gan


class Adversaries(Module):
    """A GAN's networks as one module, whose parameters go by their layers' names alone."""

    def __init__(self, generator: Network, discriminator: Network) -> None:
        self._networks = (generator, discriminator)
        self.nodes = generator.nodes + discriminator.nodes

    def members(self) -> dict[str, Module]:
        return {name: layer for network in self._networks for name, layer in network.members().items()}

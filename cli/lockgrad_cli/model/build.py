"""Building the model that a config describes. Nothing is allocated, and no data or weights are read."""

import math
from collections.abc import Mapping

import numpy as np

from lockgrad.core.context import default_float
from lockgrad.core.random import new_site, seed
from lockgrad.errors import ArgumentError
from lockgrad.messages import listed
from lockgrad.specs import Field, LayerError, LayerNames, Network
from lockgrad_cli.config import GanNetwork, JobConfig, PythonNetwork, SequentialNetwork
from lockgrad_cli.data import Encoding
from lockgrad_cli.model.fit import check_fit
from lockgrad_cli.model.models import NOISE, SAMPLES, Adversaries, Gan, Model, Predictor
from lockgrad_cli.model.python_source import fields_named, make_module
from lockgrad_cli.model.selection import freeze, select


def build_model(config: JobConfig, encoding: Encoding) -> Model:
    """The seeded model for data of this encoding. A misfit is refused with its place in the config."""
    fields = batch_fields(encoding, config.data.batch_size)
    seed(config.seed)
    with default_float(config.dtype), config.blame("network"):
        try:
            model = _build(config, encoding, fields)
        except LayerError as error:
            raise config.error(".".join(map(str, ("network", *error.path))), error.problem) from None
        freeze(model, config.network.freeze)
        if isinstance(model, Predictor):
            check_fit(model, config, encoding, fields)
    for key, optimizer in config.optimizers.items():
        with config.blame(key):
            select(model, optimizer.no_decay, "no_decay")
    return model


def batch_fields(encoding: Encoding, rows: int) -> dict[str, Field]:
    """The fields of a batch of so many rows. Prebatched data has its own."""
    batch = () if encoding.prebatched else (rows,)
    return {
        name: Field((*batch, *field.shape), np.dtype(field.dtype), field.vocabulary)
        for name, field in encoding.fields.items()
    }


def _build(config: JobConfig, encoding: Encoding, fields: Mapping[str, Field]) -> Model:
    network = config.network
    if isinstance(network, GanNetwork):
        return _build_gan(network, fields, config.dtype)
    if isinstance(network, PythonNetwork):
        module, sources = make_module(network)
        read = fields_named(module, fields, encoding.target)
        return Predictor(module=module.name_scopes(), fields=read, dtype=config.dtype, sources=sources)
    assert isinstance(network, SequentialNetwork)
    return _predictor(Network(network.layers, fields, target_width=encoding.output_width), config.dtype)


def _predictor(network: Network, dtype: str) -> Predictor:
    return Predictor(module=network, fields=network.fields, dtype=dtype)


def _build_gan(gan: GanNetwork, fields: Mapping[str, Field], dtype: str) -> Gan:
    if SAMPLES not in fields:
        raise ArgumentError(
            "type", f"a GAN's real samples are the field `x`, but the fields are {listed(fields)}"
        )
    row = fields[SAMPLES].shape[1:]
    noise_field, noise = _noise(gan, fields, dtype)
    names = LayerNames()
    generator = Network(
        gan.generator.layers,
        {name: field for name, field in fields.items() if name != SAMPLES} | {noise_field: noise},
        start=noise_field,
        target_width=math.prod(row),
        names=names,
        path=("generator", "layers"),
    )
    if generator.output_shape[1:] != row:
        raise ArgumentError(
            "generator.layers",
            f"these make samples of shape {list(generator.output_shape[1:])}, not the real {list(row)}",
        )
    discriminator = Network(
        gan.discriminator.layers, fields, target_width=1, names=names, path=("discriminator", "layers")
    )
    drawn = isinstance(gan.noise, int)
    read = {SAMPLES, *discriminator.fields, *(set(generator.fields) - {NOISE} if drawn else generator.fields)}
    return Gan(
        module=Adversaries(generator, discriminator),
        fields=tuple(name for name in fields if name in read or name == gan.noise),
        dtype=dtype,
        generator=_predictor(generator, dtype),
        discriminator=_predictor(discriminator, dtype),
        noise_field=noise_field,
        noise_width=noise.shape[1] if drawn else None,
        noise_site=new_site(),
    )


def _noise(gan: GanNetwork, fields: Mapping[str, Field], dtype: str) -> tuple[str, Field]:
    if isinstance(gan.noise, int):
        return NOISE, Field((*fields[SAMPLES].shape[:1], gan.noise), np.dtype(dtype))
    if gan.noise not in fields:
        raise ArgumentError(
            "noise", f"there is no field `{gan.noise}`; give a width, or one of {listed(fields)}"
        )
    return gan.noise, fields[gan.noise]

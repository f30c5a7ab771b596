"""A GAN: a generator and a discriminator, trained against each other on the real samples in field `x`."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from lockgrad import grad
from lockgrad.core.context import enable_grad, scope
from lockgrad.core.random import new_site, rand, randn
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.messages import listed
from lockgrad.nn import Module
from lockgrad.nn.functional import binary_cross_entropy_with_logits
from lockgrad.optim import Optimizer
from lockgrad.specs import Field, LayerNames, Network
from lockgrad_cli.config import GanNetwork
from lockgrad_cli.data import Encoding
from lockgrad_cli.model.build import Model, in_section
from lockgrad_cli.train.batches import Batch, Batches, Tensors
from lockgrad_cli.train.objectives.base import Noise, Objective, Optimizers, minimize


class Gan(Objective):
    """The objective of a GAN. Either network may also read other fields of the batch, such as a label."""

    loss_name = "g_loss"
    noise: Noise

    def __init__(
        self, config: GanNetwork, encoding: Encoding, fields: Mapping[str, Field], dtype: str
    ) -> None:
        if encoding.weight:
            raise ArgumentError("data.weight", "a GAN's rows count alike; remove this key")
        if encoding.masks:
            raise ArgumentError("network.type", "a GAN needs rows of one length")
        self._config = config
        self.metric_names = ["d_loss", "g_loss"]
        self.repeats = {"network.discriminator_steps": config.discriminator_steps}
        self.noise = (
            Noise("noise", config.noise) if isinstance(config.noise, int) else Noise(config.noise, None)
        )
        with in_section("network"):
            generator, discriminator = _networks(config, self.noise, fields, dtype)
            self._noise_site = new_site()
            self._mixing_site = new_site() if config.penalty_weight else 0
            drawn = {self.noise.field} if self.noise.width else set()
            read = {"x", config.noise, *discriminator.fields, *(set(generator.fields) - drawn)}
            self.model = Model(
                _Adversaries(generator, discriminator),
                tuple(name for name in fields if name in read),
                dtype,
                generator.layers + discriminator.layers,
            )
            self.model.freeze(config.freeze)
        self.predictor = self._generator = Model.of(generator, dtype)
        self.logits_from = self._discriminator = Model.of(discriminator, dtype)
        self.networks = {"generator": self._generator, "discriminator": self._discriminator}

    def configure_optimizers(self, default: Optimizer) -> Optimizers:
        if self._config.updates == "all":
            return super().configure_optimizers(default)
        optimizers = {}
        for name, network in self.networks.items():
            own = getattr(self._config, name).optimizer
            key = f"network.{name}.optimizer" if own else "optimizer"
            optimizers[f"{name}_optimizer"] = self.model.optimizer(own or default, key, network)
        for_generator, for_discriminator = optimizers.values()
        if for_generator.learning_rate == 0 != for_discriminator.learning_rate:
            problem = "has a rate of 0; to train the discriminator alone, use `freeze`"
            raise ArgumentError("network.generator", problem)
        return optimizers

    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        g_optimizer = optimizers.get("generator_optimizer") or optimizers["optimizer"]
        d_optimizer = optimizers.get("discriminator_optimizer") or optimizers["optimizer"]
        # The schedule gives the generator's rate, and the discriminator's keeps its ratio to that.
        own, scheduled = d_optimizer.learning_rate, g_optimizer.learning_rate
        d_rate = rate if own == scheduled else rate / scheduled * own
        samples: dict[Batch, Tensor] = {}
        buffers = self._generator.module.named_buffers().values()

        def generate(fields: Tensors) -> Tensor:
            return self._generate(self._draw_noise(fields), fields)

        def d_loss(batch: Batch) -> Tensor:
            batch.mark()
            made = batch.run(generate)
            if len(batches) == 1:
                samples[batch] = made
            return batch.run(lambda fields: self._discriminator_loss(made, fields))

        def g_loss(batch: Batch) -> Tensor:
            if self._config.updates == "all":  # The generator has moved too, so it runs on the noise anew.
                made = batch.run(functools.partial(self._generate, batch.rerun(self._draw_noise)))
            else:  # Its last run serves both losses. Of several batches, that is repeated and not kept.
                made = samples[batch] if samples else batch.rerun(generate)
            return batch.run(lambda fields: self._loss(made, fields, real=True))

        d_losses = []
        for _ in range(self._config.discriminator_steps):
            before = [buffer.detach() for buffer in buffers]
            d_losses.append(minimize(d_loss, batches, d_optimizer, d_rate))
        if self._config.updates != "all" and not samples:  # A repeated run counts once in a batch norm.
            for buffer, value in zip(buffers, before, strict=True):
                buffer.assign(value)
        return {"d_loss": d_losses[0], "g_loss": minimize(g_loss, batches, g_optimizer, rate)}

    def eval_step(self, fields: Tensors) -> Tensors:
        samples = self._generate(self._draw_noise(fields), fields)
        return {
            "d_loss": self._discriminator_loss(samples, fields),
            "g_loss": self._loss(samples, fields, real=True),
        }

    def _draw_noise(self, fields: Tensors) -> Tensor:
        if self.noise.width is None:
            return fields[self.noise.field]
        return randn((fields["x"].shape[0], self.noise.width), self.model.dtype, site=self._noise_site)

    def _generate(self, noise: Tensor, fields: Tensors) -> Tensor:
        return self._generator(fields | {self.noise.field: noise})

    def _discriminator_loss(self, samples: Tensor, fields: Tensors) -> Tensor:
        loss = self._loss(fields["x"], fields, real=True) + self._loss(samples, fields, real=False)
        weight = self._config.penalty_weight
        return loss + weight * self._gradient_penalty(samples, fields) if weight else loss

    def _gradient_penalty(self, samples: Tensor, fields: Tensors) -> Tensor:
        """How far the discriminator's slope is from 1, at a random point between each real and made row."""
        rows = len(samples)
        share = rand((rows, *[1] * (samples.ndim - 1)), samples.dtype, site=self._mixing_site)
        mixed = Tensor(share * fields["x"] + (1 - share) * samples.detach(), requires_grad=True)
        with enable_grad():  # in validation too
            scores = self._discriminator(fields | {"x": mixed})
            (slopes,) = grad(scores.mean() * rows, [mixed], create_graph=True)
        with scope("loss"):
            return ((slopes.reshape(rows, -1).norm(axis=1) - 1) ** 2).mean()

    def _loss(self, samples: Tensor, fields: Tensors, *, real: bool) -> Tensor:
        """A loss that falls as the discriminator rates the samples more as `real` says."""
        scores = self._discriminator(fields | {"x": samples})
        with scope("loss"):
            if self._config.loss == "wasserstein":
                return -scores.mean() if real else scores.mean()
            return binary_cross_entropy_with_logits(scores, float(real))


class _Adversaries(Module):
    """Both networks as one module, whose parameters go by their layers' names alone."""

    def __init__(self, *networks: Network) -> None:
        self._networks = networks

    def members(self) -> dict[str, Module]:
        return {name: layer for network in self._networks for name, layer in network.members().items()}


def _networks(
    config: GanNetwork, noise: Noise, fields: Mapping[str, Field], dtype: str
) -> tuple[Network, Network]:
    """The generator and the discriminator, whose layers share one set of names."""
    if "x" not in fields:
        problem = f"a GAN's real samples are the field `x`, but the fields are {listed(fields)}"
        raise ArgumentError("type", problem)
    if not noise.width and noise.field not in fields:
        problem = f"there is no field `{noise.field}`; give a width, or one of {listed(fields)}"
        raise ArgumentError("noise", problem)
    rows, row, names = fields["x"].shape[:1], fields["x"].shape[1:], LayerNames()
    start = Field((*rows, noise.width), np.dtype(dtype)) if noise.width else fields[noise.field]
    generator = Network(
        config.generator.layers,
        {name: field for name, field in fields.items() if name != "x"} | {noise.field: start},
        start=noise.field,
        target_width=math.prod(row),
        target_channels=row[0] if row else None,
        names=names,
        path=("generator", "layers"),
    )
    if generator.output_shape[1:] != row:
        problem = f"these make samples of shape {list(generator.output_shape[1:])}, not the real {list(row)}"
        raise ArgumentError("generator.layers", problem)
    path = ("discriminator", "layers")
    layers = config.discriminator.layers
    return generator, Network(layers, fields, target_width=1, target_channels=1, names=names, path=path)

"""What one train step does to a model. It is written in tensor ops, so it serves every mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from lockgrad.core.context import scope
from lockgrad.core.random import RandomStream, drawing_from
from lockgrad.core.tensor import Tensor
from lockgrad.nn.functional import binary_cross_entropy_with_logits
from lockgrad.nn.losses import Loss
from lockgrad.optim import Optimizer
from lockgrad_cli.config import GanNetwork, JobConfig, scheduled_rate
from lockgrad_cli.model import Gan, Model, Predictor, optimizer_over
from lockgrad_cli.model.models import SAMPLES
from lockgrad_cli.train.batches import Fields, MicroBatch


@dataclass(frozen=True, eq=False)
class Part:
    """A micro-batch of the step under way, which draws the random numbers of its rows in the whole batch."""

    batch: MicroBatch
    draws: RandomStream

    def run(self, function: Callable[[Fields], Tensor]) -> Tensor:
        with drawing_from(self.draws):
            return function(self.batch.fields)


class Update:
    """Moves a model's weights by one step."""

    watched: ClassVar[str]
    """The loss that a scheduler follows."""
    optimizers: dict[str, Optimizer]

    def __call__(self, parts: Sequence[Part], rate: Tensor) -> dict[str, Tensor]:
        """Returns each loss as it was before the update that lowers it."""
        raise NotImplementedError


class SupervisedUpdate(Update):
    watched = "loss"

    def __init__(self, model: Predictor, loss: Loss, target: str | None, optimizer: Optimizer) -> None:
        self._model, self._loss, self._target = model, loss, target
        self.optimizers = {"optimizer": optimizer_over(optimizer, model)}

    def __call__(self, parts: Sequence[Part], rate: Tensor) -> dict[str, Tensor]:
        optimizer = self.optimizers["optimizer"]
        return {"loss": descend(optimizer, rate, parts, self._loss_of, averaged=self._loss.averages)}

    def _loss_of(self, part: Part) -> Tensor:
        return supervised_loss(self._loss, part.run(self._model), part.batch.fields, self._target)


class GanUpdate(Update):
    watched = "g_loss"

    def __init__(self, model: Gan, network: GanNetwork, optimizer: Optimizer) -> None:
        self._model, self._network = model, network
        if network.updates == "all":
            self._generator = self._discriminator = optimizer_over(optimizer, model)
            self.optimizers = {"optimizer": self._generator}
            return
        self._generator = optimizer_over(network.generator.optimizer or optimizer, model, model.generator)
        self._discriminator = optimizer_over(
            network.discriminator.optimizer or optimizer, model, model.discriminator
        )
        self.optimizers = {
            "generator_optimizer": self._generator,
            "discriminator_optimizer": self._discriminator,
        }

    def __call__(self, parts: Sequence[Part], rate: Tensor) -> dict[str, Tensor]:
        d_rate, d_losses = self._discriminator_rate(rate), []
        for _ in range(self._network.discriminator_steps):
            round_ = _Round(self._model, parts)
            d_losses.append(descend(self._discriminator, d_rate, parts, round_.discriminator_loss))
        if self._network.updates == "all":
            round_.forget_samples()  # The generator has moved too. Otherwise its one run serves both losses.
        return {"d_loss": d_losses[0], "g_loss": descend(self._generator, rate, parts, round_.generator_loss)}

    def _discriminator_rate(self, rate: Tensor) -> Tensor:
        """The schedule gives the generator's rate, and the discriminator's keeps its ratio to that."""
        own, scheduled = self._discriminator.learning_rate, self._generator.learning_rate
        return rate if own == scheduled else rate / scheduled * own


class _Round:
    """A GAN's two losses on one draw of noise."""

    def __init__(self, model: Gan, parts: Sequence[Part]) -> None:
        self._model = model
        self._noise = {part: part.run(model.noise) for part in parts}
        self._samples: dict[Part, Tensor] = {}

    def discriminator_loss(self, part: Part) -> Tensor:
        return part.run(lambda fields: discriminator_loss(self._model, self._sample(part), fields))

    def generator_loss(self, part: Part) -> Tensor:
        return part.run(lambda fields: judged(self._model, self._sample(part), fields, real=True))

    def forget_samples(self) -> None:
        self._samples.clear()

    def _sample(self, part: Part) -> Tensor:
        if part not in self._samples:
            self._samples[part] = self._model.generate(self._noise[part], part.batch.fields)
        return self._samples[part]


def descend(
    optimizer: Optimizer,
    rate: Tensor,
    parts: Sequence[Part],
    loss_of: Callable[[Part], Tensor],
    *,
    averaged: bool = True,
) -> Tensor:
    """One update against the loss of all the parts together, which it returns."""

    def differentiated(part: Part) -> Tensor:
        """The part's loss alone outlives this call, so eager mode holds one forward pass at a time."""
        loss = loss_of(part)
        weighed = loss * part.batch.share if averaged and len(parts) > 1 else loss
        weighed.backward(optimizer.trained.values())
        return weighed.detach()

    optimizer.zero_grad()
    losses = [differentiated(part) for part in parts]
    optimizer.step(rate)
    return sum(losses[1:], losses[0])


def supervised_loss(loss: Loss, output: Tensor, fields: Fields, target: str | None) -> Tensor:
    with scope("loss"):
        return loss(output, fields[target] if target and loss.needs_target else None)


def discriminator_loss(model: Gan, samples: Tensor, fields: Fields) -> Tensor:
    return judged(model, fields[SAMPLES], fields, real=True) + judged(model, samples, fields, real=False)


def judged(model: Gan, samples: Tensor, fields: Fields, *, real: bool) -> Tensor:
    """How far the discriminator is from calling the samples real, or from calling them made up."""
    logits = model.discriminate(samples, fields)
    with scope("loss"):
        return binary_cross_entropy_with_logits(logits, float(real))


def make_update(config: JobConfig, model: Model, target: str | None) -> Update:
    if isinstance(model, Predictor):
        assert config.loss is not None
        return SupervisedUpdate(model, config.loss, target, config.optimizer)
    network = config.network
    assert isinstance(network, GanNetwork)
    if scheduled_rate(config) == 0 != (network.discriminator.optimizer or config.optimizer).learning_rate:
        raise config.error(
            "network.generator", "has a rate of 0; to train the discriminator alone, use `freeze`"
        )
    return GanUpdate(model, network, config.optimizer)

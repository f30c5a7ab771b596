"""The `network` section: a list of layers, the ensemble for tables, a pretrained model, a GAN, or Python."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Le, MinLen

from lockgrad.component import Component, Count, Fraction, NonNegative, Positive
from lockgrad.errors import ArgumentError
from lockgrad.nn.losses import Loss
from lockgrad.optim import Optimizer
from lockgrad.specs import Layer

Layers = Annotated[tuple[Layer, ...], MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Component):
    """The model to train. Without a `type` it is `sequential`."""

    default_type: ClassVar[str] = "sequential"
    reads_all_fields: ClassVar[bool] = False

    init_from: Path | None = None
    """A `.safetensors` file, or the folder of an earlier run, to take the first weights from."""
    reinitialize: tuple[str, ...] = ()
    """Layers or parameters that `init_from` leaves fresh, such as a new head, by name or by pattern."""
    freeze: tuple[str, ...] = ()
    """Layers or parameters that training leaves as they are, by name or by pattern, such as `conv*`."""

    @property
    def own_optimizers(self) -> dict[str, Optimizer | None]:
        """By its dotted key, the optimizer that each part may have. The scheduler sets the first's rate."""
        return {}

    @property
    def folds(self) -> int | None:
        """How many folds the network's members hold out of data that has no `validation`, if they do."""
        return None

    @classmethod
    def check_loss(cls, loss: Loss | None) -> Iterator[ArgumentError]:
        """What is wrong with the config's `loss` for this type of network."""
        if loss is None:
            yield ArgumentError("loss", f"is missing; choose from {', '.join(sorted(Loss.types))}")


@dataclass(frozen=True, kw_only=True)
class SequentialNetwork(NetworkConfig, name="sequential"):
    """A list of layers. Each reads the one before it, unless it has an `input`; the first reads `x`."""

    layers: Layers
    """The layers, in order."""


@dataclass(frozen=True, kw_only=True)
class EnsembleNetwork(NetworkConfig, name="ensemble"):
    """The model for tables: small networks that read all the columns, train together and are averaged."""

    reads_all_fields: ClassVar[bool] = True

    members: Annotated[int, Ge(2), Le(256)] = 8
    """How many networks there are. Without `data.validation`, each holds out its own fold of the rows."""
    hidden: Annotated[tuple[Count, ...], MinLen(1)] = (64, 64)
    """The widths of a member's hidden layers."""
    bins: Count = 48
    """How many quantiles of a number its embedding can bend at."""
    number_dim: Count = 4
    """The width of a number's embedding."""
    id_dim: Count = 8
    """The width of an id's embedding."""
    sparse: bool = False
    """Whether a step moves only the embeddings of the ids in its batch."""
    dropout: Fraction = 0.05
    """The chance that a hidden value is zeroed in training."""
    sparsity: NonNegative = 0.5
    """The weight, in rows, of an L1 penalty on each column's learned scale. It turns useless columns off."""
    ridge: NonNegative = 0.25
    """The weight, in rows, of an L2 penalty on the weights of a text's words."""

    @property
    def folds(self) -> int:
        return self.members


class ModelName(str):
    """A model's name on huggingface.co, or the absolute path of its folder."""


@dataclass(frozen=True, kw_only=True)
class Lora:
    """Low-rank adapters on linear layers. They and the head train, and all other weights are frozen."""

    rank: Count = 8
    """The inner width of each adapter."""
    alpha: Positive | None = None
    """An adapter's output is multiplied by `alpha / rank`. Default: twice the rank."""
    targets: tuple[str, ...] = ()
    """The linear layers to adapt, by name or by pattern. Default: those that suit the architecture."""

    @property
    def effective_alpha(self) -> float:
        return self.alpha or 2 * self.rank


@dataclass(frozen=True, kw_only=True)
class PretrainedNetwork(NetworkConfig, name="pretrained"):
    """A pretrained model in the format of transformers, with a head for the data."""

    model: ModelName
    """A name on huggingface.co, such as `distilbert/distilgpt2`, or a folder in that format."""
    revision: str | None = None
    """The branch, tag or commit of a model on huggingface.co. Default: the latest."""
    lora: Lora | None = None
    """Train low-rank adapters in place of the model's own weights."""


@dataclass(frozen=True, kw_only=True)
class GanPart:
    """One of a GAN's two networks."""

    layers: Layers
    """The layers, in order."""
    optimizer: Optimizer | None = None
    """This network's own optimizer, in place of the job's. Needs `updates: own`."""


@dataclass(frozen=True, kw_only=True)
class GanNetwork(NetworkConfig, name="gan"):
    """A generator and a discriminator, trained against each other on field `x`. It takes no `loss`."""

    noise: Count | str = 16
    """The width of the generator's standard normal noise, or the field that holds the noise."""
    updates: Literal["own", "all"] = "own"
    """Whether each loss moves its `own` network through its own optimizer, or `all` weights through one."""
    discriminator_steps: Count = 1
    """How many times a step updates the discriminator before it updates the generator."""
    loss: Literal["cross_entropy", "wasserstein"] = "cross_entropy"
    """Whether the discriminator gives logits for being real, or is a Wasserstein critic that gives scores."""
    gradient_penalty: NonNegative | None = None
    """The weight of (|gradient| - 1)², the discriminator's slope between real and generated samples, in its
    loss. By default 10 under `wasserstein`, and else 0."""
    generator: GanPart
    """The network that turns noise into samples."""
    discriminator: GanPart
    """The network that rates how real each sample is."""

    @property
    def penalty_weight(self) -> float:
        default = 10 if self.loss == "wasserstein" else 0
        return default if self.gradient_penalty is None else self.gradient_penalty

    @property
    def own_optimizers(self) -> dict[str, Optimizer | None]:
        return {
            "network.generator.optimizer": self.generator.optimizer,
            "network.discriminator.optimizer": self.discriminator.optimizer,
        }

    @classmethod
    def check_loss(cls, loss: Loss | None) -> Iterator[ArgumentError]:
        if loss is not None:
            yield ArgumentError("loss", "a GAN has its own two losses (`network.loss`); remove this key")

    def check(self) -> None:
        for key, optimizer in self.own_optimizers.items():
            if optimizer is not None and self.updates == "all":
                problem = "needs `updates: own`; under `updates: all` one optimizer moves both networks"
                raise ArgumentError(key.removeprefix("network."), problem)


@dataclass(frozen=True)
class Factory:
    """A class or a function in a Python file, written `model.py:Net`."""

    path: Path
    name: str

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


@dataclass(frozen=True, kw_only=True)
class PythonNetwork(NetworkConfig, name="python"):
    """A module written in Python on the engine. This is the only way in which a config runs code."""

    factory: Factory
    """The file, and the class or function in it that gives the module, such as `model.py:Net`."""
    args: dict[str, Any] = field(default_factory=dict)
    """The factory's keyword arguments."""

    @classmethod
    def check_loss(cls, loss: Loss | None) -> Iterator[ArgumentError]:
        return iter(())  # Only the module can tell whether it has a `loss` of its own.

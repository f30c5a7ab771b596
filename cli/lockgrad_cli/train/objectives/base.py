"""The `Objective` protocol, and the gradient step that objectives share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from lockgrad.core.context import scope
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Shape
from lockgrad.nn.loss_functions import WeightedSum
from lockgrad.optim import Optimizer
from lockgrad_cli.data import Split
from lockgrad_cli.model.build import Model
from lockgrad_cli.train.batches import Batch, Batches, Tensors
from lockgrad_cli.train.metrics import Scorer

Optimizers = dict[str, Optimizer]

OUTPUT, TARGET, WEIGHTS = "scored output", "scored target", "scored weights"
"""The results of `eval_step` that go to the objective's scorer. Without `WEIGHTS`, all rows weigh alike."""

_LOSS_WEIGHT = "weight of the loss"


class Noise(NamedTuple):
    """The input that a generative model turns into samples."""

    field: str
    width: int | None
    """The width of the noise to draw; None if the data holds it."""


class Objective(ABC):
    """A model, and how it is trained, evaluated and used.

    The three steps are written in tensor ops, so they serve every mode, and each returns named tensors.
    A setting that does not fit is refused with an `ArgumentError` that has its full config key.
    """

    model: Model
    """All the weights, under the names that they are saved by."""
    networks: dict[str, Model]
    """The parts of the model, by the titles that `trainer check` shows."""
    predictor: Model
    """The network that `predict_step` runs."""
    logits_from: Model | None
    """The network whose output a loss reads as logits, if there is one."""
    loss_name: str
    """The result of `train_step` that a scheduler watches."""
    metric_names: list[str]
    """The results of `finish_metrics`, and then those of the `scorer`."""
    target: str | None = None
    """The field that the loss compares the output with."""
    class_axis = -1
    """Where the output has its classes: 1 for a class per pixel."""
    weight: str | None = None
    """The field that tells how much each row counts in the loss and the scores."""
    noise: Noise | None = None
    """Set if the predictor makes samples from noise, and so predicts nothing about a row."""
    validates_with_noise = False
    """Whether each row gets random numbers of its own in `eval_step`. Otherwise all batches get the same."""
    masks: Mapping[str, str] = {}
    """The mask of each field whose rows have different lengths. A batch brings it along with that field."""
    repeats: Mapping[str, int] = {}
    """The config keys that multiply a train step's passes through the model, with their values."""

    @property
    def fields(self) -> set[str]:
        """The fields of the data that training and evaluation read."""
        return {*self.model.fields, *filter(None, [self.target, self.weight])}

    def fit(self, split: Split) -> None:  # noqa: B027 (most models measure nothing)
        """Measure what the model needs to know of the training rows. Stored weights then replace that."""

    def configure_optimizers(self, default: Optimizer) -> Optimizers:
        """The optimizers for `train_step`, by their prefixes in a checkpoint. `default` is the job's."""
        return {"optimizer": self.model.optimizer(default, "optimizer")}

    @abstractmethod
    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        """Update the weights once. Returns each loss as it was before its update, with `loss_name` last."""

    @abstractmethod
    def eval_step(self, fields: Tensors) -> Tensors:
        """One batch's means for `finish_metrics`; and if there is a `scorer`, its `OUTPUT` and `TARGET`."""

    def scorer(self, names: Collection[str] | None = None, threshold: float | None = None) -> Scorer | None:
        """A new scorer of outputs against the target, for those of `names` that it has, or for all."""
        return None

    def predict_step(self, fields: Tensors) -> Tensors:
        """The `output` for one batch."""
        return {"output": self.predictor(fields)}

    def classes_last(self, output: Tensor) -> Tensor:
        """The `output` as scores and predictions read it: with any classes along the last axis."""
        return output.permute(0, *range(2, output.ndim), 1) if self.class_axis == 1 else output

    def for_split(self, split: Split) -> Self:
        """The objective that evaluates these rows, for an `eval_step` that depends on what they hold."""
        return self

    def finish_metrics(self, means: dict[str, float]) -> dict[str, float]:
        """The metrics to report, from the means of `eval_step` over a whole split."""
        return means


def maps_pixels(output: Shape, inputs: Collection[Shape]) -> bool:
    """Whether a Python model gives pictures of an input's size, which have their classes on axis 1."""
    return len(output) == 4 and any(shape[2:] == output[2:] for shape in inputs)


def minimize(
    loss_of: Callable[[Batch], Tensor | WeightedSum],
    batches: Batches,
    optimizer: Optimizer,
    rate: Tensor,
    *,
    averaged: bool = True,
) -> Tensor:
    """Accumulate the batches' gradients and take one optimizer step. Returns the loss of all the rows.

    A batch counts by its share of the rows, or by its weight if the data decides that.
    """
    return minimize_with_metrics(lambda x: (loss_of(x), {}), batches, optimizer, rate, averaged=averaged)[0]


def minimize_with_metrics(
    results_of: Callable[[Batch], tuple[Tensor | WeightedSum, Tensors]],
    batches: Batches,
    optimizer: Optimizer,
    rate: Tensor,
    *,
    averaged: bool = True,
) -> tuple[Tensor, Tensors]:
    """As `minimize`, where a batch also gives means over its rows. Returns those of all the rows too."""

    def backward(batch: Batch) -> Tensors:
        """Only detached scalars outlive this call, so a step holds one forward pass at a time."""
        (loss, metrics), accumulates = results_of(batch), averaged and len(batches) > 1
        terms = {name: value.detach() * batch.share for name, value in metrics.items()}
        if accumulates and isinstance(loss, WeightedSum) and isinstance(loss.weight, Tensor):
            part, terms[_LOSS_WEIGHT] = loss.total, loss.weight.detach()
        else:
            if isinstance(loss, WeightedSum):
                with scope("loss"):
                    loss = loss.mean() if averaged else loss.total
            part = loss * batch.share if accumulates else loss
        part.backward(optimizer.trained.values())
        return terms | {"loss": part.detach()}

    optimizer.zero_grad()
    totals = batches.sum(backward)
    loss = totals.pop("loss")
    if (weight := totals.pop(_LOSS_WEIGHT, None)) is not None:
        loss = WeightedSum(loss, weight).mean()
        _divide_gradients(optimizer, weight)
    optimizer.step(rate)
    return loss, totals


def _divide_gradients(optimizer: Optimizer, weight: Tensor) -> None:
    """Turn the gradients of a weighted sum into those of its mean."""
    for parameter in optimizer.trained.values():
        if isinstance(gradient := parameter.grad, Tensor):
            parameter.grad = WeightedSum(gradient, weight).mean()
        elif gradient is not None:
            parameter.grad = replace(gradient, rows=WeightedSum(gradient.rows, weight).mean())

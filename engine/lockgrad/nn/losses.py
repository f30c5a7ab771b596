"""The losses that a config can name."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, TypeVar

from annotated_types import Ge, Le

from lockgrad.component import Component, NonNegative, Positive
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import loss_functions
from lockgrad.nn.loss_functions import Terms

Given = TypeVar("Given")


@dataclass(frozen=True, kw_only=True)
class Loss(Component):
    """What training minimizes."""

    needs_target: ClassVar[bool] = True
    takes_classes: ClassVar[bool] = False
    """Whether a table's target holds classes under this loss."""

    @property
    def averages(self) -> bool:
        """Whether it is a mean over the rows, and not their sum."""
        return True

    def __call__(self, output: Tensor, target: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        return self.terms(output, target, weights).reduce("mean" if self.averages else "sum")

    def terms(self, output: Tensor, target: Tensor | None = None, weights: Tensor | None = None) -> Terms:
        """The loss before its reduction. `weights` has a number for each row, or each token of each row."""
        if target is None and self.needs_target:
            raise ArgumentError("target", f"the loss `{self.type_name}` needs one")
        return self.compute(output, output if target is None else target).weighted(weights)

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _TargetLoss(Loss, abstract=True):
    reduction: Literal["mean", "sum"] = "mean"
    """Whether a step minimizes the mean of its losses or their sum."""

    @property
    def averages(self) -> bool:
        return self.reduction == "mean"


class Mse(_TargetLoss):
    """The mean squared error."""

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        return Terms(loss_functions.mse_loss(output, target, reduction="none"))


class Mae(_TargetLoss):
    """The mean absolute error."""

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        return Terms(loss_functions.l1_loss(output, target, reduction="none"))


@dataclass(frozen=True, kw_only=True)
class Huber(_TargetLoss):
    """Half the squared error near the target, and linear further away."""

    delta: Positive = 1.0
    """The error at which it turns linear."""

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        return Terms(loss_functions.huber_loss(output, target, self.delta, reduction="none"))


@dataclass(frozen=True, kw_only=True)
class BinaryCrossEntropy(_TargetLoss):
    """For yes or no: takes logits, and a target from 0 to 1."""

    takes_classes = True

    pos_weight: Positive | tuple[Positive, ...] | Literal["balanced"] | None = None
    """The weight of a target of 1 (the later class), or one for each output. `balanced` evens the totals."""

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        loss = loss_functions.binary_cross_entropy_with_logits
        weight = _numbers("pos_weight", self.pos_weight)
        return Terms(loss(output, target, reduction="none", pos_weight=weight))


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(_TargetLoss):
    """For one class of several: takes logits, and class numbers or a probability for each class."""

    takes_classes = True

    weight: tuple[NonNegative, ...] | Literal["balanced"] | None = None
    """How much each class counts, in their sorted order. `balanced` gives all the same total in training."""
    label_smoothing: Annotated[float, Ge(0), Le(1)] = 0.0
    """The share of each label that is spread evenly over all classes."""
    ignore_index: int | None = None
    """A label that counts for nothing, in the loss and in the metrics. Default: -100."""
    axis: Literal[1, -1] | None = None
    """The output's axis of classes. Default: 1 for a class per pixel, else the last."""

    def check(self) -> None:
        if isinstance(self.weight, tuple) and not any(self.weight):
            raise ArgumentError("weight", "needs a weight above 0 for at least one class")

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        settings = _numbers("weight", self.weight), self.ignore_index, self.label_smoothing, self.axis
        return loss_functions.cross_entropy_terms(output, target, *settings)


def _numbers(key: str, weight: Given | Literal["balanced"]) -> Given:
    if isinstance(weight, str):
        raise ArgumentError(key, "is `balanced`, which needs a job's data to count; give the numbers")
    return weight


class Mean(Loss):
    """The mean of the output. It needs no target."""

    needs_target = False

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        return Terms(output)


class Sum(Loss):
    """The sum of the output. It needs no target."""

    needs_target = False

    @property
    def averages(self) -> bool:
        return False

    def compute(self, output: Tensor, target: Tensor) -> Terms:
        return Terms(output)

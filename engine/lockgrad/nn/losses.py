"""The losses that a config can name."""

from dataclasses import dataclass
from typing import ClassVar

from lockgrad.component import Component, Positive
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.nn import functional


@dataclass(frozen=True, kw_only=True)
class Loss(Component):
    """What training minimizes."""

    needs_target: ClassVar[bool] = True
    takes_classes: ClassVar[bool] = False
    """Whether a table's target holds classes under this loss."""
    averages: ClassVar[bool] = True
    """Whether it is a mean over the rows, and not their sum."""

    def __call__(self, output: Tensor, target: Tensor | None = None) -> Tensor:
        if target is None and self.needs_target:
            raise ArgumentError("target", f"the loss `{self.type_name}` needs one")
        return self.compute(output, output if target is None else target)

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError


class Mse(Loss):
    """The mean squared error."""

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(output, target)


class Mae(Loss):
    """The mean absolute error."""

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.l1_loss(output, target)


@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    """Half the squared error near the target, and linear further away."""

    delta: Positive = 1.0
    """The error at which it turns linear."""

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(output, target, self.delta)


class BinaryCrossEntropy(Loss):
    """For yes or no: takes logits, and a target from 0 to 1."""

    takes_classes = True

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(output, target)


class CrossEntropy(Loss):
    """For one class of several: takes logits, and class numbers or a weight per class."""

    takes_classes = True

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(output, target)


class Mean(Loss):
    """The mean of the output. It needs no target."""

    needs_target = False

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return output.mean()


class Sum(Loss):
    """The sum of the output. It needs no target."""

    needs_target = False
    averages = False

    def compute(self, output: Tensor, target: Tensor) -> Tensor:
        return output.sum()

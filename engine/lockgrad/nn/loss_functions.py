"""Losses as plain functions, which `nn.functional` offers, and the weighted sums behind their means."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from lockgrad.core.context import context
from lockgrad.core.tensor import (
    Operand,
    Tensor,
    arange,
    as_float,
    as_tensor,
    below_largest,
    checked_ids,
    elementwise,
    take,
)
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import FLOAT64, INT64, Array, Shape
from lockgrad.ir.ops.elementwise import LOGISTIC_LOSS

Reduction = Literal["mean", "sum", "none"]
ClassWeights = Tensor | Array | Sequence[float]


class WeightedSum(NamedTuple):
    """A mean before its division. Those of several batches add up to that of all their rows."""

    total: Tensor
    weight: Tensor | int
    """The number of terms, or the sum of their weights if the data decides it."""

    def mean(self) -> Tensor:
        """The mean is 0 if no term has any weight, so a batch of ignored labels teaches nothing."""
        weight = self.weight
        return self.total / (weight.where(weight != 0, 1) if isinstance(weight, Tensor) else weight)


class Terms(NamedTuple):
    """A loss before its reduction: a value for each row, token, pixel or element. Axis 0 has the rows."""

    values: Tensor
    """They are already multiplied by their weights."""
    weights: Tensor | None = None
    """What each adds to the divisor of the mean, in the shape of `values`; None if each adds 1."""

    def weighted(self, weights: Tensor | None) -> Self:
        """The terms with a further weight for each index of their leading axes: [rows] or [rows, tokens]."""
        if weights is None:
            return self
        shape = self.values.shape
        if shape[: weights.ndim] != weights.shape:
            raise ShapeError(f"weights of {list(weights.shape)} do not fit losses of {list(shape)}")
        factors = weights.astype(self.values.dtype).reshape(
            *weights.shape, *[1] * (len(shape) - weights.ndim)
        )
        combined = factors.broadcast_to(shape) if self.weights is None else self.weights * factors
        return type(self)(self.values.where(factors != 0, 0) * factors, combined)

    def sum(self) -> WeightedSum:
        return WeightedSum(
            self.values.sum(), self.values.size if self.weights is None else self.weights.sum()
        )

    def reduce(self, reduction: Reduction) -> Tensor:
        if reduction not in ("mean", "sum", "none"):
            raise ArgumentError("reduction", f"must be `mean`, `sum` or `none`, not {reduction!r}")
        if reduction == "none":
            return self.values
        return self.sum().mean() if reduction == "mean" else self.values.sum()


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """The labels as booleans along a new last axis of size `classes`."""
    result: Tensor = checked_ids(labels, classes, "labels").unsqueeze(-1) == arange(classes)
    return result


def mse_loss(output: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    return Terms(_error(output, target) ** 2).reduce(reduction)


def l1_loss(output: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    return Terms(_error(output, target).abs()).reduce(reduction)


def huber_loss(
    output: Tensor, target: Operand, delta: float = 1.0, *, reduction: Reduction = "mean"
) -> Tensor:
    distance = _error(output, target).abs()
    near = distance.clamp(max=delta)
    return Terms(near * (distance - 0.5 * near)).reduce(reduction)


def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Operand,
    weight: ClassWeights | float | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ClassWeights | float | None = None,
) -> Tensor:
    """The target holds probabilities, or is one number for all.

    `weight` multiplies each element's loss, and `pos_weight` the part of it that a target of 1 causes.
    """
    logits = as_float(logits)
    truth = _like(logits, target)
    if pos_weight is None:
        values = elementwise(LOGISTIC_LOSS, logits, truth)
    else:
        if_yes, if_no = (elementwise(LOGISTIC_LOSS, logits, answer) for answer in (1, 0))
        values = if_yes * truth * _spread_over(logits, pos_weight) + if_no * (1 - truth)
    return Terms(values if weight is None else values * _spread_over(logits, weight)).reduce(reduction)


def cross_entropy(
    logits: Tensor,
    target: Operand,
    weight: ClassWeights | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Tensor:
    """The target holds class numbers, or a probability for each class. `weight` has a number for each class.

    The classes lie along `axis`: by default the last one, or axis 1 if only that fits the target, as it does
    for logits of [N, C, H, W] and labels of [N, H, W].
    """
    terms = cross_entropy_terms(logits, as_tensor(target), weight, ignore_index, label_smoothing, axis)
    return terms.reduce(reduction)


def class_axis(logits: Shape, target: Shape, channels_first: bool = False) -> Literal[1, -1]:
    """Where logits have their classes. If the target fits axis 1 and the last, `channels_first` decides."""
    fits_last = target in (logits, logits[:-1], (*logits[:-1], 1))
    fits_first = target in ((*logits[:1], *logits[2:]), (*logits[:1], 1, *logits[2:]))
    return 1 if len(logits) > 2 and fits_first and (channels_first or not fits_last) else -1


def classes_last(logits: Tensor, target: Tensor, axis: int | None) -> tuple[Tensor, Tensor]:
    """The logits with their classes on the last axis, and the target to match."""
    if not logits.shape:
        raise ShapeError("cross entropy needs an output with a score for each class, not a single number")
    place = class_axis(logits.shape, target.shape) if axis is None else axis
    if not -logits.ndim <= place < logits.ndim:
        raise ShapeError(f"an output of {list(logits.shape)} has no axis {axis}")
    place %= logits.ndim
    if place == logits.ndim - 1:
        return logits, target
    order = [*range(place), *range(place + 1, logits.ndim), place]
    if target.ndim == logits.ndim:
        name, target = target.name, target.permute(order)
        target.name = name
    return logits.permute(order), target


def cross_entropy_terms(
    logits: Tensor,
    target: Tensor,
    weight: ClassWeights | None,
    ignore_index: int | None,
    smoothing: float,
    axis: int | None,
) -> Terms:
    """The terms of `cross_entropy`, in the shape of the logits without their class axis."""
    if not 0 <= smoothing <= 1:
        raise ArgumentError("label_smoothing", f"must be from 0 to 1, not {smoothing}")
    given = list(logits.shape), list(target.shape)
    logits, target = classes_last(logits, target, axis)
    *rows, classes = logits.shape
    weights = None if weight is None else _class_weights(weight, as_float(logits))
    if target.shape == logits.shape and (classes > 1 or target.dtype.kind == "f"):
        if ignore_index is not None:
            raise ArgumentError("ignore_index", "needs a target of class numbers, not of probabilities")
        return _against_probabilities(logits, target, weights, smoothing)
    if list(target.shape) not in (rows, [*rows, 1]):
        raise ShapeError(
            f"cross entropy on an output of {given[0]} needs a target of {rows} (class numbers) "
            f"or of {given[0]} (a weight per class), not {given[1]}"
        )
    if target.dtype.kind == "f":
        raise ShapeError(f"the class numbers in `{target.name or 'the target'}` must be integers, not floats")
    return _against_labels(logits, target.reshape(rows), weights, ignore_index, smoothing)


def _against_probabilities(logits: Tensor, target: Tensor, weights: Tensor | None, smoothing: float) -> Terms:
    """As in PyTorch, the class weights of such a target stay out of the mean's divisor."""
    logs = logits.log_softmax()
    shares = target.astype(logs.dtype)
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / logits.shape[-1]
    if weights is not None:
        shares = shares * weights
    counts = (shares != 0) | (logs != -math.inf)  # A class that is masked out, with no weight, adds 0.
    return Terms(-(logs.where(counts, 0) * shares).sum(-1))


def _against_labels(
    logits: Tensor, labels: Tensor, weights: Tensor | None, ignore_index: int | None, smoothing: float
) -> Terms:
    classes, counted = logits.shape[-1], None
    if ignore_index is not None:
        name, counted = labels.name, labels != ignore_index
        labels = labels.where(counted, 0)
        labels.name = name
        logits = logits.where(counted.unsqueeze(-1), 0)  # An ignored row may hold infinities.
    shifted = below_largest(logits, -1)
    chosen = shifted.where(one_hot(labels, classes), 0).sum(-1, keepdims=True)
    log_total = shifted.exp().sum(-1, keepdims=True).log()
    values, label_weights = (log_total - chosen).reshape(labels.shape), None
    if weights is not None:
        label_weights = take(weights, labels.astype(INT64))
        values = values * label_weights
    if smoothing:
        surprises = log_total - shifted
        evenly = (surprises if weights is None else surprises * weights).mean(-1)
        values = values * (1 - smoothing) + evenly * smoothing
    return Terms(values, label_weights).weighted(counted)


def _class_weights(weight: ClassWeights, logits: Tensor) -> Tensor:
    weights = weight.astype(logits.dtype) if isinstance(weight, Tensor) else Tensor(weight, logits.dtype)
    if weights.shape != logits.shape[-1:]:
        found = len(weights) if weights.ndim == 1 else list(weights.shape)
        raise ArgumentError("weight", f"needs a number for each of {logits.shape[-1]} classes, not {found}")
    return weights


def _spread_over(logits: Tensor, weight: ClassWeights | float) -> Tensor:
    """A weight for each element. It may broadcast to the logits, but not widen them."""
    given = weight if isinstance(weight, Tensor) else Tensor(weight, logits.dtype)
    if given.ndim > logits.ndim or any(
        a not in (1, b) for a, b in zip(given.shape[::-1], logits.shape[::-1], strict=False)
    ):
        raise ShapeError(f"weights of {list(given.shape)} do not fit an output of {list(logits.shape)}")
    return given.astype(logits.dtype)


def _error(output: Tensor, target: Operand) -> Tensor:
    """`output - target` as floats. Integers are subtracted in float64: they neither wrap nor round early."""
    if output.dtype.kind != "f":
        return _error(output.astype(FLOAT64), target).astype(context.default_float)
    return output - _like(output, target)


def _like(output: Tensor, target: Operand) -> Tensor | float:
    """The target in the float output's type and shape. An axis of size 1 may differ; nothing broadcasts."""
    if isinstance(target, int | float):
        return float(target)
    target = as_tensor(target)
    fitting = (target.shape, (*target.shape, 1), (*target.shape[:1], 1, *target.shape[1:]))
    if output.shape not in fitting and target.shape != (*output.shape, 1):
        raise ShapeError(f"the output is {list(output.shape)}, but the target is {list(target.shape)}")
    return target.reshape(output.shape).astype(output.dtype)

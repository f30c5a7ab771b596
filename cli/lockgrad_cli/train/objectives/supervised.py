"""Supervised training: one network, and a loss on its output and the data's target."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Literal, Self

from lockgrad.core.context import scope
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, BoundsError, ShapeError
from lockgrad.messages import listed
from lockgrad.nn.loss_functions import WeightedSum, class_axis
from lockgrad.nn.losses import CrossEntropy, Loss
from lockgrad.specs import Field, Network
from lockgrad_cli.config import NetworkConfig
from lockgrad_cli.data import Encoding, Split, Task
from lockgrad_cli.model.build import in_section, layer_key
from lockgrad_cli.train.batches import Batch, Batches, Tensors
from lockgrad_cli.train.class_labels import holds_ignored, loss_for
from lockgrad_cli.train.metrics import score_names
from lockgrad_cli.train.objectives.base import (
    Optimizers,
    maps_pixels,
    minimize,
)
from lockgrad_cli.train.objectives.heads import loss_of_heads
from lockgrad_cli.train.objectives.single import SingleNetwork, traced


class Supervised(SingleNetwork):
    """A loss such as `mean` needs no target, and then the loss is the only metric."""

    _has_unseen_classes = False

    def __init__(
        self, network: NetworkConfig, loss: Loss, encoding: Encoding, fields: Mapping[str, Field], dtype: str
    ) -> None:
        self._loss = loss
        super().__init__(network, encoding, fields, dtype)
        self.logits_from = None if encoding.task is Task.VALUES else self.model
        self.metric_names = ["loss"]
        if loss.needs_target:
            if encoding.target is None:
                problem = f"is missing, and `{loss.type_name}` needs it; the fields are {listed(fields)}"
                raise ArgumentError("data.target", problem)
            self.target = encoding.target
            self.metric_names += score_names(encoding)
        traced(self._fit_loss, fields)

    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        def loss_of(batch: Batch) -> WeightedSum:
            return self._loss_of(batch.run(self.model), batch.fields)

        optimizer = optimizers["optimizer"]
        return {"loss": minimize(loss_of, batches, optimizer, rate, averaged=self._loss.averages)}

    def eval_step(self, fields: Tensors) -> Tensors:
        """A row of a class that training lacks counts as wrong, and has the loss of an even guess."""
        output, target = self.predict_step(fields)["output"], self.target
        if target is None:
            return self._mean_loss(output, fields)
        scored = self._scored(output, fields)
        if self._has_unseen_classes:
            labels = fields[target]
            seen = (labels >= 0) | (labels == self._encoding.ignore_index)
            by_case = (
                (len(output), 1, *output.shape[2:]) if self.class_axis == 1 else (*output.shape[:-1], -1)
            )
            output, fields = output.where(seen.reshape(by_case), 0), fields | {target: labels.where(seen, 0)}
        return self._mean_loss(output, fields) | scored

    def for_split(self, split: Split) -> Self:
        objective = copy.copy(self)
        if self.target and self._encoding.task is not Task.VALUES and not self._encoding.heads:
            # The encoding gives a negative number to a class that training lacks.
            objective._has_unseen_classes = split.fields[self.target].min() < 0
            if isinstance(self._loss, CrossEntropy) and holds_ignored(self._encoding, split):
                objective._loss = dataclasses.replace(self._loss, ignore_index=self._encoding.ignore_index)
        return objective

    def finish_metrics(self, means: dict[str, float]) -> dict[str, float]:
        means = dict(means)
        means["loss"] /= means.pop("loss_weight", 1) or 1
        return means

    def _loss_of(self, output: Tensor, fields: Tensors) -> WeightedSum:
        """The loss of a batch's output, in which each row counts by its weight if `fields` has those."""
        target = fields[self.target] if self.target else None
        weights = self._weights(fields)
        return self._weighted_loss(output, target, weights)

    def _weighted_loss(self, output: Tensor, target: Tensor | None, weights: Tensor | None) -> WeightedSum:
        with scope("loss"):
            if target is not None and (heads := self._encoding.heads):
                return loss_of_heads(self._loss, heads, output, target, weights)
            return self._loss.terms(output, target, weights).sum()

    def _check_padding(self, network: Network) -> None:
        """Refuse an output for each token unless the target, too, has a value for each, and the reverse."""
        if network.output_padding and self.target not in self._encoding.masks:
            problem = "give an output for each token, and the loss needs one for each row; add a `pool`"
            raise ArgumentError("network.layers", problem)
        if self.target in self._encoding.masks and not network.output_padding:
            problem = f"give no output for each token, and the target `{self.target}` has a value for each"
            raise ArgumentError("network.layers", f"{problem}, being as long as the padded input")

    def _mean_loss(self, output: Tensor, fields: Tensors) -> Tensors:
        """A batch's `loss` for `eval_step`. `finish_metrics` divides a weighted one by `loss_weight`."""
        summed, rows = (
            self._loss_of(output, fields),
            len(output if output.shape else next(iter(fields.values()))),
        )
        if not self._loss.averages:
            return {"loss": summed.total / rows}
        if isinstance(summed.weight, Tensor):
            return {"loss": summed.total / rows, "loss_weight": summed.weight / rows}
        return {"loss": summed.mean()}

    def _fit_loss(self, batch: Tensors) -> None:
        """Settle what the loss leaves open, and refuse an output that misfits the target."""
        with in_section("network"):
            output = self.predict_step(batch)["output"]
        if isinstance(self.model.module, Network):
            self._check_padding(self.model.module)
        if self.target is None:
            return
        if isinstance(self._loss, CrossEntropy) and not self._encoding.heads:
            self.class_axis = axis = self._find_class_axis(self._loss, output, batch)
            self._loss = dataclasses.replace(self._loss, axis=axis)
        outputs = output.shape[self.class_axis] if output.shape else 1
        self._loss = loss_for(self._loss, self._encoding, outputs)
        try:
            with in_section("loss"):
                self._loss_of(output, batch)
            _check_classes(self.classes_last(output), self._encoding)
        except ShapeError as error:
            if not self.model.layers:
                raise ArgumentError("network.factory", str(error)) from None
            last = [built for built in self.model.layers if built.depth == 0][-1]
            advice = f"a last `linear` with `out: auto` gives the {self._encoding.output_width} that"
            if last.channels_first and batch[self.target].ndim > 2:
                advice = "a last convolution with `out: auto` gives the channels that"
            raise ArgumentError(layer_key(last.path), f"{error}; {advice} the target needs") from None

    def _find_class_axis(self, loss: CrossEntropy, output: Tensor, batch: Tensors) -> Literal[1, -1]:
        """A convolution has its classes on axis 1, and so has a Python model that maps pixels to pixels."""
        target, module = batch[self.target or ""], self.model.module
        if isinstance(module, Network):
            channels_first = module.channels_first
        else:
            channels_first = maps_pixels(output.shape, [batch[name].shape for name in self.model.fields])
        is_first = channels_first if loss.axis is None else loss.axis == 1
        if is_first and output.ndim > 2 and target.shape == output.shape:
            problem = f"is {list(target.shape)}, and a class per pixel needs class numbers, not probabilities"
            raise ArgumentError(
                "data.target", f"{problem}; for classes on the last axis, set `loss.axis: -1`"
            )
        if output.ndim <= 2:
            return -1
        return loss.axis or class_axis(output.shape, target.shape, channels_first)


def _check_classes(logits: Tensor, encoding: Encoding) -> None:
    if encoding.task is Task.CLASSES and encoding.classes and logits.shape[-1] < len(encoding.classes):
        width, count = logits.shape[-1], len(encoding.classes)
        cause = BoundsError.of(encoding.target or "", count - 1, width)
        raise ShapeError(f"the network has {width:,} outputs for {count:,} classes: {cause}")

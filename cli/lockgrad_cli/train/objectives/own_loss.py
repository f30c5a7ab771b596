"""Training on the `loss` method of a model that is written in Python."""

import copy
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Self

from lockgrad.core.context import default_float, enable_grad
from lockgrad.core.tensor import Tensor, as_tensor
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import Shape
from lockgrad.messages import listed
from lockgrad.nn import Module
from lockgrad.nn.loss_functions import class_axis
from lockgrad.nn.losses import Loss
from lockgrad.specs import Field
from lockgrad_cli.config import JobConfig, NetworkConfig
from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.build import Model, batch_fields, build_model, in_section
from lockgrad_cli.model.python_source import fields_named, loss_method, pointing_at
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX
from lockgrad_cli.train.batches import Batch, Batches, Tensors
from lockgrad_cli.train.metrics import score_names
from lockgrad_cli.train.objectives.base import (
    Noise,
    Optimizers,
    maps_pixels,
    minimize_with_metrics,
)
from lockgrad_cli.train.objectives.single import Result, SingleNetwork, traced

_LOGGED_ANYWAY = ("step", "epoch", "lr", "grad_norm")


class OwnLoss(SingleNetwork):
    """The model's `loss` returns a scalar, or a dict of scalars with `loss`. Each is a mean over the rows."""

    logits_from = None
    validates_with_noise = True

    def __init__(
        self, network: NetworkConfig, encoding: Encoding, fields: Mapping[str, Field], dtype: str
    ) -> None:
        super().__init__(network, encoding, fields, dtype)
        if (method := loss_method(self.model.module)) is None:
            choices = f"choose from {', '.join(sorted(Loss.types))}, or give the model a `loss` method"
            raise ArgumentError("loss", f"is missing; {choices}")
        self._method = _Method(method)
        with in_section("network"):
            self._read = fields_named(self.model.module, fields, None, "loss")
        if self.weight and self.weight not in self._read:
            problem = f"the model's `loss` method must take the field `{self.weight}`, and apply it"
            raise ArgumentError("data.weight", problem)
        self.metric_names = list(_traced(self.model, self._results, fields))
        for name, mask in encoding.masks.items():
            if name in self._read and mask not in self._read:
                problem = f"`loss` reads `{name}`, whose rows are padded, so it must take `{mask}` too"
                raise ArgumentError("network.factory", f"{problem}: that is true at the real tokens")
        if encoding.target and encoding.task is Task.CLASSES:
            self.class_axis = _class_axis(self.model, fields, encoding.target)[1]
        if encoding.target in self._read and encoding.task is not Task.VALUES:
            self.target = encoding.target
            self.metric_names += [name for name in score_names(encoding) if name not in self.metric_names]

    @property
    def fields(self) -> set[str]:
        return {*self.model.fields, *self._read}

    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        def results_of(batch: Batch) -> tuple[Tensor, Tensors]:
            results = batch.run(self._results)
            return results.pop("loss"), results

        loss, metrics = minimize_with_metrics(results_of, batches, optimizers["optimizer"], rate)
        return metrics | {"loss": loss}

    def eval_step(self, fields: Tensors) -> Tensors:
        with enable_grad():  # The model may call `lockgrad.grad`, as a physics-informed loss does.
            results = {name: value.detach() for name, value in self._results(fields).items()}
        if self.target:
            results |= self._scored(self.predict_step(fields)["output"], fields)
        return results

    def predict_step(self, fields: Tensors) -> Tensors:
        with enable_grad():
            return {"output": self.predictor(fields).detach()}

    def for_sampling(self) -> Self:
        """The objective whose predictor is the model's `sample`, if it has one: from noise to rows of `x`."""
        module, model = self.model.module, self.model
        if not callable(method := getattr(module, "sample", None)):
            return self
        width = getattr(module, "noise", None)
        if not isinstance(width, int) or width < 1 or "x" not in self._encoding.fields:
            needs = "the width of its noise in `self.noise`, and data with a field `x` to resemble"
            raise InputError(f"{model.sources[0]}: `sample` needs {needs}")
        objective = copy.copy(self)
        objective.noise = Noise("noise", width)
        try:
            read = fields_named(module, [*self._encoding.fields, "noise"], None, "sample")
        except ArgumentError as error:
            raise InputError(f"{model.sources[0]}: {error.problem}") from None
        objective.predictor = Model(_Method(method), read, model.dtype, sources=model.sources)
        return objective

    def _results(self, fields: Tensors) -> Tensors:
        """What the method returns, checked, with `loss` first."""
        with default_float(self.model.dtype), pointing_at(self.model.sources, "running `loss`"):
            returned = self._method(**{name: fields[name] for name in self._read})
        results = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        if "loss" not in results:
            raise self._refusal(f"a dict with the entry `loss`, and this one has {listed(map(str, results))}")
        if not isinstance(results["loss"], Tensor):
            raise self._refusal(f"a Tensor or a dict of them, not {type(results['loss']).__name__}")
        return {name: self._scalar(name, results[name]) for name in dict.fromkeys(["loss", *results])}

    def _scalar(self, name: object, value: object) -> Tensor:
        if not isinstance(name, str) or name in _LOGGED_ANYWAY or name.startswith(VALIDATION_PREFIX):
            taken = f"{', '.join(_LOGGED_ANYWAY)} and {VALIDATION_PREFIX}*"
            raise self._refusal(f"another name than {name!r}: names are text, and the log uses {taken}")
        if not isinstance(value, Tensor | Real):
            raise self._refusal(f"a Tensor as `{name}`, not {type(value).__name__}")
        number = as_tensor(value if isinstance(value, Tensor) else float(value))
        if number.size != 1:
            raise self._refusal(f"one number as `{name}`, not shape {list(number.shape)}; take its `.mean()`")
        return number.reshape(()).astype(self.model.dtype)

    def _refusal(self, expected: str) -> InputError:
        return InputError(f"{self.model.sources[0]}: `loss` must return {expected}")


def task_of(config: JobConfig, encoding: Encoding) -> Task:
    """What a model with its own loss predicts, given the encoding that takes the target for classes.

    An output for each class is read as logits, and so is a single one for two classes that are not in
    arrays: there 0 and 1 stay as they are in any case, and the output may as well be a distance.
    """
    if not encoding.target or not encoding.classes or "float" in encoding.fields[encoding.target].dtype:
        return Task.VALUES
    fields, count = batch_fields(encoding, config.data.batch_size), len(encoding.classes)
    with default_float(config.dtype), config.blame():
        model = build_model(config.network, encoding, fields, config.dtype)
    shape, axis = _class_axis(model, fields, encoding.target)
    row = shape[1:]
    if count > 1 and row and shape[axis] == count:
        return Task.CLASSES
    is_binary = count == 2 and math.prod(row) == 1
    is_numbered = encoding.type_name == "arrays" and encoding.classes == ["0", "1"]
    return Task.BINARY if is_binary and not is_numbered else Task.VALUES


def _class_axis(model: Model, fields: Mapping[str, Field], target: str) -> tuple[Shape, int]:
    """The shape of the model's output, and the axis on which it would have the target's classes."""
    shape = _traced(model, model, fields).shape
    is_picture = maps_pixels(shape, [fields[name].shape for name in model.fields])
    return shape, class_axis(shape, fields[target].shape, is_picture)


def _traced(model: Model, function: Callable[[Tensors], Result], fields: Mapping[str, Field]) -> Result:
    """What a function gives for a batch outside training, with shapes but no values."""
    model.module.eval()
    result = traced(function, fields)
    model.module.train()
    return result


class _Method(Module):
    """Calls a method as a module calls `forward`, which may branch on tensors but keep no Python state."""

    def __init__(self, method: Callable[..., object]) -> None:
        self.forward = method  # type: ignore[method-assign]

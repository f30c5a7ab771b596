"""`SingleNetwork`: what the objectives that train one network have in common."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lockgrad.core.context import Trace
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor, placeholder
from lockgrad.specs import Field
from lockgrad_cli.config import NetworkConfig
from lockgrad_cli.data import Encoding
from lockgrad_cli.model.build import build_model
from lockgrad_cli.train.batches import Tensors
from lockgrad_cli.train.metrics import Scorer, make_scorer
from lockgrad_cli.train.objectives.base import OUTPUT, TARGET, WEIGHTS, Objective

Result = TypeVar("Result")


class SingleNetwork(Objective):
    """One network that both trains and predicts. It may read any field but the rows' weights."""

    loss_name = "loss"

    def __init__(
        self, network: NetworkConfig, encoding: Encoding, fields: Mapping[str, Field], dtype: str
    ) -> None:
        self._encoding, self.weight = encoding, encoding.weight
        readable = {name: field for name, field in fields.items() if name != encoding.weight}
        self.model = self.predictor = build_model(network, encoding, readable, dtype)
        self.networks = {"network": self.model}

    def scorer(self, names: Collection[str] | None = None, threshold: float | None = None) -> Scorer | None:
        return make_scorer(self._encoding, names, threshold) if self.target else None

    def _scored(self, output: Tensor, fields: Tensors) -> Tensors:
        """The results of `eval_step` that go to the scorer."""
        assert self.target is not None
        scored = {OUTPUT: self.classes_last(output), TARGET: fields[self.target]}
        weights = self._weights(fields)
        return scored if weights is None else scored | {WEIGHTS: weights}

    def _weights(self, fields: Tensors) -> Tensor | None:
        """How much each row counts; or for a target with a value for each token, which tokens do."""
        return fields.get(self._encoding.masks.get(self.target or "") or self.weight or "")


def traced(function: Callable[[Tensors], Result], fields: Mapping[str, Field]) -> Result:
    """What a function gives for a batch of these fields, with shapes but no values."""
    with Trace() as trace, keyed(0, 0):
        return function({name: placeholder(trace, name, f.shape, f.dtype) for name, f in fields.items()})

"""Training an ensemble: each member has the loss of its own output, on the rows outside its fold."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from lockgrad.core.context import scope
from lockgrad.core.tensor import Tensor, arange
from lockgrad.errors import ArgumentError
from lockgrad.nn.loss_functions import WeightedSum
from lockgrad.nn.losses import Loss
from lockgrad.specs import Field
from lockgrad.zoo.ensemble import Ensemble
from lockgrad_cli.config import EnsembleNetwork
from lockgrad_cli.data import Encoding, Split, Task
from lockgrad_cli.train.batches import Batch, Batches, Tensors
from lockgrad_cli.train.objectives.base import Optimizers, minimize
from lockgrad_cli.train.objectives.supervised import Supervised


class Bagging(Supervised):
    """An ensemble predicts its members' mean output: for a row with a fold, of those that held it out."""

    _rows = 1
    _lone_classes: tuple[int, ...] = ()

    def __init__(
        self,
        network: EnsembleNetwork,
        loss: Loss,
        encoding: Encoding,
        fields: Mapping[str, Field],
        dtype: str,
    ) -> None:
        if not loss.needs_target:
            raise ArgumentError("loss", f"an ensemble learns a target, and `{loss.type_name}` has none")
        self._fold, self._network = encoding.fold_field, network
        super().__init__(network, loss, encoding, fields, dtype)

    @property
    def fields(self) -> set[str]:
        return super().fields | ({self._fold} if self._fold else set())

    def fit(self, split: Split) -> None:
        self._ensemble.fit(split.fields, split.rows)
        self._rows = len(split)

    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        def loss_of(batch: Batch) -> WeightedSum:
            outputs, fields = batch.run(self.model), batch.fields
            assert self.target is not None
            weights = self._each_member(fields[self.weight]) if self.weight else None
            if self._fold:
                trains = (~self._holds_out(fields[self._fold])).astype(outputs.dtype).flatten()
                weights = trains if weights is None else trains * weights
            flat = outputs.reshape(-1, outputs.shape[-1])
            loss = self._weighted_loss(flat, self._each_member(fields[self.target]), weights)
            return self._penalized(loss, fields)

        optimizer = optimizers["optimizer"]
        return {"loss": minimize(loss_of, batches, optimizer, rate)}

    def predict_step(self, fields: Tensors) -> Tensors:
        outputs = self.model(fields)
        if self._fold is None or self._fold not in fields:
            return {"output": outputs.mean(1)}
        voting = self._holds_out(fields[self._fold]).astype(outputs.dtype).unsqueeze(-1)
        return {"output": (outputs * voting).sum(1) / voting.sum(1)}

    def for_split(self, split: Split) -> Self:
        """Also finds the classes of one fold alone, which the members that score them never saw."""
        objective, encoding = super().for_split(split), self._encoding
        has_folds = self._fold is not None and self._fold in split.fields and encoding.folds > 1
        if has_folds and encoding.task is Task.CLASSES and not encoding.heads:
            labels, folds = split.gather([self.target or "", self._fold or ""]).values()
            if labels.ndim == 1:
                pairs = np.unique(labels * encoding.folds + folds)
                classes, counts = np.unique(pairs // encoding.folds, return_counts=True)
                objective._lone_classes = tuple(classes[counts == 1].tolist())
        return objective

    def _mean_loss(self, output: Tensor, fields: Tensors) -> Tensors:
        """A lone class has the loss of an even guess. Its own only grows, and would stop the run too soon."""
        if self._lone_classes:
            is_lone = fields[self.target or ""].unsqueeze(-1) == Tensor(np.array(self._lone_classes))
            output = output.where(~is_lone.any(-1).unsqueeze(-1), 0)
        return super()._mean_loss(output, fields)

    @property
    def _ensemble(self) -> Ensemble:
        assert isinstance(self.model.module, Ensemble)
        return self.model.module

    def _holds_out(self, folds: Tensor) -> Tensor:
        """Whether each member holds each row out, as [rows, members]."""
        assert self._encoding.folds is not None
        holds: Tensor = folds.unsqueeze(-1) == arange(self._ensemble.size) % self._encoding.folds
        return holds

    def _each_member(self, field: Tensor) -> Tensor:
        """The field with each row repeated for every member."""
        rows, *rest = field.shape
        return field.unsqueeze(1).broadcast_to((rows, self._ensemble.size, *rest)).reshape(-1, *rest)

    def _penalized(self, loss: WeightedSum, fields: Tensors) -> WeightedSum:
        """The loss with the penalties' gradient but not their value, which `val_loss` lacks too."""
        network, ensemble = self._network, self._ensemble
        with scope("loss"):
            penalty = ensemble.scale_norm() * (network.sparsity / self._rows) * loss.weight
            penalty = penalty + ensemble.word_norm(fields) * network.ridge
            if not isinstance(penalty, Tensor):
                return loss
            return WeightedSum(loss.total + (penalty - penalty.detach()), loss.weight)

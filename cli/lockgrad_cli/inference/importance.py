"""Permutation importance: how much a model's loss rises when one of the user's columns is shuffled."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from lockgrad.core.random import permutations
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import INT64, Array, Spec
from lockgrad_cli.data import Split
from lockgrad_cli.data.input_columns import InputColumn, input_columns
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.train.batches import Batches, DataLoader, StepInputs, Tensors
from lockgrad_cli.train.validation import Validator

MOST_ROWS, FEWEST_ROWS = 10_000, 100
MOST_REPEATS, FEWEST_REPEATS = 10, 3
# Rows times parameters, summed over all the shuffles: about the multiply-adds that a sample may cost.
WORK = 10**11


@dataclass(frozen=True)
class Importance:
    """What one column is worth to a model."""

    column: str
    rise: float
    """The loss with the column shuffled, less the loss without: the mean over several shuffles."""
    deviation: float
    """The standard deviation of `rise` between the shuffles."""


def columns_read(run: TrainedModel) -> list[InputColumn]:
    """The user's columns that the model reads. Empty for pictures, text and prebatched data."""
    return [column for column in input_columns(run.encoding) if column.field in run.predictor.fields]


def sample_size(run: TrainedModel, rows: int) -> tuple[int, int]:
    """How many of these rows `column_importance` scores, and how often it shuffles each column."""
    parameters = sum(each.size for each in run.objective.model.module.named_parameters().values())
    tokens = max((run.encoding.fields[name].shape[0] for name in run.encoding.masks), default=1)
    affordable = WORK // max(parameters * tokens * len(columns_read(run)), 1)
    rows = min(rows, MOST_ROWS, max(affordable // FEWEST_REPEATS, FEWEST_ROWS))
    return rows, min(max(affordable // rows, FEWEST_REPEATS), MOST_REPEATS)


def column_importance(run: TrainedModel, split: Split, seed: int = 0) -> list[Importance]:
    """The importance of each of `columns_read` on a seeded sample of these rows, the greatest first."""
    columns = columns_read(run)
    if not columns:
        return []
    if len(split) < 2:
        raise InputError("shuffling a column needs two rows or more that have the target")
    count, repeats = sample_size(run, len(split))
    chosen = split.rows[np.sort(permutations(len(split), seed, np.arange(1))[0, :count])]
    sample = Split.whole({name: values[chosen] for name, values in split.fields.items()})
    batch_size, config = run.config.data.validation_batch_size, run.config
    validator = Validator(run.objective, sample, run.settings, batch_size, config.seed, scores=())
    validator.loader = loader = _ShufflingLoader(
        sample, run.objective.fields, columns, config.dtype, batch_size
    )
    intact, found = validator.run()["loss"], []
    orders = permutations(count, seed, 1 + np.arange(repeats))
    for number, column in enumerate(columns):
        rises = []
        for order in orders:
            loader.column, loader.order = number, order
            rises.append(validator.run()["loss"] - intact)
        found.append(Importance(column.name, float(np.mean(rises)), float(np.std(rises, ddof=1))))
    return sorted(found, key=lambda each: -each.rise)


class _ShufflingLoader(DataLoader):
    """Gives row `r` the values that row `order[r]` has in one column.

    The column and the order are inputs of the step, so one compiled step serves all the shuffles.
    """

    def __init__(
        self, split: Split, names: Collection[str], columns: list[InputColumn], dtype: str, batch_size: int
    ) -> None:
        super().__init__(split, names, dtype=dtype, batch_size=batch_size)
        self.column, self.order = 0, split.rows
        # For each value in a field's row, the number of the column that it comes from.
        owners = {each.field: np.full((1, *split.fields[each.field].shape[1:]), -1) for each in columns}
        for number, column in enumerate(columns):
            column.of(owners)[...] = number
            owners |= {name: np.full((1, 1), number) for name in column.companions}
        self._owners = {name: Tensor(numbers) for name, numbers in owners.items()}

    def inputs(self, rows: Array) -> StepInputs:
        return {"rows": rows, "donors": self.order[rows], "column": np.full(len(rows), self.column)}

    def example_inputs(self) -> list[dict[str, Spec]]:
        return [
            each | {"donors": each["rows"], "column": Spec((), INT64)} for each in super().example_inputs()
        ]

    def batches(self, inputs: Tensors, seed: Tensor | int = 0, step: Tensor | int = 0) -> Batches:
        (own,) = batches = super().batches(inputs, seed, step)
        (donors,) = super().batches({"rows": inputs["donors"]}, seed, step)
        for name, owners in self._owners.items():
            own.fields[name] = donors.fields[name].where(owners == inputs["column"], own.fields[name])
        return batches

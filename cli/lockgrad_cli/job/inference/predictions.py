"""A model's outputs in the data's own terms, and as the columns of a CSV file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad_cli.data import Encoding, Rows, Task, TextEncoding
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.job.inference.trained import Trained
from lockgrad_cli.job.inference.writing import Columns, numbered_columns
from lockgrad_cli.runs.outputs import OutputKind

MOST_PROBABILITY_COLUMNS = 1000

# A table of other columns and a last one called `prediction` may be someone's data, so it takes a receipt.
PREDICTIONS = OutputKind(
    "a file of predictions",
    rb"(file,)?prediction(_\d+)?(,prediction_\d+)*\r?\n"
    rb'|([^\n]*,)?prediction(_\d+)?,(probability|"?probability_[^\n]*,"?probability_[^\n]*)\r?\n'
    rb'|\[\n\{("file": "[^\n]*", )?"prediction(_1)?": ',
)


@dataclass(frozen=True)
class Predictions:
    """For some rows, along the first axis."""

    values: Array
    """Places in `classes` if there are any, and otherwise numbers in the target's own units."""
    probabilities: Array | None = None
    """Of each class along the last axis. For several yes-or-no targets, of each yes."""
    classes: list[str] | None = None

    @property
    def spelled(self) -> Array:
        return self.values if self.classes is None else np.array(self.classes, object)[self.values]


def predict(run: Trained, rows: Rows) -> Iterator[Predictions]:
    """The predictions for all the rows, in order, some at a time."""
    done = 0
    for outputs in run.outputs(run.predictor, rows):
        finite = np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if not finite.all():
            raise TrainerError(
                f"the model's output for row {done + finite.argmin() + 1:,} is not a finite number"
            )
        yield _interpret(outputs, run.encoding)
        done += len(outputs)


def _interpret(outputs: Array, encoding: Encoding) -> Predictions:
    if encoding.task is Task.VALUES:
        values = encoding.in_own_units(outputs)
        return Predictions(values[:, 0] if values.shape[1:] == (1,) else values)
    if encoding.classes is None:
        yes = encoding.probabilities(outputs)[:, 1].reshape(outputs.shape)
        return Predictions((outputs > 0).astype(np.int64), yes)
    classes = encoding.classes if encoding.task is Task.BINARY else _classes_of(encoding, outputs.shape[-1])
    probabilities = encoding.probabilities(
        outputs if encoding.task is Task.BINARY else outputs[..., : len(classes)]
    )
    return Predictions(probabilities.argmax(axis=-1), probabilities, classes)


def _classes_of(encoding: Encoding, width: int) -> list[str]:
    """Spare outputs stand for higher class numbers. Where classes have names, they stand for nothing."""
    classes, numbers = encoding.classes or [], [str(number) for number in range(width)]
    return (
        numbers if encoding.type_name in ("arrays", "idx") and classes == numbers[: len(classes)] else classes
    )


def prediction_columns(run: Trained, rows: Rows) -> Iterator[Columns]:
    done = 0
    for predictions in predict(run, rows):
        count = len(predictions.values)
        names = {} if rows.names is None else {"file": np.array(rows.names[done : done + count], object)}
        yield names | _columns(predictions, run.encoding)
        done += count


def _columns(predictions: Predictions, encoding: Encoding) -> Columns:
    spelled, probabilities, classes = predictions.spelled, predictions.probabilities, predictions.classes
    if isinstance(encoding, TextEncoding):
        return {"prediction": np.array(["".join(window) for window in spelled], object)}
    if probabilities is None:
        return numbered_columns("prediction", _in_precision(spelled, encoding))
    columns, probabilities = numbered_columns("prediction", spelled), probabilities.astype(encoding.dtype)
    if classes is None:
        return columns | numbered_columns("probability", probabilities)
    if spelled.ndim > 1 or len(classes) > MOST_PROBABILITY_COLUMNS:
        return columns | numbered_columns("probability", probabilities.max(axis=-1))
    return columns | {f"probability_{name}": probabilities[:, place] for place, name in enumerate(classes)}


def _in_precision(values: Array, encoding: Encoding) -> Array:
    """Drop the digits that the model never had. A target far from zero keeps those that its mean adds."""
    return (
        values
        if abs(encoding.target_mean) > 10 * encoding.target_deviation
        else values.astype(encoding.dtype)
    )

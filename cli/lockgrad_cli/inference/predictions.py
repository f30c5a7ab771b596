"""A model's outputs in the data's own terms, and as the columns of a CSV file."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Encoding, Rows, Task, TextEncoding, TokenEncoding
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.inference.inputs import unused_name
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import Columns, numbered_columns
from lockgrad_cli.runs.outputs import OutputKind
from lockgrad_cli.train.metrics import decide

MOST_PROBABILITY_COLUMNS = 1000


@dataclass(frozen=True)
class Predictions:
    """A model's predictions for some rows, which lie along the first axis."""

    values: Array
    """Places in `classes` if there are any, and otherwise numbers in the target's own units."""
    probabilities: Array | None = None
    """The probability of each class, along the last axis. For several yes-or-no targets, of each yes."""
    classes: list[str] | None = None
    heads: dict[str, "Predictions"] = field(default_factory=dict)
    """The predictions of each of several targets, by its name. `values` then has a column for each."""


def predict(run: TrainedModel, rows: Rows) -> Iterator[Predictions]:
    """The predictions for all the rows, in order, some at a time; or those for all their tokens."""
    if isinstance(run.encoding, TokenEncoding):
        raise InputError(
            f"{run.folder.path} writes text; use `trainer sample`, or score it with `trainer eval`"
        )
    done, mask = 0, _predicted_tokens(run, rows)
    for outputs in run.outputs(rows):
        finite = np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if not finite.all():
            raise TrainerError(
                f"the model's output for row {done + finite.argmin() + 1:,} is not a finite number"
            )
        cases = outputs if mask is None else outputs[mask[done : done + len(outputs)]]
        if len(cases):
            yield _interpret(cases, run.encoding, run.threshold)
        done += len(outputs)


def _predicted_tokens(run: TrainedModel, rows: Rows) -> Array | None:
    """The mask of the real tokens, if the rows have different lengths and each token has a target."""
    mask = run.encoding.masks.get(run.encoding.target or "")
    return rows.fields[mask] if mask and mask in run.predictor.fields else None


def _interpret(outputs: Array, encoding: Encoding, threshold: float | None) -> Predictions:
    if encoding.heads:
        heads = {
            head.name: _interpret(outputs[:, head.outputs], head.encoding, None) for head in encoding.heads
        }
        return Predictions(np.stack([each.values for each in heads.values()], axis=1), heads=heads)
    if encoding.task is Task.VALUES:
        values = encoding.in_own_units(outputs)
        return Predictions(values[:, 0] if values.shape[1:] == (1,) else values)
    if encoding.classes is None:
        both = encoding.probabilities(outputs).reshape(*outputs.shape, 2)
        return Predictions(decide(encoding, both, threshold), both[..., 1])
    classes = encoding.classes
    if encoding.task is not Task.BINARY:
        classes = _classes_of(encoding, outputs.shape[-1])
        outputs = outputs[..., : len(classes)]
    probabilities = encoding.probabilities(outputs)
    return Predictions(decide(encoding, probabilities, threshold), probabilities, classes)


def _classes_of(encoding: Encoding, width: int) -> list[str]:
    """The classes of `width` outputs. Spare ones stand for higher numbers, unless classes have names."""
    classes, numbers = encoding.classes or [], [str(number) for number in range(width)]
    numbered = encoding.type_name in ("arrays", "idx") and classes == numbers[: len(classes)]
    return numbers if numbered else classes


def predictions_file(encoding: Encoding, keep: Sequence[str]) -> OutputKind:
    """The files that `predict` may replace, when it is to keep these columns.

    Any other columns and a last one called `prediction` may be someone's data, so they are no signature.
    """
    name = "a file of predictions"
    if any(column.name.startswith("prediction") for column in encoding.describe()):
        return OutputKind(name)  # The header could be the training data's, wherever that has been moved.
    kept = re.escape(",".join(keep))
    starts = (
        rf"((file|index(,token)?|{kept}),)?prediction(_\d+)?(,prediction_\d+)*\r?\n",
        r'([^\n]*,)?prediction(_\d+)?,(probability|"?probability_[^\n]*,"?probability_[^\n]*)\r?\n',
        r'\[\n\{([^\n]*, )?"prediction(_1)?": ',
    )
    return OutputKind(name, "|".join(starts).encode(errors="surrogateescape"))


def prediction_columns(run: TrainedModel, rows: Rows, kept: Columns) -> Iterator[Columns]:
    """The result's columns, some rows at a time: those kept from the input, and then the model's."""
    if any(len(cells) != len(values) for cells in kept.values() for values in rows.fields.values()):
        raise TrainerError("the data changed while it was being read")
    if rows.names is not None:
        kept = {"file": np.array(rows.names, object)}
    if (mask := _predicted_tokens(run, rows)) is not None:
        numbers, places = np.nonzero(mask)
        kept = {"index": kept["index"][numbers] if "index" in kept else numbers, "token": places}
    done = 0
    for predictions in predict(run, rows):
        count, own = len(predictions.values), _columns(predictions, run.encoding)
        copied = {
            unused_name(name, kept, own) if name in own else name: cells[done : done + count]
            for name, cells in kept.items()
        }
        yield copied | own
        done += count


def npy_pieces(run: TrainedModel, rows: Rows) -> Iterator[bytes]:
    """The predictions as a .npy file of one array, in which a row keeps its shape, as a picture needs."""
    parts = list(predict(run, rows))
    values, classes = np.concatenate([part.values for part in parts]), parts[0].classes
    if classes and classes != [str(number) for number in range(len(classes))]:
        values = np.array(classes)[values]
    np.save(file := io.BytesIO(), _in_precision(values, run.encoding) if values.dtype.kind == "f" else values)
    yield file.getvalue()


def _columns(predictions: Predictions, encoding: Encoding) -> Columns:
    if predictions.heads:
        return _columns_of_heads(predictions, encoding)
    values, probabilities, classes = predictions.values, predictions.probabilities, predictions.classes
    spelled = values if classes is None else np.array(classes, object)[values]
    if isinstance(encoding, TextEncoding):
        return {"prediction": np.array(["".join(window) for window in spelled], object)}
    if probabilities is None:
        return numbered_columns("prediction", _in_precision(spelled, encoding))
    columns, probabilities = numbered_columns("prediction", spelled), probabilities.astype(encoding.dtype)
    if classes is None:
        return columns | numbered_columns("probability", probabilities)
    if spelled.ndim > 1 or len(classes) > MOST_PROBABILITY_COLUMNS:
        chosen = np.take_along_axis(probabilities, values[..., None], axis=-1)[..., 0]
        return columns | numbered_columns("probability", chosen)
    return columns | {f"probability_{name}": probabilities[:, place] for place, name in enumerate(classes)}


def _columns_of_heads(predictions: Predictions, encoding: Encoding) -> Columns:
    """`prediction_TARGET` for each target, and then `probability_TARGET_CLASS` for each of their classes."""
    columns: Columns = {}
    for head in encoding.heads:
        for name, cells in _columns(predictions.heads[head.name], head.encoding).items():
            kind, mark, rest = name.partition("_")
            columns[unused_name(f"{kind}_{head.name}{mark}{rest}", columns)] = cells
    return dict(sorted(columns.items(), key=lambda column: not column[0].startswith("prediction")))


def _in_precision(values: Array, encoding: Encoding) -> Array:
    """Drop the digits that the model never had. A target far from zero keeps those that its mean adds."""
    far_from_zero = abs(encoding.target_mean) > 10 * encoding.target_deviation
    return values if far_from_zero else values.astype(encoding.dtype)

"""What a loss's `ignore_index` and `balanced` mean for a dataset. The encoding keeps that for later use."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import Array
from lockgrad.messages import listed
from lockgrad.nn.losses import BinaryCrossEntropy, CrossEntropy, Loss
from lockgrad_cli.data import Dataset, Encoding, Split, Task
from lockgrad_cli.data.labels import are_numbers

_BLOCK_VALUES = 1 << 20


def is_balanced(loss: Loss | None) -> bool:
    return "balanced" in (getattr(loss, "weight", None), getattr(loss, "pos_weight", None))


def with_ignore_index(encoding: Encoding, loss: Loss | None) -> Encoding:
    """The encoding with the loss's `ignore_index` as a value of the encoded target."""
    if not isinstance(loss, CrossEntropy) or encoding.target is None:
        return encoding
    if loss.ignore_index is None or loss.ignore_index == Encoding.ignore_index:
        return dataclasses.replace(encoding, ignore_index=Encoding.ignore_index)
    index, classes = loss.ignore_index, encoding.classes or []
    if np.dtype(encoding.fields[encoding.target].dtype).kind == "f":
        raise ArgumentError("ignore_index", "needs a target of class numbers, not of probabilities")
    if encoding.pretrained and not classes:
        raise ArgumentError("ignore_index", "does not apply to a language model's tokens; remove it")
    if not _holds_raw_numbers(encoding):
        names = classes if are_numbers(classes) else [str(place) for place in range(len(classes))]
        if str(index) not in names:
            raise ArgumentError("ignore_index", f"is {index}, and the classes are {listed(names)}")
        index = names.index(str(index))
    return dataclasses.replace(encoding, ignore_index=index)


def with_label_counts(dataset: Dataset, loss: Loss | None) -> Dataset:
    """The dataset, with an encoding that knows whether labels are ignored, and the `balanced` weights."""
    if dataset.encoding.heads:
        for key in ("weight", "ignore_index", "pos_weight"):
            if getattr(loss, key, None) is not None and (key != "pos_weight" or is_balanced(loss)):
                raise ArgumentError(key, "is about the classes of one target, and the data has several")
        return dataset
    encoding = with_ignore_index(dataset.encoding, loss)
    if encoding.target is None or encoding.task is Task.VALUES or loss is None:
        return dataset
    if encoding.task is Task.CLASSES:
        encoding = dataclasses.replace(encoding, ignores_labels=holds_ignored(encoding, dataset.training))
        if _holds_raw_numbers(encoding) and encoding.ignore_index == len(encoding.classes or ()) - 1:
            # A mark such as 255 is no class.
            whole = Split.whole(dataset.training.fields)
            highest = max(each.max(initial=0) for each in _counted_labels(encoding, whole))
            encoding = dataclasses.replace(encoding, classes=[str(each) for each in range(highest + 1)])
    weights = _balanced_weights(encoding, dataset.training) if is_balanced(loss) else None
    return dataclasses.replace(dataset, encoding=dataclasses.replace(encoding, balanced_weights=weights))


def holds_ignored(encoding: Encoding, split: Split) -> bool:
    """Whether any of these rows has the label that counts for nothing."""
    if encoding.task is not Task.CLASSES or split.fields[encoding.target or ""].dtype.kind == "f":
        return False
    if encoding.ignore_index < 0 and not (encoding.ignores_labels or _holds_raw_numbers(encoding)):
        return False
    return any((block == encoding.ignore_index).any() for block in _blocks(encoding, split))


def loss_for(loss: Loss, encoding: Encoding, outputs: int) -> Loss:
    """The loss with numbers in place of what it leaves to the data, for a model with so many outputs."""
    weights = encoding.balanced_weights
    if is_balanced(loss) and weights is None:
        key = "loss.weight" if isinstance(loss, CrossEntropy) else "loss.pos_weight"
        raise ArgumentError(key, "is `balanced`, and this run did not count its classes; give the numbers")
    if isinstance(loss, CrossEntropy):
        weight = (
            (*weights, *[1.0] * (outputs - len(weights))) if weights and is_balanced(loss) else loss.weight
        )
        ignores = encoding.ignores_labels
        return dataclasses.replace(
            loss, weight=weight, ignore_index=encoding.ignore_index if ignores else None
        )
    if isinstance(loss, BinaryCrossEntropy) and weights and is_balanced(loss):
        return dataclasses.replace(loss, pos_weight=tuple(weights) if len(weights) > 1 else weights[0])
    return loss


def _holds_raw_numbers(encoding: Encoding) -> bool:
    """Whether the target is the data's own integers. Other sources number the classes that they find."""
    classes = encoding.classes or []
    return encoding.type_name in ("arrays", "idx") and classes == [str(each) for each in range(len(classes))]


def _balanced_weights(encoding: Encoding, split: Split) -> list[float]:
    """For each class, the weight that gives all an equal sum. For yes or no: the noes to a yes, by column."""
    assert encoding.target is not None
    spec = encoding.fields[encoding.target]
    if encoding.task is Task.BINARY:
        columns = shape[0] if len(shape := encoding.case_shape(encoding.target)) == 1 else 1
        yes = sum(block.reshape(-1, columns).sum(0, np.float64) for block in _blocks(encoding, split))
        no = sum(block.size for block in _blocks(encoding, split)) / columns - yes
        ratios: list[float] = np.divide(no, yes, out=np.ones(columns), where=yes * no > 0).tolist()
        return ratios
    size = encoding.output_width or 1
    if np.dtype(spec.dtype).kind == "f":
        counts = sum(block.reshape(-1, size).sum(0, np.float64) for block in _blocks(encoding, split))
    else:
        counts = sum(np.bincount(each, minlength=size) for each in _counted_labels(encoding, split))
    mean = np.sum(counts) / max(np.count_nonzero(counts), 1)
    weights: list[float] = np.divide(mean, counts, out=np.ones(size), where=np.greater(counts, 0)).tolist()
    return weights


def _counted_labels(encoding: Encoding, split: Split) -> Iterator[Array]:
    for block in _blocks(encoding, split):
        yield block[(block >= 0) & (block != encoding.ignore_index)].astype(np.int64)


def _blocks(encoding: Encoding, split: Split) -> Iterator[Array]:
    """The split's target, some rows at a time: it may be larger than memory."""
    target = split.fields[encoding.target or ""]
    count = max(1, _BLOCK_VALUES // target[0].size)
    for start in range(0, len(split), count):
        yield encoding.target_cases(split.fields, split.rows[start : start + count])

"""The loss of several targets, each of which has its own part of the network's output."""

from collections.abc import Sequence

from lockgrad.core.tensor import Tensor
from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import INT64
from lockgrad.nn.loss_functions import WeightedSum
from lockgrad.nn.losses import CrossEntropy, Loss
from lockgrad_cli.data.encoding import Head, Task


def loss_of_heads(
    loss: Loss, heads: Sequence[Head], output: Tensor, target: Tensor, weights: Tensor | None
) -> WeightedSum:
    """The loss over the cells of `target` that are not blank. Classes beside numbers take the cross entropy.

    A class that training lacks has the loss of an even guess.
    """
    if output.shape != (len(target), heads[-1].outputs.stop):
        raise ShapeError(f"the network gives {list(output.shape)} for {len(heads)} targets")
    filled = target.abs() >= 0  # which NaN is not
    target, cells = target.where(filled, 0), filled.astype(output.dtype)
    cells = cells if weights is None else cells * weights.reshape(-1, 1)
    tasks = {head.encoding.task for head in heads}
    if tasks == {Task.VALUES}:
        return loss.terms(output, target, cells).sum()
    if tasks == {Task.BINARY}:
        return loss.terms(output.where(target >= 0, 0), target.clamp(min=0), cells).sum()
    sums, for_classes = [], loss if loss.takes_classes else CrossEntropy()
    for head in heads:
        own, truth = output[:, head.outputs], target[:, head.column : head.column + 1]
        if head.encoding.task is Task.VALUES:
            terms = loss.terms(own, truth, cells[:, head.column])
        else:
            labels = truth.clamp(min=0).reshape(-1).astype(INT64)
            terms = for_classes.terms(own.where(truth >= 0, 0), labels, cells[:, head.column])
        sums.append(terms.sum())
    return WeightedSum(*(sum(parts[1:], parts[0]) for parts in zip(*sums, strict=True)))

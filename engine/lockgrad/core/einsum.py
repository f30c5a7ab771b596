"""An einsum of any operands, as diagonals, sums, and products of two tensors.

Like `autograd`, this module uses only the methods of the tensors that it is given, so `Tensor` can import it.
"""

import functools
import itertools
import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lockgrad.core.autograd import AnyTensor
from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.ops.op import Arange
from lockgrad.ir.ops.reductions import Einsum

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    labels: str
    tensor: AnyTensor


def contract(formula: str, operands: Sequence[AnyTensor]) -> AnyTensor:
    """The einsum of tensors of one type."""
    terms, result, sizes = _parse(formula, tuple(each.shape for each in operands))
    factors = [_with_distinct_labels(_Factor(*each), sizes) for each in zip(terms, operands, strict=True)]

    def needed_besides(*places: int) -> str:
        return result + "".join(each.labels for place, each in enumerate(factors) if place not in places)

    def product_labels(pair: tuple[int, int]) -> str:
        labels, needed = "".join(factors[place].labels for place in pair), needed_besides(*pair)
        return "".join(label for label in dict.fromkeys(labels) if label in needed)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        """Outer products come last, and else the pair with the fewest multiplications comes first."""
        left, right = (set(factors[place].labels) for place in pair)
        return left.isdisjoint(right), math.prod(sizes[label] for label in left | right)

    factors = [_summed(each, needed_besides(place)) for place, each in enumerate(factors)]
    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=cost)
        left, right = (factors[place] for place in pair)
        labels = result if len(factors) == 2 else product_labels(pair)
        product = left.tensor.apply(Einsum(left.labels, right.labels, labels), right.tensor)
        factors = [_Factor(labels, product), *(each for at, each in enumerate(factors) if at not in pair)]
    labels, tensor = factors[0]
    return tensor if len(operands) > 1 else tensor.permute([labels.index(label) for label in result])


@functools.lru_cache(maxsize=1024)
def _parse(formula: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the result, with letters for `...`, and the size of each label."""
    given, arrow, wanted = formula.replace(" ", "").partition("->")
    matches = [match for term in (*given.split(","), wanted) if (match := _TERM.fullmatch(term))]
    if not len(matches) == given.count(",") + 2 == len(shapes) + 1:
        raise ShapeError(f"einsum needs a term of letters for each operand, as in `ik,kj->ij`: {formula}")
    mismatch = ShapeError(f"cannot multiply {' by '.join(str(list(each)) for each in shapes)} as {formula}")
    extra = [len(shape) - len(match[1] + match[3]) for match, shape in zip(matches, shapes, strict=False)]
    batch = "".join(letter for letter in string.ascii_letters if letter not in formula)[: max(extra)]
    terms = [
        match[1] + (batch[len(batch) - count :] if match[2] else "") + match[3]
        for match, count in zip(matches, [*extra, len(batch)], strict=True)
    ]
    result = terms.pop()
    if not arrow:
        result = batch + "".join(x for x in sorted(string.ascii_letters) if given.count(x) == 1)
    if [*map(len, terms)] != [*map(len, shapes)]:
        raise mismatch
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if size != shape[term.index(label)] or len({size, sizes.get(label, 1)} - {1}) > 1:
                raise mismatch
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        raise ShapeError(f"each letter of an einsum's result must be an operand's, and stand once: {formula}")
    return terms, result, sizes


def _with_distinct_labels(factor: _Factor, sizes: Mapping[str, int]) -> _Factor:
    """The factor's diagonal for each repeated label, and without the axes of size 1 that broadcast."""
    labels, tensor = factor
    if len(set(labels)) < len(labels):
        distinct = "".join(dict.fromkeys(labels))
        places = {
            label: tensor.generate(Arange(tensor.shape[labels.index(label)])).reshape(
                [tensor.shape[labels.index(label)] if other == label else 1 for other in distinct]
            )
            for label in distinct
        }
        labels, tensor = distinct, tensor[tuple(places[label] for label in labels)]
    kept = "".join(label for label, size in zip(labels, tensor.shape, strict=True) if size == sizes[label])
    return _Factor(kept, tensor if kept == labels else tensor.reshape([sizes[label] for label in kept]))


def _summed(factor: _Factor, needed: str) -> _Factor:
    """The factor, summed over the labels that nothing else has."""
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    labels = "".join(label for label in factor.labels if label in needed)
    return _Factor(labels, factor.tensor.sum(axes)) if axes else factor

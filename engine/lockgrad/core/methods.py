"""Gives `Tensor` the methods that it only declares: functions of the modules that import it."""

from lockgrad.core import functions, indexing, ordering, statistics
from lockgrad.core.tensor import Tensor

_METHODS = (
    functions.tril, functions.triu, functions.log1p, functions.expm1, functions.sign, functions.isnan,
    functions.clone, indexing.gather, indexing.scatter_add, indexing.split, ordering.cumsum, ordering.sort,
    ordering.topk, statistics.logsumexp, statistics.var, statistics.std, statistics.norm,
)  # fmt: skip

Tensor.__getitem__ = indexing.index
for _method in _METHODS:
    setattr(Tensor, _method.__name__, _method)

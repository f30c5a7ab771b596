"""Gives `Tensor` the methods that it only declares: functions of the modules that import it."""

from lockgrad.core import functions, indexing, statistics
from lockgrad.core.tensor import Tensor

_METHODS = (
    indexing.gather, indexing.scatter_add, indexing.split, functions.tril, functions.triu,
    statistics.logsumexp,
)  # fmt: skip

Tensor.__getitem__ = indexing.index
for _method in _METHODS:
    setattr(Tensor, _method.__name__, _method)

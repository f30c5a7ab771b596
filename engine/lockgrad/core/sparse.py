"""Gradients that touch only some rows of a table."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:
    from lockgrad.core.tensor import Tensor

NO_ROW = -1


@dataclass(frozen=True)
class SparseGradient:
    """The gradient of a table of `count` rows: `rows[i]` belongs to row `ids[i]`. Ids may repeat."""

    ids: "Tensor"
    rows: "Tensor"
    count: int


Gradient: TypeAlias = Union["Tensor", SparseGradient]

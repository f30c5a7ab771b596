"""`Padding`: how the mask of real tokens goes along with a tensor through a network's layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from lockgrad.core.functions import pad
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ShapeError


@dataclass(frozen=True)
class Padding:
    """Says that one axis of a tensor runs along sequences in which some places hold no token.

    That axis may be of another length at each step than it was when the network was built.
    """

    key: str
    """Where the network's values have the mask: [rows, length], true at the real tokens."""
    axis: int = 1

    @classmethod
    def of(cls, owner: str, axis: int = 1) -> Self:
        return cls(f"mask of {owner}", axis)  # The key has spaces, which the name of a layer cannot have.

    def filled(self, x: Tensor, values: Mapping[str, Tensor], length: int) -> Tensor:
        """`x` with zeros in place of its padding, and with more of them up to `length`."""
        if (present := x.shape[self.axis]) > length:
            raise ShapeError(f"the network takes rows of at most {length:,} tokens, and one has {present:,}")
        shape = [size if axis in (0, self.axis) else 1 for axis, size in enumerate(x.shape)]
        zeroed = x.where(values[self.key].reshape(shape), 0)
        margins = [(0, length - present if axis == self.axis else 0) for axis in range(x.ndim)]
        return pad(zeroed, margins) if present < length else zeroed

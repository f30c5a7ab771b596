"""The `synthetic` source: made-up fields, for trying a network or timing it."""

import math
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad_cli.data.arrays import ArraySource
from lockgrad_cli.data.encoding import Array
from lockgrad_cli.data.source import Dataset, LoadOptions, SplitFraction
from lockgrad_cli.memory import require_memory

MOST_AXES = 16


@dataclass(frozen=True, kw_only=True)
class SyntheticField:
    """A made-up array."""

    shape: list[Count]
    """The whole array's shape. Its first axis counts the rows, or the batches if they are prebatched."""
    fill: Literal["normal", "uniform", "integers", "zeros", "ones"] | float = "normal"
    """A constant, or seeded draws: standard `normal`, `uniform` in 0..1, or `integers` below `high`."""
    high: Count | None = None
    """How many values `integers` draws from, such as the count of classes or of ids."""

    def make(self, name: str, seed: int) -> Array:
        # RandomState, because NumPy promises never to change its stream.
        generator = np.random.RandomState(
            [seed % 2**32, (seed >> 32) % 2**32, zlib.crc32(ascii(name).encode())]
        )
        match self.fill:
            case "normal":
                return generator.standard_normal(self.shape)
            case "uniform":
                return generator.random_sample(self.shape)
            case "integers":
                return generator.randint(0, self.high, self.shape, dtype=np.int64)
            case "zeros" | "ones":
                return np.full(self.shape, float(self.fill == "ones"))
        return np.full(self.shape, float(self.fill))


@dataclass(frozen=True, kw_only=True)
class Synthetic(ArraySource):
    """Made-up fields, for trying a network or timing it."""

    fields: dict[str, SyntheticField]
    """A shape and a fill for each field's name."""
    validation: SplitFraction | None = None
    """A share of the rows."""

    def check(self) -> None:
        if not self.fields:
            raise ArgumentError("fields", "needs at least one field")
        for name, field in self.fields.items():
            if not 1 <= len(field.shape) <= MOST_AXES:
                raise ArgumentError("fields", f"the shape of `{name}` needs from 1 to {MOST_AXES} axes")
            if (field.fill == "integers") != (field.high is not None):
                raise ArgumentError("fields", f"in `{name}`, `fill: integers` and `high` go together")
            if (field.high or 0) >= 2**63:
                raise ArgumentError("fields", f"in `{name}`, `high` must be below 2**63")

    def load(self, options: LoadOptions) -> Dataset:
        require_memory(8 * sum(math.prod(field.shape) for field in self.fields.values()), "`data.fields`")
        arrays = {name: field.make(name, options.seed) for name, field in self.fields.items()}
        return self._dataset(arrays, "`data.fields`", self.validation, options)

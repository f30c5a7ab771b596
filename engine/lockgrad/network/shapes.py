"""Layers that rearrange each row."""

import math
from dataclasses import dataclass

from lockgrad.core.errors import ArgumentError
from lockgrad.network.layer import Apply, Layer, Site, require_axes

MAX_AXES = 8


@dataclass(frozen=True, kw_only=True)
class Flatten(Layer):
    """Joins all axes but the first into one; pictures keep their C, H, W order."""

    def connect(self, site: Site) -> Apply:
        require_axes(site.input, "[rows, ...]", at_least=1)
        width = math.prod(site.input.shape[1:])
        return lambda x, values: x.reshape((x.shape[0], width))


@dataclass(frozen=True, kw_only=True)
class Reshape(Layer):
    """Gives each row a new shape."""

    shape: tuple[int, ...]
    """A row's shape, without the batch axis. One size may be -1, for whatever is left."""

    def check(self) -> None:
        super().check()
        if len(self.shape) > MAX_AXES:
            raise ArgumentError("shape", f"may have at most {MAX_AXES} axes, not {len(self.shape)}")
        if self.shape.count(-1) > 1 or any(size < 1 and size != -1 for size in self.shape):
            raise ArgumentError(
                "shape", f"takes sizes of at least 1 and at most one -1, not {list(self.shape)}"
            )

    def connect(self, site: Site) -> Apply:
        require_axes(site.input, "[rows, ...]", at_least=1)
        row = site.input.shape[1:]
        left = math.prod(row) // abs(math.prod(self.shape))
        shape = tuple(left if size == -1 else size for size in self.shape)
        if math.prod(shape) != math.prod(row):
            raise ArgumentError(
                "shape",
                f"a row of shape {list(row)} holds {math.prod(row):,} values, "
                f"which do not fill {list(self.shape)}; leave out the batch axis",
            )
        return lambda x, values: x.reshape((x.shape[0], *shape))

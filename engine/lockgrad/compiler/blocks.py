"""How a sum over the rows of a batch is cut into blocks. Shapes alone decide it, never threads."""

import math

from lockgrad.core.dtypes import Shape

_MOST_BLOCKS = 64
_SMALL_SUM = 4096  # elements; one thread does that many sooner than it could share them
_SHORT_PRODUCT = 256  # terms in a block; with fewer, storing the partial products takes too long


def _power_of_two_above(number: float) -> int:
    return 1 << max(math.ceil(math.log2(number)), 0)


def reduction_block(shape: Shape, reduced: int) -> int | None:
    """The rows in a block, for a tensor of which `reduced` elements go into each result."""
    rows = shape[0]
    terms_per_row = reduced // rows
    wanted_terms = 16 if rows * terms_per_row >= 128 else 8
    block = _power_of_two_above(max(rows / _MOST_BLOCKS, wanted_terms / terms_per_row))
    return block if math.prod(shape) >= _SMALL_SUM and rows >= 4 * block else None


def product_block(rows: int, summed: int, height: int, width: int) -> int | None:
    """The rows in a block, for a [height, width] product whose sum of `summed` terms runs over them.

    Blocks pay where the product is small beside its operands, as for a convolution's weights.
    """
    block = _power_of_two_above(max(rows / _MOST_BLOCKS, _SHORT_PRODUCT * rows / summed))
    blocks = -(-rows // block)
    return block if blocks >= 8 and 4 * blocks * height * width <= summed * (height + width) else None

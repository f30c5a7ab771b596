"""The kernels of Winograd's transforms, vectorized along the channels."""

import itertools
from collections.abc import Iterator, Sequence

from lockgrad.backends.cpu.codegen.builder import Integer, Value
from lockgrad.backends.cpu.codegen.function import KernelFunction, Lanes, Ranges, lanes_for
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.compiler.winograd import (
    COMPONENTS,
    RESULT,
    STEP,
    FromComponents,
    Matrix,
    ToComponents,
    tiles_of,
)
from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.dtypes import Shape, Spec

_Pixel = tuple[Pointer, Value | None]
"""A pixel's channels, and whether it lies inside the picture, if it may not."""


def emit_to_components(
    function: KernelFunction, op: ToComponents, shape: Shape, pictures: Pointer, components: Pointer
) -> None:
    channels, plane = shape[3], op.spec(Spec(shape, pictures.dtype)).shape[2]
    width = lanes_for(channels, function.target.lanes(pictures.dtype))
    for image, tile, pixels in _tiles(function, pictures, shape, op.tiles, op.corner, len(op.matrix[0])):
        target = components + (image * COMPONENTS * plane + tile * channels)
        for channel, lanes in function.vectors(0, channels, width):
            values = [(pixel + channel).load(lanes.count, _mask(lanes, inside)) for pixel, inside in pixels]
            for number, value in enumerate(_transformed(op.matrix, values)):
                (target + channel + number * plane).store(value, lanes.mask)


def emit_from_components(
    function: KernelFunction, op: FromComponents, shape: Shape, components: Pointer, pictures: Pointer
) -> None:
    count, _, tiles, channels = shape
    # The components may all share one set of the cache, so a line is read whole before it is evicted.
    width = lanes_for(channels, CACHE_LINE // pictures.dtype.itemsize)
    width = width if channels % width == 0 else min(width, function.target.lanes(pictures.dtype))
    result = (count, *op.picture, channels)
    for image, tile, pixels in _tiles(function, pictures, result, tiles_of(op.picture), (0, 0), STEP):
        source = components + (image * COMPONENTS * tiles + tile) * channels
        for channel, lanes in function.vectors(0, channels, width):
            starts = (source + channel + number * tiles * channels for number in range(COMPONENTS))
            values = _transformed(RESULT, [start.load(lanes.count, lanes.mask) for start in starts])
            for (pixel, inside), value in zip(pixels, values, strict=True):
                (pixel + channel).store(value, _mask(lanes, inside))


def _tiles(
    function: KernelFunction, pictures: Pointer, shape: Shape, tiles: Shape, corner: Shape, side: int
) -> Iterator[tuple[Integer, Integer, list[_Pixel]]]:
    """Loop over this call's tiles: the picture's number, the tile's, and its pixels row by row."""
    _, height, width, channels = shape

    def inside(axis: int, tile: Integer, offset: int) -> Value | None:
        first, length = corner[axis] + offset, shape[1 + axis]
        if first >= 0 and first + (tiles[axis] - 1) * STEP < length:
            return None
        place = function.number(tile * STEP + first)
        return (place >= 0) & (place < length)

    ranges: Ranges = {0: (function.first_row, function.end_row), 1: (0, tiles[0]), 2: (0, tiles[1])}
    for point in function.nest(ranges, list(ranges), {}):
        image, row, column = point.values()
        start = pictures + ((image * height + row * STEP) * width + column * STEP) * channels
        pixels = []
        for down, across in itertools.product(range(side), repeat=2):
            offset = ((corner[0] + down) * width + corner[1] + across) * channels
            pixels.append((start + offset, _both(inside(0, row, down), inside(1, column, across))))
        yield image, row * tiles[1] + column, pixels


def _both(first: Value | None, second: Value | None) -> Value | None:
    return second if first is None else first if second is None else first & second


def _mask(lanes: Lanes, inside: Value | None) -> Value | None:
    return _both(lanes.mask, inside)


def _transformed(matrix: Matrix, square: Sequence[Value]) -> list[Value]:
    """`matrix @ square @ matrix.T`, with both squares given row by row."""
    side = len(matrix[0])
    rows = [square[start : start + side] for start in range(0, len(square), side)]
    columns = list(zip(*([_weighted(weights, row) for weights in matrix] for row in rows), strict=True))
    return [_weighted(weights, column) for weights in matrix for column in columns]


def _weighted(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """A weighted sum, for weights that are zero or of one size, and not all negative."""
    first, *added = (value for weight, value in zip(weights, values, strict=True) if weight > 0)
    total = sum(added, first)
    for weight, value in zip(weights, values, strict=True):
        total = total - value if weight < 0 else total
    return total if max(weights) == 1 else total * max(weights)

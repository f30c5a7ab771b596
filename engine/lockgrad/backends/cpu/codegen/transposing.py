"""Copies that transpose, done in square tiles of registers."""

from lockgrad.backends.cpu.codegen.body import Body
from lockgrad.backends.cpu.codegen.ir import Value, suffix
from lockgrad.backends.cpu.codegen.loops import places
from lockgrad.backends.cpu.codegen.signature import KernelFunction, lanes_for
from lockgrad.backends.cpu.target import Target
from lockgrad.compiler.kernel import Loop

_SHORTEST_SIDE = 4


def transposed_axis(loop: Loop) -> int | None:
    """If the loop only copies, and reads along another axis than it writes: that axis."""
    source = loop.copied
    if source is None or 1 not in source.strides[:-1] or source.strides[-1] <= 1:
        return None
    axis = source.strides.index(1)
    return axis if min(loop.shape[axis], loop.shape[-1]) >= _SHORTEST_SIDE else None


def transpose_grain(loop: Loop, target: Target) -> int:
    return _side(loop, target) if loop.shape and transposed_axis(loop) == loop.split else 1


def _side(loop: Loop, target: Target) -> int:
    shorter = min(loop.shape[transposed_axis(loop) or 0], loop.shape[-1])
    return lanes_for(shorter, target.lanes(loop.stores[0].address.dtype))


def emit_transpose(function: KernelFunction, loop: Loop) -> None:
    down, across, side = transposed_axis(loop) or 0, len(loop.shape) - 1, _side(loop, function.target)
    body = Body(function, loop, across)
    source, target = loop.addresses()
    ranges = {axis: body.range(axis) for axis in range(len(loop.shape))}
    for outer in places(function, ranges, [axis for axis in ranges if axis not in (down, across)], {}):
        for row, height in function.tiles(*ranges[down], side, loop.shape[down]):
            for column, width in function.tiles(*ranges[across], side, loop.shape[across]):
                place = {**outer, down: row, across: column}
                reading, writing = body.pointer(source, place), body.pointer(target, place)
                mask = function.first_lanes(side, height).mask
                columns = [
                    (reading + each * source.strides[across]).load(side, mask) for each in range(width)
                ]
                rows = _transposed(columns + columns[:1] * (side - width))
                mask = function.first_lanes(side, width).mask
                for each in range(height):
                    (writing + each * target.strides[down]).store(rows[each], mask)


def _transposed(vectors: list[Value]) -> list[Value]:
    """Swap the off-diagonal quarters of the square, then those of each quarter, and so on."""
    side = len(vectors)
    span = side // 2
    while span:
        low = [side + lane - span if lane & span else lane for lane in range(side)]
        high = [side + lane if lane & span else lane + span for lane in range(side)]
        vectors = [
            _fenced(vectors[index & ~span].shuffle(vectors[index | span], high if index & span else low))
            for index in range(side)
        ]
        span //= 2
    return vectors


def _fenced(vector: Value) -> Value:
    """LLVM would search long, and in vain, for a better chain of shuffles."""
    if vector.dtype.kind != "f":
        return vector
    name = f"llvm.arithmetic.fence.{suffix(vector.dtype, vector.lanes)}"
    return vector.function.call(name, [vector], vector.dtype, vector.lanes)

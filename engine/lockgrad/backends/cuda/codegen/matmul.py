"""Products of any strides, in tiles of shared memory, with the loop's other terms applied to each sum."""

import math
from dataclasses import dataclass

from lockgrad.backends.cuda.codegen.builder import THREADS, TYPES, Code, literal
from lockgrad.backends.cuda.codegen.loops import Body
from lockgrad.compiler.kernel import Address, Loop, Product
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.ops.reductions import RUN, total_type

_SIDE = math.isqrt(THREADS)  # a block's threads stand in a square
_DEPTH = 16  # terms of the sum in a tile
_MOST_SUMS = 4  # for a thread, along each side
_ENOUGH_BLOCKS = 128  # about one for each multiprocessor of a large GPU


@dataclass
class _Side:
    """The rows of the result, which come from the left operand, or its columns."""

    name: str
    operand: Address
    sizes: dict[str, int]
    sums: int = 1
    """The number of accumulators that each thread holds along this side."""

    @property
    def length(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def tile(self) -> int:
        return _SIDE * self.sums

    @property
    def tiles(self) -> int:
        return ceil_div(self.length, self.tile)


def product_axes(loop: Loop, product: Product) -> tuple[list[int], list[int], list[int]]:
    """The kept axes: those along which both operands move, then the result's rows, and its columns."""
    rows = [axis for axis in loop.kept if not product.right.strides[axis]]
    columns = [axis for axis in loop.kept if axis not in rows and not product.left.strides[axis]]
    return [axis for axis in loop.kept if axis not in rows + columns], rows, columns


def emit_matmul(code: Code, loop: Loop, product: Product) -> int:
    """Write a product in which one thread adds up all of a sum, in order. Returns the number of blocks."""
    body, (batch, down, across) = Body(code, loop), product_axes(loop, product)
    outer = {"block": body.blocks, **body.sizes(batch)}
    rows = _Side("row", product.left, body.sizes(down))
    columns = _Side("column", product.right, body.sizes(across))
    _grow_tiles(rows, columns, math.prod(outer.values()))
    grid = {**outer, "row_tile": rows.tiles, "column_tile": columns.tiles}
    code.define(tile="blockIdx.x", thread="threadIdx.x")
    code.unravel("tile", grid)
    code.unravel("thread", {"y": _SIDE, "x": _SIDE})
    body.define_block_range()
    dtype = product.left.dtype
    for side in (rows, columns):  # The odd length spreads a column over the memory banks.
        code.write(f"__shared__ {TYPES[dtype]} {side.name}s[{_DEPTH}][{side.tile + 1}];")
    # Integers wrap around, which C defines only for unsigned ones.
    kind = TYPES[dtype] if dtype.kind == "f" else "uint64"
    code.write(f"{kind} sums[{rows.sums}][{columns.sums}] = {{}};")
    if loop.adds_in_runs:
        wide = TYPES[total_type(loop.block_length // RUN, dtype)]
        code.write(f"{wide} runs[{rows.sums}][{columns.sums}] = {{}};")
    with code.loop("start", "first", "end", _DEPTH):
        _load_tile(body, rows)
        _load_tile(body, columns)
        code.write("__syncthreads();")
        with code.unrolled("k", _DEPTH), code.unrolled("r", rows.sums), code.unrolled("c", columns.sums):
            code.write(f"sums[r][c] += ({kind})rows[k][y + r * {_SIDE}] * columns[k][x + c * {_SIDE}];")
        code.write("__syncthreads();")
        if loop.adds_in_runs:
            run_ends = code.block(f"if ((start - first) % {RUN} == {RUN - _DEPTH})")
            with run_ends, code.unrolled("r", rows.sums), code.unrolled("c", columns.sums):
                code.write("runs[r][c] += sums[r][c];\nsums[r][c] = 0;")
    with code.unrolled("r", rows.sums), code.unrolled("c", columns.sums):
        code.define(row=f"row_tile * {rows.tile} + y + r * {_SIDE}")
        code.define(column=f"column_tile * {columns.tile} + x + c * {_SIDE}")
        with code.block(f"if (row < {rows.length} && column < {columns.length})"):
            code.unravel("row", rows.sizes)
            code.unravel("column", columns.sizes)
            body.compute(code.value("runs[r][c] + " * loop.adds_in_runs + "sums[r][c]", dtype))
            body.store_elements()
    return math.prod(grid.values())


def _grow_tiles(rows: _Side, columns: _Side, matrices: int) -> None:
    """Enlarge the tiles, which then load less for each multiplication, while enough blocks fill the GPU."""
    for side in (rows, columns) * (_MOST_SUMS.bit_length() - 1):
        if side.tiles > 1 and matrices * rows.tiles * columns.tiles >= 2 * _ENOUGH_BLOCKS:
            side.sums *= 2


def _load_tile(body: Body, side: _Side) -> None:
    """Load a tile into shared memory, with zeros past the edge. Neighbours read neighbouring elements."""
    code, name, reduced = body.code, side.name, body.loop.reduced
    along_sum = side.operand.strides[reduced[-1]] == 1
    with code.unrolled("turn", side.tile * _DEPTH // THREADS):
        code.define(slot=f"thread + turn * {THREADS}")
        code.unravel("slot", {"at": side.tile, "k": _DEPTH} if along_sum else {"k": _DEPTH, "at": side.tile})
        code.define(**{name: f"{name}_tile * {side.tile} + at"}, term="start + k")
        code.unravel(name, side.sizes)
        code.unravel("term", body.sizes(reduced))
        inside, zero = f"{name} < {side.length} && term < end", literal(0, side.operand.dtype)
        code.write(f"{name}s[k][at] = {inside} ? {body.element(side.operand)} : {zero};")

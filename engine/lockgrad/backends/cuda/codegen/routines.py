"""The kernels that are no plain loops. Their atomics are on integers, where the order changes nothing."""

import math

from lockgrad.backends.cuda.codegen.builder import THREADS, TYPES, Code
from lockgrad.backends.cuda.codegen.lines import emit_lines
from lockgrad.compiler.kernel import Routine
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.ops.lines import LineOp
from lockgrad.ir.ops.rows import CheckBounds, FirstOccurrence, ScatterAdd
from lockgrad.ir.ops.views import Fold

_MOST_OWNERS = 1024  # blocks; each reads all the ids
_FEWEST_OWNED = 8  # rows


def emit_routine(code: Code, routine: Routine) -> int:
    """Write a routine's kernel. Returns the number of blocks to launch."""
    first, last = routine.arguments[0], routine.arguments[-1]
    code.define(thread="threadIdx.x")
    match routine.op:
        case ScatterAdd(count):
            return _add_rows(code, count, first)
        case CheckBounds(limit):
            return _check(code, limit, first.size)
        case FirstOccurrence():
            return _first_places(code, first.size, last.size)
        case Fold() as fold:
            return _fold(code, fold, first, last)
        case LineOp() as op:
            return emit_lines(code, op, first)
    raise AssertionError(f"there is no CUDA kernel for {routine.op}")


def _add_rows(code: Code, count: int, rows: Spec) -> int:
    """A block owns some rows of the result. It marks their ids, a chunk at a time, and adds them in order."""
    length, width = rows.shape[0], math.prod(rows.shape[1:])
    owned, words = max(ceil_div(count, _MOST_OWNERS), _FEWEST_OWNED), THREADS // 32
    code.write(f"""
__shared__ uint32 marks[{words}];
const index first = (index)blockIdx.x * {owned}, end = first + {owned} < {count} ? first + {owned} : {count};
for (index at = first * {width} + thread; at < end * {width}; at += {THREADS}) a2[at] = 0;
for (index start = 0; start < {length}; start += {THREADS}) {{
    if (thread < {words}) marks[thread] = 0;
    __syncthreads();
    if (start + thread < {length} && a1[start + thread] >= first && a1[start + thread] < end)
        atomicOr(&marks[thread / 32], 1U << thread % 32);
    __syncthreads();
    for (index column = thread; column < {width}; column += {THREADS})
        for (index word = 0; word < {words}; word += 1)
            for (uint32 left = marks[word]; left; left &= left - 1) {{
                const index place = start + word * 32 + __ffs(left) - 1;
                a2[a1[place] * {width} + column] += a0[place * {width} + column];
            }}
    __syncthreads();
}}""")
    return ceil_div(count, owned)


def _check(code: Code, limit: int, count: int) -> int:
    """Only the first bad id of the first check that fails is recorded, with that check's `report`."""
    code.write(f"""
__shared__ uint64 first_bad;
if (thread == 0) first_bad = {count};
__syncthreads();
for (index place = thread; place < {count}; place += {THREADS}) {{
    a1[place] = a0[place];
    if (a0[place] < 0 || a0[place] >= {limit}) atomicMin(&first_bad, (uint64)place);
}}
__syncthreads();
if (thread == 0 && first_bad < {count} && !report[0]) {{
    report[0] = number;
    report[1] = a0[first_bad];
}}""")
    return 1


def _first_places(code: Code, count: int, slots: int) -> int:
    """Find each id's first index. `a2` is a linearly probed hash table of indices plus one, or zeros."""
    code.write(f"""
for (index slot = thread; slot < {slots}; slot += {THREADS}) a2[slot] = 0;
__syncthreads();
for (index place = thread; place < {count}; place += {THREADS}) {{
    index slot = (uint64)a0[place] * 0x9E3779B97F4A7C15ULL >> 32 & {slots - 1};
    int32 held;
    while ((held = atomicCAS(&a2[slot], 0, (int32)place + 1)) && a0[held - 1] != a0[place])
        slot = (slot + 1) & {slots - 1};
    atomicMin(&a2[slot], (int32)place + 1);
    a1[place] = slot;
}}
__syncthreads();
for (index place = thread; place < {count}; place += {THREADS}) a1[place] = a2[a1[place]] - 1;""")
    return 1


def _fold(code: Code, fold: Fold, windows: Spec, images: Spec) -> int:
    """A thread for each element of the images, which gathers from the windows that cover it."""
    _, rows, columns, height, width, channels = windows.shape
    code.define(element=f"(index)blockIdx.x * {THREADS} + thread")
    with code.block(f"if (element < {images.size})"):
        code.unravel("element", dict(zip(("picture", "y", "x", "channel"), images.shape, strict=True)))
        (down, across), (tall, wide) = fold.stride, fold.dilation
        # With no dilation, just every `stride`-th element of a window can meet this pixel.
        first_down, step_down = (f"y % {down}", down) if tall == 1 else (0, 1)
        first_across, step_across = (f"x % {across}", across) if wide == 1 else (0, 1)
        code.write(f"""
{TYPES[images.dtype]} total = 0;
for (index down = {first_down}; down < {height} && down * {tall} <= y; down += {step_down})
    for (index across = {first_across}; across < {width} && across * {wide} <= x; across += {step_across}) {{
        const index top = y - down * {tall}, left = x - across * {wide};
        const index row = top / {down}, column = left / {across};
        if (top % {down} == 0 && left % {across} == 0 && row < {rows} && column < {columns}) {{
            const index window = (picture * {rows} + row) * {columns} + column;
            total += a0[((window * {height} + down) * {width} + across) * {channels} + channel];
        }}
    }}
a1[element] = total;""")
    return ceil_div(images.size, THREADS)

"""Printing the compiler's kernels as CUDA C that needs no header.

A kernel takes `guard` and `fault`, then its arguments. It does nothing if its branch is skipped, or if
a bad id has been found; either may be null. A check also takes where to report to, and its own number.
"""

import functools
import hashlib
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass

from lockgrad.backends.cuda.codegen.builder import THREADS, TYPES, Code
from lockgrad.backends.cuda.codegen.loops import emit_elementwise, emit_reduction
from lockgrad.backends.cuda.codegen.matmul import emit_matmul
from lockgrad.backends.cuda.codegen.routines import emit_routine
from lockgrad.compiler.kernel import Kernel, Loop, title
from lockgrad.ir.dtypes import BOOL
from lockgrad.ir.ops.rows import CheckBounds

_NARROW_INDICES = 1 << 30  # with room for the threads and tiles that reach past the end

# A merge loads what a skipped branch never wrote, and C allows a `bool` only two values.
_STORED = TYPES | {BOOL: "uint8"}

_PRELUDE = """\
typedef unsigned char uint8;
typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef unsigned long long uint64;

#define ENDLESS __int_as_float(0x7F800000)
#define NOT_A_NUMBER __int_as_float(0x7FC00000)
"""


@dataclass(frozen=True)
class KernelSource:
    """One `__global__` function."""

    name: str
    text: str
    blocks: int


MOVE = KernelSource(
    "move",
    f"""\
// Brings a step its inputs, or takes its outputs away. `*cursor` points at the next rows of a table of
// (from, to, bytes), one for each `blockIdx.y`. The other cursor is left at the rows after them.
extern "C" __global__ void __launch_bounds__({THREADS}) move(const uint64 *cursor, uint64 *other_cursor) {{
    const uint64 *row = (const uint64 *)*cursor + 3 * blockIdx.y;
    const uint64 from = row[0], to = row[1], bytes = row[2];
    const uint64 first = blockIdx.x * {THREADS} + threadIdx.x, threads = gridDim.x * {THREADS};
    if ((from | to | bytes) % 4 == 0)
        for (uint64 at = first; at < bytes / 4; at += threads)
            ((uint32 *)to)[at] = ((const uint32 *)from)[at];
    else
        for (uint64 at = first; at < bytes; at += threads) ((uint8 *)to)[at] = ((const uint8 *)from)[at];
    if (first == 0 && blockIdx.y == 0) *other_cursor = (uint64)(row + 3 * gridDim.y);
}}
""",
    blocks=1024,  # at most
)


def module_text(sources: Iterable[KernelSource]) -> str:
    return "\n".join([_PRELUDE, *(source.text for source in sources)])


@functools.lru_cache(maxsize=4096)
def source_of(kernel: Kernel) -> KernelSource:
    code = Code()
    with code.block("if ((!guard || *guard) && !(fault && *fault))"):
        code.write(f"typedef {'int32' if _reach(kernel) < _NARROW_INDICES else 'int64'} index;")
        blocks = _emit(code, kernel)
    parameters = ", ".join(["const uint8 *guard", "const int64 *fault", *_parameters(kernel)])
    rest = f"({parameters}) {{\n" + "".join(f"    {line}\n" for line in code.lines) + "}\n"
    name = f"kernel_{hashlib.sha256(rest.encode()).hexdigest()[:24]}"
    comment = f"// {title(kernel)}: <<<{blocks}, {THREADS}>>>".replace("×", "x").replace("…", "...")
    head = f'extern "C" __global__ void __launch_bounds__({THREADS})\n{name}'
    return KernelSource(name, f"{comment}\n{head}{rest}", blocks)


def _emit(code: Code, kernel: Kernel) -> int:
    if not isinstance(kernel, Loop):
        return emit_routine(code, kernel)
    if kernel.product:
        return emit_matmul(code, kernel, kernel.product)
    return emit_reduction(code, kernel) if kernel.reduced else emit_elementwise(code, kernel)


def _parameters(kernel: Kernel) -> list[str]:
    if not isinstance(kernel, Loop):
        arguments = [f"{_STORED[spec.dtype]} *a{place}" for place, spec in enumerate(kernel.arguments)]
        return arguments + ["int64 *report", "int64 number"] * isinstance(kernel.op, CheckBounds)
    types = {address.argument: f"const {_STORED[address.dtype]}" for address in kernel.loaded()}
    types |= {store.address.argument: _STORED[store.address.dtype] for store in kernel.stores}
    return [f"{types.get(place, 'const void')} *a{place}" for place in range(max(types) + 1)]


def _reach(kernel: Kernel) -> int:
    """A bound on the indices that a kernel computes. Ids, and so the rows of tables, always have 64 bits."""
    if not isinstance(kernel, Loop):
        return max(spec.size for spec in kernel.arguments)
    walks = kernel.walks()
    spans = (abs(at.offset) + sum(map(operator.mul, kernel.shape, map(abs, at.strides))) for at in walks)
    whole = math.prod(kernel.shape)
    if kernel.product and not kernel.block:  # Its results and the terms of their sums are counted apart.
        whole = max(kernel.result_size, whole // kernel.result_size)
    return max(whole, *spans)

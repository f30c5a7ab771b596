"""The CUDA kernels that go along each line of a matrix."""

from lockgrad.backends.cuda.codegen.builder import THREADS, TYPES, Code
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.ops.lines import ArgSort, CumSum, LineOp


def emit_lines(code: Code, op: LineOp, x: Spec) -> int:
    """Write a line op's kernel. Returns the number of blocks to launch."""
    code.define(task=f"(index)blockIdx.x * {THREADS} + thread")
    if isinstance(op, CumSum):
        return _running_sums(code, op, x)
    assert isinstance(op, ArgSort)
    return _ranks(code, op, x)


def _running_sums(code: Code, op: CumSum, x: Spec) -> int:
    """A thread for each line, which adds in the order that a CPU does."""
    lines, length = x.shape
    code.write(f"""
{TYPES[op.total_type(x.dtype)]} total = 0;
for (index step = 0; task < {lines} && step < {length}; step += 1) {{
    const index at = task * {length} + {f"{length - 1} - step" if op.reverse else "step"};
    total += a0[at];
    a1[at] = ({TYPES[x.dtype]})total;
}}""")
    return ceil_div(lines, THREADS)


def _ranks(code: Code, op: ArgSort, x: Spec) -> int:
    """A thread for each element, which counts those that precede it, until they are too many to matter."""
    length = x.shape[1]
    a, b = ("own", "other") if op.descending else ("other", "own")
    with code.block(f"if (task < {x.size})"):
        code.write(f"""
const index line = task / {length}, place = task % {length};
const {TYPES[x.dtype]} own = a0[task];
index rank = 0;
for (index at = 0; at < {length} && rank < {op.count}; at += 1) {{
    const {TYPES[x.dtype]} other = a0[line * {length} + at];
    const bool is_tie = own == other || (own != own && other != other);
    rank += is_tie ? at < place : {a} < {b} || {b} != {b};
}}
if (rank < {op.count}) a1[line * {op.count} + rank] = place;""")
    return ceil_div(x.size, THREADS)

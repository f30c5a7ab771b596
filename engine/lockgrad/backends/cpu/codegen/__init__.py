"""Printing kernels as LLVM IR."""

from lockgrad.backends.cpu.codegen.builder import Function
from lockgrad.backends.cpu.codegen.function import KernelFunction
from lockgrad.backends.cpu.codegen.loops import emit_loop, emit_transpose, transpose_grain, transposed_axis
from lockgrad.backends.cpu.codegen.matmul import Matmul
from lockgrad.backends.cpu.codegen.routines import emit_routine
from lockgrad.backends.cpu.codegen.tiling import matmul_grain
from lockgrad.backends.cpu.target import Target
from lockgrad.compiler.kernel import Kernel, Routine


def emit_kernel(kernel: Kernel, name: str, target: Target) -> Function:
    function = KernelFunction(name, target)
    if isinstance(kernel, Routine):
        emit_routine(function, kernel)
    elif kernel.product:
        Matmul(function, kernel).emit()
    elif transposed_axis(kernel) is not None:
        emit_transpose(function, kernel)
    else:
        emit_loop(function, kernel)
    return function


def grain(kernel: Kernel, target: Target) -> int:
    """The power of two on a multiple of which each range of rows that a kernel is given must start."""
    if isinstance(kernel, Routine):
        return 1
    return kernel.block or (matmul_grain if kernel.product else transpose_grain)(kernel, target)

"""Where a compiled step's time goes."""

from dataclasses import dataclass

from lockgrad.compiler.describe import bytes_moved, matmul_operations, title
from lockgrad.compiler.plan import Launch


@dataclass(frozen=True)
class KernelTime:
    """One kernel's work in all the steps that were profiled."""

    title: str
    layer: str
    seconds: float
    """Summed over the threads."""
    operations: float
    """Those of its matrix product, if it has one."""
    bytes: float

    @classmethod
    def of(cls, launch: Launch, seconds: float, rows_done: int) -> "KernelTime":
        kernel = launch.kernel
        runs = rows_done / kernel.rows
        work = runs * matmul_operations(kernel), runs * bytes_moved(kernel)
        return cls(title(kernel), launch.scope, seconds, *work)

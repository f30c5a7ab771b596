"""The CUDA back end: kernels through NVRTC, large products through cuBLAS, and a step as one graph.

Importing it, and printing a step's code, need none of NVIDIA's packages.
"""

from lockgrad.backends.cuda.codegen import MOVE, module_text
from lockgrad.backends.cuda.driver import total_bytes
from lockgrad.backends.cuda.eager import GpuEagerProgram
from lockgrad.backends.cuda.gpu import open_gpu, require_gpu
from lockgrad.backends.cuda.program import CudaProgram
from lockgrad.backends.cuda.schedule import CudaSchedule
from lockgrad.compiler.plan import LaunchPlan

__all__ = ["CudaBackend", "GpuEagerProgram", "open_gpu", "require_gpu", "total_bytes"]


class CudaBackend:
    """One plan, scheduled for the GPU of this number. `threads` are for updates on the host."""

    def __init__(self, plan: LaunchPlan, number: int, threads: int | None, *, tf32: bool) -> None:
        self.number, self.threads, self.tf32 = number, threads, tf32
        self.schedule = CudaSchedule(plan)

    @property
    def scratch_bytes(self) -> int:
        return self.schedule.arena.size

    def sources(self) -> dict[str, str]:
        return {"schedule.txt": str(self.schedule), "step.cu": module_text([MOVE, *self.schedule.sources])}

    def build(self) -> CudaProgram:
        gpu = open_gpu(self.number)
        with gpu.lock:
            return CudaProgram(gpu, self.schedule, self.threads, tf32=self.tf32)

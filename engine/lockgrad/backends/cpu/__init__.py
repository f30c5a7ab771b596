"""The CPU back end: kernels through LLVM, run by a pool of threads."""

from lockgrad.backends.cpu import target
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.builder import module_text
from lockgrad.backends.cpu.native import kernel_name
from lockgrad.backends.cpu.program import CpuProgram
from lockgrad.backends.cpu.schedule import CpuSchedule
from lockgrad.backends.cpu.threads import MOST_THREADS
from lockgrad.compiler.kernel import title
from lockgrad.compiler.plan import LaunchPlan
from lockgrad.core.storage import Arena
from lockgrad.resources import available_threads


class CpuBackend:
    """One plan, scheduled for a kind of CPU and a number of threads."""

    def __init__(self, plan: LaunchPlan, cpu: str, threads: int | None, arena: Arena | None = None) -> None:
        self.cpu, self.threads, self.arena = cpu, threads, arena or Arena()
        count = min(threads or available_threads(), MOST_THREADS)
        self.schedule = CpuSchedule(plan, target.named(cpu), count)

    @property
    def scratch_bytes(self) -> int:
        return self.schedule.arena_size

    def sources(self) -> dict[str, str]:
        chosen, functions = self.schedule.target, []
        for kernel in dict.fromkeys(launch.kernel for launch in self.schedule.launches):
            functions.append(emit_kernel(kernel, kernel_name(kernel, chosen), chosen))
            functions[-1].comment = title(kernel)
        code = f'target triple = "{chosen.triple}"\n\n{module_text(functions)}'
        return {"schedule.txt": str(self.schedule), "step.ll": code}

    def build(self) -> CpuProgram:
        target.check_runnable(self.cpu)
        return CpuProgram(self.schedule, self.arena, may_use_fewer_threads=self.threads is None)

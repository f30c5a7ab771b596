"""The CPU that code is generated for, and the rough costs by which work is shared among its threads."""

import functools
import math
from dataclasses import dataclass

from lockgrad import system
from lockgrad.compiler.kernel import Apply, Kernel, Load, Loop, matmul_operations
from lockgrad.compiler.ops import ceil_div
from lockgrad.errors import DeviceError
from lockgrad.ir.dtypes import DType
from lockgrad.ir.ops.lines import ArgSort, CumSum
from lockgrad.ir.ops.rows import FirstOccurrence

_X86_BASE = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2"
_AVX2 = f"{_X86_BASE},+avx,+avx2,+fma,+bmi,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"

_LANES = 16
_CALL = 20  # cycles
_LOOKUP = 20  # instructions that a row from a large table is worth
_ROUTINE_CYCLES: dict[type, float] = {FirstOccurrence: 10, CumSum: 4, ArgSort: 50}  # an element, in no vector


@dataclass(frozen=True)
class Caches:
    """The bytes in a core's data caches. They steer how a matmul is cut, and change no bit of its result.

    The defaults are for a system that does not tell.
    """

    first: int = 32 << 10
    second: int = 512 << 10


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    caches: Caches

    @property
    def machine(self) -> tuple[str, str, str]:
        """What LLVM needs to know of it."""
        return self.triple, self.cpu, self.features

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @functools.cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.enabled else 32 if "avx" in self.enabled else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.enabled else 32

    @property
    def has_mask_registers(self) -> bool:
        """Without them, a masked store takes as long as a dozen plain ones."""
        return "avx512f" in self.enabled

    @property
    def blends_for_free(self) -> bool:
        """Whether it has units that can blend vectors while those that multiply are busy."""
        return self.is_x86 and not self.has_mask_registers

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


NAMED_TARGETS = {
    "sse4": ("x86_64", "x86-64-v2", _X86_BASE),
    "avx2": ("x86_64", "x86-64-v3", _AVX2),
    "avx512": ("x86_64", "x86-64-v4", _AVX512),
    "neon": ("aarch64", "generic", "+neon"),
}


@functools.cache
def host() -> Target:
    from llvmlite import binding

    triple = triple_for(binding.get_process_triple())
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some Arm systems; the CPU's name then implies them.
        features = ""
    sizes = system.data_caches()
    caches = Caches(sizes.get(1) or Caches.first, sizes.get(2) or Caches.second)
    return Target(triple, binding.get_host_cpu_name(), features, caches)


def triple_for(process: str) -> str:
    """The triple of the code that a process of this triple can load."""
    triple, is_windows = process.replace("arm64", "aarch64"), "-windows-" in process
    if not triple.startswith("x86_64-" if is_windows else ("x86_64-", "aarch64-")):
        raise DeviceError(
            f"static mode needs a Python for x86-64, or for AArch64 on Linux or macOS, and this one is for "
            f"{process}; use `mode: graph` here"
        )
    # Windows' calling convention in ELF objects, which LLVM's older linker loads best.
    return f"{triple}-elf" if is_windows else triple


def named(name: str) -> Target:
    if name == "native":
        return host()
    architecture, cpu, features = NAMED_TARGETS[name]
    return Target(f"{architecture}-{host().triple.partition('-')[2]}", cpu, features, host().caches)


def check_runnable(name: str) -> None:
    target = named(name)
    if target.is_x86 != host().is_x86 or (target.is_x86 and not target.enabled <= host().enabled):
        raise DeviceError(f"this CPU ({host().cpu}) cannot run `{name}` code; use `cpu_target: native`")


def element_cost(loop: Loop) -> int:
    """The instructions that a loop spends on one element, apart from any product."""
    cost = len(loop.stores)
    for term in loop.terms:
        if isinstance(term, Apply):
            cost += getattr(term.op, "cost", 1)
        elif isinstance(term, Load) and any(term.address.strides):
            cost += 1 if term.address.row is None else _LOOKUP
    return cost


def cycles(kernel: Kernel) -> float:
    if not isinstance(kernel, Loop):
        products = matmul_operations(kernel) / 2 / _LANES / 2
        return _CALL + products + kernel.arguments[0].size * _ROUTINE_CYCLES.get(type(kernel.op), 4 / _LANES)
    if not kernel.product:
        return _CALL + _vectors(kernel.shape) * (element_cost(kernel) + 1) / 2
    results = _vectors(tuple(kernel.shape[axis] for axis in kernel.kept))
    return _CALL + results * (kernel.depth + element_cost(kernel)) / 2


def _vectors(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1]) * ceil_div(math.prod(shape[-1:]), _LANES)

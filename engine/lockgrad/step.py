"""`Step`: one function of tensors, run in any mode."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from lockgrad.core.mutable_array import as_array
from lockgrad.core.storage import Arena, is_mapped
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import StepFunction, trace_step
from lockgrad.errors import ArgumentError, DeviceError, ShapeError
from lockgrad.ir.dtypes import Array, Spec
from lockgrad.ir.graph import Graph
from lockgrad.runtime import EagerProgram, Indexed, Interpreter, Program
from lockgrad.runtime.memory import peak_bytes

if TYPE_CHECKING:
    from lockgrad.backends.cpu import CpuBackend
    from lockgrad.backends.cuda import CudaBackend
    from lockgrad.shard import Partition

__all__ = ["CpuTarget", "Indexed", "Mode", "Settings", "Step"]

Mode = Literal["eager", "graph", "static"]
CpuTarget = Literal["native", "sse4", "avx2", "avx512", "neon"]
Example = ArrayLike | Tensor | Spec
_Signature = tuple[tuple[str, Spec], ...]
_Method = TypeVar("_Method", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a step is run. None of this but `tf32` changes what it computes."""

    mode: Mode = "static"
    device: str = "cpu"
    """`cpu`, `cuda` or `cuda:N`."""
    threads: int | None = None
    """For static mode. By default, as many as the process may use."""
    partition: "Partition | None" = None
    """Splits the step over several devices. Eager mode then runs its graph op by op."""
    cpu_target: CpuTarget = "native"
    """The instruction set that static mode generates code for."""
    tf32: bool = False
    """Whether cuBLAS may round the factors of a float32 product to 10 bits of fraction."""

    def __post_init__(self) -> None:
        for key, choices in (("mode", get_args(Mode)), ("cpu_target", get_args(CpuTarget))):
            if getattr(self, key) not in choices:
                raise ArgumentError(key, f"must be one of {', '.join(choices)}, not `{getattr(self, key)}`")
        if self.threads is not None and self.threads < 1:
            raise ArgumentError("threads", f"must be at least 1, not {self.threads}")
        if not re.fullmatch("cpu|cuda(:[0-9]+)?", self.device):
            advice = "use `cpu`, `cuda` or `cuda:N`"
            raise DeviceError(f"there is no back end for the device `{self.device}`; {advice}")

    @property
    def gpu(self) -> int | None:
        """The GPU's number, if the device is one."""
        return None if self.device == "cpu" else int(self.device.partition(":")[2] or 0)

    @property
    def runs_python(self) -> bool:
        """Whether each step runs the function itself, and not a graph that was traced from it."""
        return self.mode == "eager" and self.partition is None


def _per_signature(method: _Method) -> _Method:
    """Keep what a method of `Step` gives for each set of input shapes and types."""

    @functools.wraps(method)
    def cached(self: "Step", /, **example: Example) -> Any:
        key = method.__name__, _signature(example)
        if key not in self._cache:
            self._cache[key] = method(self, **example)
        return self._cache[key]

    return cast(_Method, cached)


class Step:
    """Runs `function(**inputs) -> {name: Tensor}`, tracing and compiling it once per set of input shapes.

    Tensors that the function closes over, such as parameters and whole data sets, are read and
    assigned by reference. Other Python values that it reads are fixed when it is traced.
    """

    def __init__(self, function: StepFunction, settings: Settings | None = None) -> None:
        self.function = function
        self.settings = settings or Settings()
        self._arena = Arena()
        self._cache: dict[tuple[str, _Signature], Any] = {}

    def __call__(self, /, **inputs: ArrayLike | Tensor) -> dict[str, Array]:
        series = {name: as_array(value)[np.newaxis] for name, value in inputs.items()}
        return {name: values[0, ...] for name, values in self._run(series, 1).items()}

    def many(self, inputs: Mapping[str, Array | Indexed]) -> dict[str, Array]:
        """Run a step for each entry along the inputs' first axis. In static mode that is one native call."""
        counts = {len(each.order if isinstance(each, Indexed) else each) for each in inputs.values()}
        if len(counts) != 1 or 0 in counts:
            raise ShapeError(f"the inputs must hold one number of steps, not {sorted(counts)}")
        return self._run(inputs, counts.pop())

    @_per_signature
    def trace(self, /, **example: Example) -> Graph:
        """The step's graph for inputs like these. Nothing is allocated."""
        return trace_step(self.function, dict(_signature(example)))

    @_per_signature
    def local(self, /, **example: Example) -> Graph:
        """What this device runs: the step's graph, or under a partition its share of that."""
        graph, partition = self.trace(**example), self.settings.partition
        return partition.local(graph) if partition else graph

    @_per_signature
    def backend(self, /, **example: Example) -> "CpuBackend | CudaBackend":
        """The step as static mode plans it. Nothing is allocated or compiled yet."""
        return _backend(self.local(**example), self.settings, self._arena)

    @_per_signature
    def compile(self, /, **example: Example) -> Program:
        """This device's own program. `prepare` also claims its memory, and connects it to other ranks."""
        if self.settings.mode == "static":
            return self.backend(**example).build()
        step = self.function if self.settings.runs_python else self.local(**example)
        return program_of(step, self.settings, self._arena)

    @_per_signature
    def prepare(self, /, **example: Example) -> Program:
        """Do all that the first step would wait for."""
        program, partition = self.compile(**example), self.settings.partition
        program.claim_memory()
        return partition.connect(self.local(**example), program) if partition else program

    def memory(self, /, **example: Example) -> int:
        """An estimate in bytes of the tensors that the step reads, and of its scratch memory."""
        graph = self.local(**example)
        held = sum(tensor.spec.nbytes for tensor in graph.states if not is_mapped(tensor.value))
        if self.settings.mode == "static":
            return held + self.backend(**example).scratch_bytes
        return held + peak_bytes(graph, eager=self.settings.runs_python)

    def sources(self, /, **example: Example) -> dict[str, str]:
        """The step's graph, its kernels and their code, by file name."""
        return {"graph.txt": str(self.local(**example)), **self.backend(**example).sources()}

    def _run(self, inputs: Mapping[str, Array | Indexed], count: int) -> dict[str, Array]:
        series = {name: _indexed(each) for name, each in inputs.items()}
        return self.prepare(**{name: each.spec for name, each in series.items()}).run(series, count)


def program_of(step: Graph | StepFunction, settings: Settings, arena: Arena) -> Program:
    """A step, ready to run on one device. One that is not traced runs eagerly."""
    if isinstance(step, Graph) and settings.mode == "static":
        return _backend(step, settings, arena).build()
    if settings.gpu is not None:
        from lockgrad.backends.cuda import GpuEagerProgram

        return GpuEagerProgram(step, settings.gpu, tf32=settings.tf32)
    return Interpreter(step) if isinstance(step, Graph) else EagerProgram(step)


def _backend(graph: Graph, settings: Settings, arena: Arena) -> "CpuBackend | CudaBackend":
    from lockgrad.backends.cpu import CpuBackend
    from lockgrad.compiler.plan import make_plan

    if settings.gpu is None:
        return CpuBackend(make_plan(graph, for_cpu=True), settings.cpu_target, settings.threads, arena)
    from lockgrad.backends.cuda import CudaBackend

    return CudaBackend(make_plan(graph), settings.gpu, settings.threads, tf32=settings.tf32)


def _indexed(series: Array | Indexed) -> Indexed:
    if not isinstance(series, Indexed):
        return Indexed(as_array(series), np.arange(len(series)))
    if series.order.min() < 0 or series.order.max() >= len(series.array):
        raise ShapeError(f"an input's order must lie from 0 to {len(series.array) - 1}")
    return replace(series, array=as_array(series.array))


def _signature(example: Mapping[str, Example]) -> _Signature:
    def spec(value: Example) -> Spec:
        if isinstance(value, Spec):
            return value
        return (value if isinstance(value, Tensor) else Tensor(value, copy=False)).spec

    return tuple(sorted((name, spec(value)) for name, value in example.items()))

"""A GPU as the programs see it: its memory, the tensors that live there, and its compiled kernels."""

import ctypes
import functools
import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lockgrad.backends.cuda import nvrtc
from lockgrad.backends.cuda.codegen import KernelSource, module_text
from lockgrad.backends.cuda.driver import Driver, OutOfMemoryError, count_gpus, describe_gpu
from lockgrad.core.storage import DeviceValue, allocate
from lockgrad.errors import DeviceError
from lockgrad.ir.dtypes import Array, Spec

Result = TypeVar("Result")

_BLAS_WORKSPACE = 32 << 20  # bytes; what cuBLAS's manual recommends for the newer GPUs


@dataclass(eq=False)
class Allocation:
    """Memory that a kernel can reach, for as long as this object lives."""

    address: int
    size: int
    on_host: Array | None = None
    """Its bytes, if they lie in the host's memory."""


@dataclass(eq=False)
class GpuArray(DeviceValue):
    """A row-major array in a GPU's memory."""

    gpu: "Gpu"
    spec: Spec
    memory: Allocation
    original: Array | None = None
    """The array that it is an unchanged copy of."""

    def fetch(self) -> Array:
        if self.original is not None:
            return self.original
        array = allocate(self.spec)
        with self.gpu.lock:
            self.gpu.driver.download(array, self.memory.address)
        return array

    def copy(self) -> "GpuArray":
        copy = self.gpu.empty(self.spec)
        self.gpu.driver.copy(copy.memory.address, self.memory.address, self.spec.nbytes)
        return copy


def require_gpu(number: int) -> None:
    """Raises a `DeviceError` that names the cause if this GPU cannot be used. It takes none of its memory."""
    if number >= (count := count_gpus()):
        there = {0: "no GPU", 1: "only `cuda:0`"}.get(count, f"only `cuda:0` to `cuda:{count - 1}`")
        raise DeviceError(f"NVIDIA's driver finds {there}")
    name, architecture = describe_gpu(number)
    if architecture not in nvrtc.architectures():
        raise DeviceError(f"the installed NVRTC cannot compile for {name} (sm_{architecture})")


@functools.cache
def open_gpu(number: int) -> "Gpu":
    require_gpu(number)
    return Gpu(Driver(number))


class Gpu:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.lock = threading.RLock()
        """Held by whichever thread uses the GPU's one stream."""
        self._functions: dict[str, object] = {}
        self._kept: dict[int, GpuArray] = {}
        self._workspace: Allocation | None = None
        # The garbage collector may run while a graph is captured, when the driver must not be called.
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._releases: list[Callable[[], None]] = []

    def functions(self, sources: Iterable[KernelSource]) -> dict[str, object]:
        """Load these kernels if need be, and return all the loaded ones by name."""
        missing = {source.name: source for source in sources if source.name not in self._functions}
        if names := sorted(missing):
            image = nvrtc.machine_code(module_text(map(missing.__getitem__, names)), self.driver.architecture)
            self._functions.update(zip(names, self.driver.load(image, names), strict=True))
        return self._functions

    def start_blas(self) -> None:
        if self._workspace is None:
            workspace = self.allocate(_BLAS_WORKSPACE)
            self.driver.start_blas(workspace.address, workspace.size)
            self._workspace = workspace

    def capture(self, owner: object, work: Callable[[], None]) -> object:
        """A graph of the launches that `work` makes, for as long as `owner` lives."""
        graph = self.driver.capture(work)
        weakref.finalize(owner, self._releases.append, functools.partial(self.driver.destroy, graph))
        return graph

    def allocate(self, size: int) -> Allocation:
        size = max(size, 1)
        spare = self._spare[size]  # Whatever still uses it comes earlier in the stream.
        memory = Allocation(spare.pop() if spare else self._obtain(self.driver.allocate, size, "GPU"), size)
        weakref.finalize(memory, spare.append, memory.address)
        return memory

    def allocate_on_host(self, size: int) -> Allocation:
        address, seen_from_gpu = self._obtain(self.driver.allocate_on_host, max(size, 1), "locked host")
        block = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(block, self._releases.append, functools.partial(self.driver.free_on_host, address))
        return Allocation(seen_from_gpu, size, np.frombuffer(memoryview(block), np.uint8))

    def empty(self, spec: Spec) -> GpuArray:
        return GpuArray(self, spec, self.allocate(spec.nbytes))

    def upload(self, array: Array) -> GpuArray:
        copy = self.empty(Spec(array.shape, array.dtype))
        self.driver.upload(copy.memory.address, array)
        return copy

    def kept_for(self, owner: object, make: Callable[[], GpuArray]) -> GpuArray:
        """One array for as long as `owner` lives, so that all graphs can hold its address."""
        if id(owner) not in self._kept:
            self._kept[id(owner)] = make()
            weakref.finalize(owner, self._kept.pop, id(owner))
        return self._kept[id(owner)]

    def tidy(self) -> None:
        """Give the driver back all that is no longer used."""
        self.driver.wait()
        while self._releases:
            self._releases.pop()()
        for spare in list(self._spare.values()):
            while spare:
                self.driver.free(spare.pop())

    def _obtain(self, ask: Callable[[int], Result], size: int, kind: str) -> Result:
        try:
            return ask(size)
        except OutOfMemoryError:
            gc.collect()
            self.tidy()
        try:
            return ask(size)
        except OutOfMemoryError:
            free, total = self.driver.free_and_total_bytes()
            left = f"; {self.driver.name} has {free / 1e6:,.0f} of {total / 1e6:,.0f} MB free"
            left = left if kind == "GPU" else ""
            raise OutOfMemoryError(
                f"out of {kind} memory: the step asks for {size / 1e6:,.1f} MB more{left}. Make the network, "
                "the batch or the data smaller, keep large embeddings on the host with `target: cpu`, or use "
                "the device `cpu`"
            ) from None

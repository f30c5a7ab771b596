"""Every call into NVIDIA's driver and cuBLAS. All of a GPU's work goes, in order, to one stream."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lockgrad.backends.cuda.codegen.builder import THREADS
from lockgrad.errors import DeviceError
from lockgrad.ir.dtypes import FLOAT64, Array, DType
from lockgrad.messages import install_advice

INSTALL = install_advice("cuda")
_OLDEST_DRIVER = 13000  # as the driver spells CUDA 13.0


class OutOfMemoryError(DeviceError):
    """The driver has no memory left to give."""


class Matrices(NamedTuple):
    """An operand of cuBLAS: column-major matrices, a fixed number of elements apart."""

    transposed: bool
    column_stride: int
    matrix_stride: int


class Multiplication(NamedTuple):
    """`count` products of [m, k] by [k, n], whose results follow one another without gaps."""

    dtype: DType
    count: int  # type: ignore[assignment]
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError(f"the extra `cuda` is missing; {INSTALL}") from None
    return driver


def _call(name: str, *arguments: object) -> Any:
    """Call the driver and check its status. Returns what the C function writes through its pointers."""
    status, *results = getattr(_bindings(), name)(*arguments)
    if status:
        kind = OutOfMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"NVIDIA's driver answered {name} with {status.name}")
    return results[0] if len(results) == 1 else results


def count_gpus() -> int:
    """Starts the driver. Raises a `DeviceError` if there is none that works."""
    cuda = _bindings()
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError:
        raise DeviceError("NVIDIA's driver is not installed (libcuda.so.1 cannot be loaded)") from None
    if status == cuda.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    if status:
        raise DeviceError(f"NVIDIA's driver does not start ({status.name}); see what `nvidia-smi` says")
    if (version := _call("cuDriverGetVersion")) < _OLDEST_DRIVER:
        found = f"CUDA {version // 1000}.{version % 1000 // 10}"
        raise DeviceError(f"NVIDIA's driver is for {found}; update it to one for CUDA 13 (580 or later)")
    return int(_call("cuDeviceGetCount"))


def describe_gpu(number: int) -> tuple[str, int]:
    """A GPU's name, and its architecture: 80 for sm_80."""
    device, attributes = _call("cuDeviceGet", number), _bindings().CUdevice_attribute
    major = _call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(), 10 * major + minor


def total_bytes(number: int) -> int:
    return int(_call("cuDeviceTotalMem", _call("cuDeviceGet", number)))


class Driver:
    """The driver's calls for one GPU. Memory is known by its address."""

    def __init__(self, number: int) -> None:
        self._cuda = cuda = _bindings()
        self.name, self.architecture = describe_gpu(number)
        self._context = _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", number))
        self._stream = self._call("cuStreamCreate", cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._blas_handle = 0

    def _call(self, name: str, *arguments: object) -> Any:
        _call("cuCtxSetCurrent", self._context)  # It belongs to the thread, and other code may change it.
        return _call(name, *arguments)

    def free_and_total_bytes(self) -> tuple[int, int]:
        free, total = self._call("cuMemGetInfo")
        return free, total

    def allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def allocate_on_host(self, size: int) -> tuple[int, int]:
        """Locked host memory that kernels can reach: its address on the host, and on the GPU."""
        address = int(self._call("cuMemHostAlloc", size, self._cuda.CU_MEMHOSTALLOC_DEVICEMAP))
        return address, int(self._call("cuMemHostGetDevicePointer", address, 0))

    def free_on_host(self, address: int) -> None:
        self._call("cuMemFreeHost", address)

    def upload(self, address: int, array: Array) -> None:
        if array.size:
            array = np.ascontiguousarray(array)
            self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream)
            self.wait()

    def download(self, array: Array, address: int) -> None:
        """Copy from the GPU into a contiguous array, once all earlier work is done."""
        if array.size:
            self._call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream)
        self.wait()

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self._call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def load(self, image: bytes, names: Sequence[str]) -> list[object]:
        """The named functions of a compiled module, which stays loaded."""
        module = self._call("cuModuleLoadData", image)
        return [self._call("cuModuleGetFunction", module, name.encode()) for name in names]

    def launch(self, function: object, blocks: tuple[int, int], arguments: Sequence[int]) -> None:
        """Launch a kernel. The driver is given the addresses of its 64-bit arguments, and copies them."""
        values = np.array(arguments, np.uint64)
        places = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
        grid, block = (*blocks, 1), (THREADS, 1, 1)
        self._call("cuLaunchKernel", function, *grid, *block, 0, self._stream, places.ctypes.data, 0)

    def capture(self, work: Callable[[], None]) -> object:
        """A graph of the launches that `work` makes. They do not run yet."""
        mode = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        try:
            work()
        except BaseException:
            self._cuda.cuStreamEndCapture(self._stream)  # Its own failure would hide the cause.
            raise
        graph = self._call("cuStreamEndCapture", self._stream)
        try:
            return self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

    def replay(self, graph: object, times: int) -> None:
        _call("cuCtxSetCurrent", self._context)
        for _ in range(times):
            _call("cuGraphLaunch", graph, self._stream)

    def destroy(self, graph: object) -> None:
        self._call("cuGraphExecDestroy", graph)

    def start_blas(self, workspace: int, size: int) -> None:
        """Start cuBLAS. With its own workspace it allocates nothing inside a graph, and is deterministic."""
        self._blas_handle = handle = self._blas("create")
        self._blas("set_stream", handle, int(self._stream))  # This resets the workspace, so it comes first.
        self._blas("set_workspace", handle, workspace, size)

    def multiply(self, shape: Multiplication, a: int, b: int, result: int, *, tf32: bool) -> None:
        nvmath = _nvmath()
        cublas, types = nvmath.bindings.cublas, nvmath.CudaDataType
        exact = cublas.ComputeType  # `nvmath.ComputeType` has the same names for other numbers.
        if shape.dtype == FLOAT64:
            number, stored, computed = ctypes.c_double, types.CUDA_R_64F, exact.COMPUTE_64F
        else:
            number, stored = ctypes.c_float, types.CUDA_R_32F  # type: ignore[assignment]
            computed = exact.COMPUTE_32F_FAST_TF32 if tf32 else exact.COMPUTE_32F
        one, zero = number(1), number(0)
        self._blas(
            "gemm_strided_batched_ex",
            self._blas_handle,
            *(cublas.Operation.T if each.transposed else cublas.Operation.N for each in (shape.a, shape.b)),
            *(shape.m, shape.n, shape.k, ctypes.addressof(one)),
            *(a, stored, shape.a.column_stride, shape.a.matrix_stride),
            *(b, stored, shape.b.column_stride, shape.b.matrix_stride),
            *(ctypes.addressof(zero), result, stored, shape.m, shape.m * shape.n),
            *(shape.count, computed, cublas.GemmAlgo.DEFAULT),
        )

    def _blas(self, name: str, *arguments: object) -> Any:
        cublas = _nvmath().bindings.cublas
        _call("cuCtxSetCurrent", self._context)
        try:
            return getattr(cublas, name)(*arguments)
        except cublas.cuBLASError as error:
            kind = OutOfMemoryError if error.status == cublas.Status.ALLOC_FAILED else DeviceError
            raise kind(f"cuBLAS answered {name} with {error}") from None
        except RuntimeError:
            raise DeviceError(f"cuBLAS, a part of the extra `cuda`, cannot be loaded; {INSTALL}") from None


@functools.cache
def _nvmath() -> Any:
    try:
        import nvmath.bindings.cublas
    except ImportError:
        raise DeviceError(f"nvmath-python, a part of the extra `cuda`, is missing; {INSTALL}") from None
    return nvmath

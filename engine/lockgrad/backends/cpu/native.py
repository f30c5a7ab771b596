"""From LLVM IR to addresses that can be called."""

import ctypes
import ctypes.util
import functools
import hashlib
import marshal
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from lockgrad.backends.cpu import assembler, cache
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.ir import Function, module_text
from lockgrad.backends.cpu.codegen.runtime import SYSTEM_FUNCTIONS, runtime_functions
from lockgrad.backends.cpu.codegen.vector_math import LIBRARY_FUNCTIONS
from lockgrad.backends.cpu.helpers import compile_modules
from lockgrad.backends.cpu.target import Target, host
from lockgrad.backends.cpu.work import cycles
from lockgrad.compiler.kernel import Kernel, Loop
from lockgrad.core.ops import elementwise

_KERNELS_WORTH_A_PROCESS = 20
_MARSHAL_VERSION = 4  # Every Python that may share the cache reads it.

_lock = threading.Lock()
_addresses: dict[str, int] = {}
_engines: list[Any] = []  # Code is unloaded with its engine, and any program may still use it.


def kernel_name(kernel: Kernel, target: Target) -> str:
    return f"kernel_{_digest(repr(kernel), repr(target))[:24]}"


def kernel_addresses(kernels: Iterable[Kernel], target: Target, cores: int) -> dict[Kernel, int]:
    """Compile those that this process has not loaded yet, or read them from the disk cache."""
    names = {kernel: kernel_name(kernel, target) for kernel in dict.fromkeys(kernels)}

    def text_of(module: list[Kernel]) -> str:
        return module_text(emit_kernel(kernel, names[kernel], target) for kernel in module)

    with _lock:
        # By name, since kernels that differ only in a copy's tag are the same code.
        if missing := {name: kernel for kernel, name in names.items() if name not in _addresses}:
            writers = [functools.partial(text_of, module) for module in _modules([*missing.values()], cores)]
            _load(sorted(missing), target, writers)
    return {kernel: _addresses[name] for kernel, name in names.items()}


@functools.cache
def runtime_function(name: str, parameters: int) -> Callable[..., None]:
    """Calling it releases the interpreter's lock."""
    with _lock:
        if name not in _addresses:
            _load(["run_steps", "serve"], host(), [lambda: module_text(runtime_functions(host()))])
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)(_addresses[name])


def assembly(functions: Iterable[Function], target: Target) -> str:
    machine = assembler.machine_for(*astuple(target))
    return str(machine.emit_assembly(assembler.optimized(module_text(functions), machine)))


def _modules(kernels: list[Kernel], cores: int) -> list[list[Kernel]]:
    """Groups that take about equally long to compile. Matmuls take longest, and large ones most of all."""
    count = max(min(cores, len(kernels) // _KERNELS_WORTH_A_PROCESS), 1)
    ordered = sorted(kernels, key=lambda each: (isinstance(each, Loop) and bool(each.product), cycles(each)))
    # The last group is the last to start, so it is dealt the lightest of each round.
    return [ordered[::-1][start::count] for start in range(count)]


def _load(names: list[str], target: Target, writers: Sequence[Callable[[], str]]) -> None:
    llvm = _llvm_with_symbols()
    key = _digest(_generator_version(), repr(target), *names)
    if stored := cache.read(key):
        modules = marshal.loads(stored)
    else:
        modules = compile_modules(writers, target)
        cache.write(key, marshal.dumps(modules, _MARSHAL_VERSION))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), assembler.machine_for(*astuple(host())))
    for code in modules:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    _addresses.update({name: engine.get_function_address(name) for name in names})


@functools.cache
def _llvm_with_symbols() -> Any:
    llvm, process = assembler.llvm(), ctypes.CDLL(None)
    for name in (*SYSTEM_FUNCTIONS, *LIBRARY_FUNCTIONS):
        library = process if hasattr(process, name) else ctypes.CDLL(ctypes.util.find_library("m"))
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return llvm


@functools.cache
def _generator_version() -> str:
    """A digest of all that decides a kernel's code, so that no edit can leave stale code in use."""
    import llvmlite

    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(elementwise.__file__)]
    sources += sorted((Path(__file__).parents[2] / "compiler").glob("*.py"))
    return _digest(llvmlite.__version__, *(path.read_text("utf-8") for path in sources))


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()

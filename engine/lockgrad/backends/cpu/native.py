"""Compiling several modules at once. llvmlite lets one thread into LLVM at a time, so it takes processes.

From LLVM IR to addresses that can be called.
"""

import contextlib
import ctypes
import ctypes.util
import functools
import hashlib
import itertools
import marshal
import math
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from lockgrad.backends import cache
from lockgrad.backends.cpu import assembler
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.builder import Function, module_text
from lockgrad.backends.cpu.codegen.runtime import SYSTEM_FUNCTIONS, runtime_functions
from lockgrad.backends.cpu.codegen.vector_math import LIBRARY_FUNCTIONS
from lockgrad.backends.cpu.costs import cycles
from lockgrad.backends.cpu.target import Target, host
from lockgrad.compiler.kernel import Kernel, Loop


def compile_modules(writers: Sequence[Callable[[], str]], target: Target, helper_count: int) -> list[bytes]:
    """The machine code of each text that these write. Helpers take the first ones, and this process the rest.

    Whatever ends it early, such as Ctrl-C, ends the helpers too.
    """
    with contextlib.ExitStack() as stack:
        helpers = [_Helper(target, stack) for _ in range(helper_count)]
        for helper, write in zip(helpers, writers, strict=False):
            helper.send(write())
        own = [assembler.object_code(write(), *astuple(target)) for write in writers[helper_count:]]
        return [*(helper.code() for helper in helpers), *own]


class _Helper:
    """If its process does not start, or dies, the same code is compiled here."""

    def __init__(self, target: Target, stack: contextlib.ExitStack) -> None:
        import llvmlite

        self._target, self._text = astuple(target), ""
        self._process: subprocess.Popen[bytes] | None = None
        if not sys.executable or getattr(sys, "frozen", False):  # That would start the user's program again.
            return
        # Without the site's start-up files, nothing else can write to the helper's output.
        command = [sys.executable, "-ISB", assembler.__file__, str(Path(llvmlite.__file__).parents[1])]
        pipe = subprocess.PIPE
        with contextlib.suppress(OSError):
            self._process = stack.enter_context(
                subprocess.Popen(
                    [*command, *self._target], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
            )
            stack.callback(self._process.kill)

    def send(self, text: str) -> None:
        self._text = text
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError), self._process.stdin as pipe:
                pipe.write(text.encode())

    def code(self) -> bytes:
        if self._process and self._process.stdout:
            code = self._process.stdout.read()
            if self._process.wait() == 0 and code:
                return code
        return assembler.object_code(self._text, *self._target)


_KERNELS_WORTH_A_PROCESS = 20
_KERNELS_AT_A_TIME = 16  # in this process. Python sees Ctrl-C only between two calls into LLVM.
_GENERATOR_SOURCES = ("backends/cpu/**/*.py", "compiler/*.py", "ir/**/*.py")
_MARSHAL_VERSION = 4  # Every Python that may share the cache reads it.

_lock = threading.Lock()
_addresses: dict[str, int] = {}
_libraries: list[Any] = []  # Code is unloaded with its library, and any program may still use it.
_library_numbers = itertools.count()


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
            *for_helpers, own = _shares([*missing.values()], cores)
            modules = for_helpers + _dealt(own, math.ceil(len(own) / _KERNELS_AT_A_TIME))
            writers = [functools.partial(text_of, module) for module in modules]
            _load(sorted(missing), target, writers, len(for_helpers))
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


def _shares(kernels: list[Kernel], cores: int) -> list[list[Kernel]]:
    """Groups, one for each process, that take about equally long to compile.

    Matmuls take longest, and large ones most of all.
    """
    count = max(min(cores, len(kernels) // _KERNELS_WORTH_A_PROCESS), 1)
    ordered = sorted(kernels, key=lambda each: (isinstance(each, Loop) and bool(each.product), cycles(each)))
    # The last group is the last to start, so it is dealt the lightest of each round.
    return _dealt(ordered[::-1], count)


def _dealt(kernels: list[Kernel], count: int) -> list[list[Kernel]]:
    return [kernels[start::count] for start in range(count)]


def _load(names: list[str], target: Target, writers: Sequence[Callable[[], str]], helpers: int = 0) -> None:
    key = _digest(_generator_version(), repr(target), *names)
    if stored := cache.read(key):
        modules = marshal.loads(stored)
    else:
        modules = compile_modules(writers, target, helpers)
        cache.write(key, marshal.dumps(modules, _MARSHAL_VERSION))
    library = assembler.llvm().JITLibraryBuilder().add_current_process()
    for code in modules:
        library.add_object_img(code)
    for name, address in _imported_functions().items():
        library.import_symbol(name, address)
    for name in names:
        library.export_symbol(name)
    linked = library.link(_linker(), f"library_{next(_library_numbers)}")
    _libraries.append(linked)
    _addresses.update({name: linked[name] for name in names})


@functools.cache
def _linker() -> Any:
    """JITLink puts all of a module into one mapping. Code reaches its constants by 32-bit offsets, so a
    linker that maps each section by itself fails where a large array comes to lie between two of them.
    """
    return assembler.llvm().create_lljit_compiler(assembler.machine_for(*astuple(host())), use_jit_link=True)


@functools.cache
def _imported_functions() -> dict[str, int | None]:
    process, addresses = ctypes.CDLL(None), {}
    for name in (*SYSTEM_FUNCTIONS, *LIBRARY_FUNCTIONS):
        library = process if hasattr(process, name) else ctypes.CDLL(ctypes.util.find_library("m"))
        addresses[name] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return addresses


@functools.cache
def _generator_version() -> str:
    """A digest of all that decides a kernel's code, so that no edit can leave stale code in use."""
    import llvmlite

    engine = Path(__file__).parents[2]
    sources = [path for pattern in _GENERATOR_SOURCES for path in sorted(engine.glob(pattern))]
    return _digest(llvmlite.__version__, *(path.read_text("utf-8") for path in sources))


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()

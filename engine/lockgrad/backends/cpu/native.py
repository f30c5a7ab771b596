"""From kernels to addresses that can be called: compiling, caching and linking their LLVM IR.

llvmlite lets one thread into LLVM at a time, so a step with many kernels is compiled in helper processes.
"""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import marshal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from lockgrad import system
from lockgrad.backends import cache
from lockgrad.backends.cpu import assembler
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.builder import module_text
from lockgrad.backends.cpu.codegen.runtime import runtime_functions, system_functions
from lockgrad.backends.cpu.codegen.vector_math import LIBRARY_FUNCTIONS
from lockgrad.backends.cpu.target import Target, cycles, host
from lockgrad.compiler.kernel import Kernel
from lockgrad.compiler.ops import ceil_div
from lockgrad.resources import available_threads

_KERNELS_WORTH_A_PROCESS = 20
_KERNELS_AT_A_TIME = 16  # in this process. Python sees Ctrl-C only between two calls into LLVM.
_GENERATOR_SOURCES = ("backends/cpu/**/*.py", "compiler/*.py", "ir/**/*.py")
_MARSHAL_VERSION = 4  # Every Python that may share the cache reads it.

_lock = threading.Lock()
_addresses: dict[str, int] = {}
_libraries: list[Any] = []  # Code is unloaded with its library, and any program may still use it.
_library_numbers = itertools.count()


def compile_modules(writers: Sequence[Callable[[], str]], target: Target, helper_count: int) -> list[bytes]:
    """The machine code of each text that these write. Helpers take the first ones, and this process the rest.

    It also takes over from a helper that does not start, or dies. Whatever ends it early, such as Ctrl-C,
    ends the helpers too.
    """
    machine, texts = target.machine, []
    with contextlib.ExitStack() as stack:
        helpers = [_start_helper(target, stack) for _ in range(helper_count)]
        for helper, write in zip(helpers, writers, strict=False):
            texts.append(write())
            if helper and helper.stdin:
                with contextlib.suppress(OSError), helper.stdin as pipe:
                    pipe.write(texts[-1].encode())
        own = [assembler.object_code(write(), *machine) for write in writers[helper_count:]]
        answers = zip(map(_helper_output, helpers), texts, strict=True)
        return [code or assembler.object_code(text, *machine) for code, text in answers] + own


def _start_helper(target: Target, stack: contextlib.ExitStack) -> subprocess.Popen[bytes] | None:
    import llvmlite

    if not sys.executable or getattr(sys, "frozen", False):  # That would start the user's program again.
        return None
    # Without the site's start-up files, nothing else can write to the helper's output.
    arguments = ["-ISB", assembler.__file__, str(Path(llvmlite.__file__).parents[1]), *target.machine]
    command, pipe = [sys.executable, *arguments], subprocess.PIPE
    try:
        helper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    stack.callback(stack.enter_context(helper).kill)
    return helper


def _helper_output(helper: subprocess.Popen[bytes] | None) -> bytes:
    code = helper.stdout.read() if helper and helper.stdout else b""
    return code if helper and helper.wait() == 0 else b""


def kernel_name(kernel: Kernel, target: Target) -> str:
    return f"kernel_{_digest(repr(kernel), repr(target))[:24]}"


def kernel_addresses(kernels: Iterable[Kernel], target: Target, threads: int) -> dict[Kernel, int]:
    """Each kernel's address. Those not yet loaded are read from the disk cache, or else compiled."""
    names = {kernel: kernel_name(kernel, target) for kernel in dict.fromkeys(kernels)}

    def text_of(module: list[Kernel]) -> str:
        return module_text(emit_kernel(kernel, names[kernel], target) for kernel in module)

    def compile_missing() -> list[bytes]:
        *for_helpers, own = _shares([*missing.values()], min(threads, available_threads()))
        modules = for_helpers + _dealt(own, ceil_div(len(own), _KERNELS_AT_A_TIME))
        writers = [functools.partial(text_of, module) for module in modules]
        return compile_modules(writers, target, len(for_helpers))

    with _lock:
        # By name, since kernels that differ only in a copy's tag are the same code.
        if missing := {name: kernel for kernel, name in names.items() if name not in _addresses}:
            _load(sorted(missing), target, compile_missing)
    return {kernel: _addresses[name] for kernel, name in names.items()}


@functools.cache
def runtime_function(name: str, parameters: int) -> Callable[..., None]:
    """A function of `codegen.runtime`, such as `run_steps`. Calling it releases the GIL."""
    with _lock:
        if name not in _addresses:
            writers = [lambda: module_text(runtime_functions(host()))]
            _load(["run_steps", "serve"], host(), lambda: compile_modules(writers, host(), 0))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)(_addresses[name])


def _shares(kernels: list[Kernel], cores: int) -> list[list[Kernel]]:
    """Groups of kernels, one for each process, that take about equally long. Large matmuls take longest."""
    count = max(min(cores, len(kernels) // _KERNELS_WORTH_A_PROCESS), 1)
    ordered = sorted(kernels, key=lambda each: (bool(each.product), cycles(each)))
    # The last group is the last to start, so it is dealt the lightest of each round.
    return _dealt(ordered[::-1], count)


def _dealt(kernels: list[Kernel], count: int) -> list[list[Kernel]]:
    return [kernels[start::count] for start in range(count)]


def _load(names: list[str], target: Target, compile_all: Callable[[], list[bytes]]) -> None:
    key = _digest(_generator_version(), repr(target), *names)
    if stored := cache.read(key):
        modules = marshal.loads(stored)
    else:
        modules = compile_all()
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
    """LLVM's JITLink, which puts all of a module into one mapping. Code reaches its constants by 32-bit
    offsets, so a linker that maps each section alone fails where a large array lies between two of them.

    llvmlite has no JITLink on Windows, where the code therefore holds whole addresses.
    """
    machine = assembler.machine_for(*host().machine)
    return assembler.llvm().create_lljit_compiler(machine, use_jit_link=not host().is_windows)


@functools.cache
def _imported_functions() -> dict[str, int | None]:
    return {name: system.c_function_address(name) for name in (*system_functions(host()), *LIBRARY_FUNCTIONS)}


@functools.cache
def _generator_version() -> str:
    """A digest of all that decides a kernel's code, so that no edit can leave stale code in use."""
    import llvmlite

    engine = Path(__file__).parents[2]
    sources = [path for pattern in _GENERATOR_SOURCES for path in sorted(engine.glob(pattern))]
    return _digest(llvmlite.__version__, *(path.read_text("utf-8") for path in sources))


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()

"""From LLVM IR to addresses that can be called."""

import ctypes
import ctypes.util
import functools
import hashlib
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lockgrad.backends.cpu import cache
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.ir import Function, module_text
from lockgrad.backends.cpu.codegen.runtime import SYSTEM_FUNCTIONS, runtime_functions
from lockgrad.backends.cpu.codegen.vector_math import LIBRARY_FUNCTIONS
from lockgrad.backends.cpu.target import Target, host
from lockgrad.compiler.kernel import Kernel
from lockgrad.core.ops import elementwise

_lock = threading.Lock()
_addresses: dict[str, int] = {}
_engines: list[Any] = []  # Code is unloaded with its engine, and any program may still use it.


def kernel_name(kernel: Kernel, target: Target) -> str:
    return f"kernel_{_digest(repr(kernel), repr(target))[:24]}"


def kernel_addresses(kernels: Iterable[Kernel], target: Target) -> dict[Kernel, int]:
    """Compile those that this process has not loaded yet, or read them from the disk cache."""
    names = {kernel: kernel_name(kernel, target) for kernel in kernels}
    with _lock:
        missing = {name: kernel for kernel, name in names.items() if name not in _addresses}
        if missing:
            _load(
                sorted(missing),
                target,
                lambda: (emit_kernel(missing[name], name, target) for name in missing),
            )
    return {kernel: _addresses[name] for kernel, name in names.items()}


@functools.cache
def runtime_function(name: str, parameters: int) -> Callable[..., None]:
    """Calling it releases the interpreter's lock."""
    with _lock:
        if name not in _addresses:
            _load(["run_steps", "serve"], host(), lambda: runtime_functions(host()))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * parameters)(_addresses[name])


def assembly(functions: Iterable[Function], target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimized(functions, target)))


def _load(names: list[str], target: Target, functions: Callable[[], Iterable[Function]]) -> None:
    llvm = _llvm()
    key = _digest(_generator_version(), repr(target), *names)
    code = cache.read(key)
    if code is None:
        code = _machine(target).emit_object(_optimized(functions(), target))
        cache.write(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    _addresses.update({name: engine.get_function_address(name) for name in names})


def _optimized(functions: Iterable[Function], target: Target) -> Any:
    """The IR is already tiled and vectorized, so a few quick passes do as well as the whole of -O3."""
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(module_text(functions))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _machine(target: Target) -> Any:
    if target.triple != host().triple:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
    architecture = _llvm().Target.from_triple(target.triple)
    return architecture.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    process = ctypes.CDLL(None)
    for name in (*SYSTEM_FUNCTIONS, *LIBRARY_FUNCTIONS):
        library = process if hasattr(process, name) else ctypes.CDLL(ctypes.util.find_library("m"))
        binding.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return binding


@functools.cache
def _generator_version() -> str:
    """A digest of all that decides a kernel's code, so that no edit can leave stale code in use."""
    import llvmlite

    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(elementwise.__file__)]
    sources += sorted((Path(__file__).parents[2] / "compiler").glob("*.py"))
    return _digest(llvmlite.__version__, *(path.read_text("utf-8") for path in sources))


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()

"""From CUDA C to a GPU's machine code. NVRTC needs neither a GPU nor a driver."""

import functools
import hashlib
from typing import Any

from lockgrad.backends import cache
from lockgrad.backends.cuda.driver import INSTALL
from lockgrad.errors import DeviceError


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        raise DeviceError(f"NVRTC, a part of the extra `cuda`, is missing; {INSTALL}") from None
    return nvrtc


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_bindings(), name)(*arguments)
    if status:
        raise DeviceError(f"NVRTC answered {name} with {status.name}")
    return list(results)


def architectures() -> list[int]:
    """The architectures that the installed NVRTC compiles for, such as 80 for sm_80."""
    return list(_call("nvrtcGetSupportedArchs")[0])


def machine_code(text: str, architecture: int) -> bytes:
    """The machine code of a CUDA C module, read from the disk cache or else compiled."""
    key = hashlib.sha256(f"{_call('nvrtcVersion')} {architecture} {text}".encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        code = _compile(text, architecture)
        cache.write(key, code)
    return code


def _compile(text: str, architecture: int) -> bytes:
    # The defaults keep denormal numbers, and round divisions and square roots correctly.
    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--disable-warnings"]
    (program,) = _call("nvrtcCreateProgram", text.encode(), b"step.cu", 0, [], [])
    try:
        _call("nvrtcCompileProgram", program, len(options), options)
        return _read(program, "CUBIN")
    except DeviceError as error:
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        raise DeviceError(f"{error}:\n{log}") from None
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: object, item: str) -> bytes:
    contents = bytearray(_call(f"nvrtcGet{item}Size", program)[0])
    _call(f"nvrtcGet{item}", program, contents)
    return bytes(contents)

"""All that the engine asks of the operating system in different ways: cores, caches, folders, C functions."""

import contextlib
import ctypes
import os
import struct
import sys
import time
from pathlib import Path

if sys.platform == "win32":
    STEADY_CLOCK = None
    _PROCESSOR_RECORD = struct.Struct("<QI4xB3xII4x")  # SYSTEM_LOGICAL_PROCESSOR_INFORMATION, of a cache
    _CACHE_RELATION, _INSTRUCTION_CACHE = 2, 1

    def cores() -> int:
        import psutil

        # The list is empty for a process that spans several groups of 64 processors.
        return len(psutil.Process().cpu_affinity()) or os.cpu_count() or 1

    def data_caches() -> dict[int, int]:
        describe, length = ctypes.WinDLL("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32()
        describe(None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        describe(records, ctypes.byref(length))
        return {
            level: size
            for processors, relation, level, size, kind in _PROCESSOR_RECORD.iter_unpack(records.raw)
            if relation == _CACHE_RELATION and processors & 1 and kind != _INSTRUCTION_CACHE
        }

    def user_cache_folder() -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local").expanduser()

    def _library_with(function: str) -> ctypes.CDLL:
        return next(
            each for each in map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll")) if hasattr(each, function)
        )

else:
    STEADY_CLOCK = time.CLOCK_MONOTONIC
    """Its number for `clock_gettime`, which Windows lacks."""

    def cores() -> int:
        """The number of cores that the process may run on."""
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def data_caches(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> dict[int, int]:
        """The bytes in the first core's data caches by level, as far as the system lists them."""
        sizes = {}
        for cache in folder.glob("index*"):
            with contextlib.suppress(OSError, ValueError):  # Some virtual machines list one without a size.
                level, kind, size = (
                    (cache / name).read_bytes().strip() for name in ("level", "type", "size")
                )
                if kind != b"Instruction":
                    sizes[int(level)] = int(size.removesuffix(b"K")) << 10
        return sizes

    def user_cache_folder() -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()

    def _library_with(function: str) -> ctypes.CDLL:
        from ctypes.util import find_library

        process = ctypes.CDLL(None)
        return process if hasattr(process, function) else ctypes.CDLL(find_library("m"))


def c_function_address(name: str) -> int | None:
    """The address of a function of the system or of its C library."""
    return ctypes.cast(getattr(_library_with(name), name), ctypes.c_void_p).value

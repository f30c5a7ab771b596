import ctypes
import sys

import psutil
import pytest

from lockgrad import system
from lockgrad.backends import cache
from tests.systems import WINDOWS, only_windows


@pytest.mark.skipif(WINDOWS, reason="Windows lists its caches in no folder")
def test_the_caches_are_those_that_linux_lists(tmp_path):
    listed = [("1", "Data", "48K"), ("1", "Instruction", "64K"), ("2", "Unified", "1280K"), ("3", "Unified")]
    assert system.data_caches(tmp_path) == {}
    for number, values in enumerate(listed):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, value in zip(("level", "type", "size"), values, strict=False):
            (folder / name).write_bytes(f"{value}\n".encode())
    assert system.data_caches(tmp_path) == {1: 48 << 10, 2: 1280 << 10}


@only_windows
def test_windows_tells_the_sizes_of_the_caches():
    sizes = system.data_caches()
    assert 16 << 10 <= sizes[1] <= 256 << 10 and sizes[1] < sizes[2] <= 64 << 20


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS binds no process to cores")
def test_only_the_cores_that_the_process_may_use_count():
    process = psutil.Process()
    allowed = process.cpu_affinity()
    assert system.cores() == len(allowed)
    process.cpu_affinity(allowed[:1])
    try:
        assert system.cores() == 1
    finally:
        process.cpu_affinity(allowed)


def test_compiled_code_is_kept_where_the_system_keeps_caches(tmp_path, monkeypatch):
    monkeypatch.delenv("LOCKGRAD_CACHE")
    monkeypatch.setenv("LOCALAPPDATA" if WINDOWS else "XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "lockgrad"


def test_a_function_of_the_c_library_is_found():
    assert ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(system.c_function_address("fmod"))(7, 4) == 3

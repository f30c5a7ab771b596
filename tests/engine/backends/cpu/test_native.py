import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lockgrad.backends.cpu import assembler, native, target
from tests.modes import run

TEXTS = [f"define i64 @number{each}() {{\n ret i64 {each}\n}}" for each in range(3)]


@pytest.fixture
def compiled_here(monkeypatch):
    """Compiles the texts, checks their code, and gives those that no helper took."""
    expected = [assembler.object_code(text, *target.host().machine) for text in TEXTS]
    texts, optimize = [], assembler.optimized
    monkeypatch.setattr(assembler, "optimized", lambda text, cpu: texts.append(text) or optimize(text, cpu))

    def compiled_here():
        assert native.compile_modules([text.__str__ for text in TEXTS], target.host(), 2) == expected
        return sorted(texts)

    return compiled_here


def test_helpers_give_the_code_that_this_process_would(compiled_here):
    assert compiled_here() == TEXTS[-1:]


@pytest.mark.parametrize("program", ["", "/no/such/python"])
def test_a_helper_that_does_not_start_loses_nothing(compiled_here, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert compiled_here() == TEXTS


@pytest.mark.parametrize("script", [b"", b"print('half'); raise SystemExit(1)"])
def test_a_helper_that_fails_loses_nothing(compiled_here, monkeypatch, tmp_path, script):
    (tmp_path / "helper.py").write_bytes(script)
    monkeypatch.setattr(assembler, "__file__", str(tmp_path / "helper.py"))
    assert compiled_here() == TEXTS


def test_a_frozen_program_does_not_start_itself(compiled_here, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert compiled_here() == TEXTS


# It leaves only single free pages on one side of a large array, so that larger mappings go to the other.
FRAGMENTED_MEMORY = """
import mmap
import numpy as np
import lockgrad
from lockgrad import nn

model = nn.Sequential(*[layer for n in range(8, 56, 8) for layer in (nn.Linear(n, n + 8), nn.GELU())])
x = np.ones((8, 8), np.float32)
lockgrad.compile(lambda x: x + 1)(x)
large = np.empty(3 << 30, np.uint8)
pages = [mmap.mmap(-1, mmap.PAGESIZE)]
while np.frombuffer(pages[-1], np.uint8).ctypes.data > large.ctypes.data and len(pages) < 20_000:
    pages.append(mmap.mmap(-1, mmap.PAGESIZE))
del pages[:-1:2]
np.testing.assert_allclose(lockgrad.compile(model)(x).numpy(), model(lockgrad.Tensor(x)).numpy(), atol=1e-5)
"""


def test_code_loads_while_a_large_array_splits_the_address_space():
    done = subprocess.run([sys.executable, "-c", FRAGMENTED_MEMORY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_ctrl_c_ends_a_compile_after_a_few_kernels_and_leaves_nothing(monkeypatch, tmp_path):
    started, compiled, start = [], [], subprocess.Popen

    def interrupted(text, *target):
        compiled.append(text.count("define void"))
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setenv("LOCKGRAD_CACHE", str(tmp_path))
    monkeypatch.setattr(native, "_addresses", {})
    monkeypatch.setattr(assembler, "object_code", interrupted)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(lambda x: [x[:length].exp() for length in range(2, 102)], np.ones(128), threads=2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(compiled) == 1 and compiled[0] <= 16
    assert all(helper.returncode is not None for helper in started) and len(started) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("pattern", native._GENERATOR_SOURCES)
def test_the_cache_key_reads_source_files_that_exist(pattern):
    assert list(Path(native.__file__).parents[2].glob(pattern))

import numpy as np
import pytest

from lockgrad.backends import cache
from lockgrad.backends.cpu import assembler, native
from tests.modes import run


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Runs a step as a new process would, and tells whether it had to be compiled."""
    native.runtime_function("run_steps", 5)
    native.runtime_function("serve", 1)
    monkeypatch.setenv("LOCKGRAD_CACHE", str(tmp_path / "code"))
    calls, optimize = [], assembler.optimized
    monkeypatch.setattr(assembler, "optimized", lambda *arguments: calls.append(1) or optimize(*arguments))

    def compiles(factor=3):
        calls.clear()
        monkeypatch.setattr(native, "_addresses", {})
        assert run(lambda x: x * factor, np.float32([1, 2]))[0].tolist() == [factor, 2 * factor]
        return bool(calls)

    return compiles


def test_code_is_compiled_once_for_each_graph(compiles):
    assert [compiles(), compiles(), compiles(4), compiles(4)] == [True, False, True, False]


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:99] + bytes([code[99] ^ 1]) + code[100:]],
)
def test_damaged_code_is_compiled_again(compiles, damage):
    compiles()
    (path,) = cache.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_code_under_another_graphs_name_is_not_used(compiles):
    compiles(3)
    compiles(4)
    first, second = cache.folder().iterdir()
    first.write_bytes(second.read_bytes())
    assert compiles(3) != compiles(4)


def test_a_cache_that_cannot_be_written_stops_nothing(compiles):
    cache.folder().write_text("a file in the folder's place")
    assert [compiles(), compiles()] == [True, True]


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKGRAD_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_MOST_BYTES", 3000)
    for number in range(9):
        cache.write(f"0{number}", bytes(900))
    assert len(list(tmp_path.iterdir())) == 3


def test_code_that_another_process_is_reading_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKGRAD_CACHE", str(tmp_path))
    cache.write("0key", b"code")
    (path,) = tmp_path.iterdir()
    with path.open("rb"):
        cache.write("0key", b"code")
    assert cache.read("0key") == b"code" and list(tmp_path.iterdir()) == [path]

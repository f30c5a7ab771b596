"""Running a function of tensors in each mode."""

import numpy as np
import pytest

from lockgrad import Tensor
from lockgrad.backends.cpu import target
from lockgrad.errors import DeviceError
from lockgrad.step import Settings, Step

MODES = ("eager", "graph", "static")
every_mode = pytest.mark.parametrize("mode", MODES)


def _can_run(name):
    try:
        target.check_runnable(name)
    except DeviceError:
        return False
    return True


# Whatever the host is, the kernels are also tested with the narrower vectors that most users have.
CPU_TARGETS = [name for name in ("native", "avx2", "sse4") if _can_run(name)]
every_cpu = pytest.mark.parametrize("cpu_target", CPU_TARGETS)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def as_step(function, **settings):
    """`function` takes its tensors by position, and returns one or a list."""

    def step(**inputs):
        results = function(*(inputs[name] for name in sorted(inputs)))
        listed = [results] if isinstance(results, Tensor) else results
        return {str(position): result for position, result in enumerate(listed)}

    return Step(step, Settings(**settings))


def named(arrays):
    return {f"input{position:02}": array for position, array in enumerate(arrays)}


def run(function, *arrays, **settings):
    return list(as_step(function, **settings)(**named(arrays)).values())


def schedule_of(function, *arrays, threads=2):
    """The static step's schedule for one fixed CPU, so that counts do not depend on the host."""
    return as_step(function, threads=threads, cpu_target="avx512").backend(**named(arrays)).schedule


def with_gradients(function):
    """A function that also gives the gradient of a weighted sum of its result, for each float input."""

    def both(*tensors):
        leaves = [each for each in tensors if each.dtype.kind == "f"]
        for leaf in leaves:
            leaf.requires_grad = True
        result = function(*tensors)
        (result * normal(*result.shape, seed=9, dtype=result.dtype)).sum().backward()
        return [result, *(leaf.grad for leaf in leaves if leaf.grad is not None)]

    return both


def assert_same_bits(found, expected):
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_close(found, expected):
    """Within rounding, which is relative to a tensor's largest element."""
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted)
            continue
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=100 * np.finfo(wanted.dtype).eps * scale)


def assert_modes_agree(function, *arrays, **static_settings):
    """Graph equals eager in every bit; static does within rounding, and in every bit on more threads."""
    expected = run(function, *arrays, mode="eager")
    assert_same_bits(run(function, *arrays, mode="graph"), expected)
    static = run(function, *arrays, threads=1, **static_settings)
    assert_close(static, expected)
    assert_same_bits(run(function, *arrays, threads=3, **static_settings), static)
    return expected

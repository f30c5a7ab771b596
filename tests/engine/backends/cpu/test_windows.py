"""What Windows demands of generated code and Wine does not. These read the code, so they run anywhere."""

import re

import numpy as np
import pytest

from lockgrad.backends.cpu import target
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.backends.cpu.codegen.runtime import runtime_functions, system_functions
from lockgrad.backends.cpu.codegen.vector_math import LIBRARY_FUNCTIONS
from lockgrad.errors import DeviceError
from lockgrad.nn.functional import attend
from tests.engine.backends.cpu.assembly import assembly
from tests.modes import normal, schedule_of, with_gradients

PAGE = 4096
SMALLEST_STACK = 1 << 20  # of a Windows thread. Those of python.exe have about twice as much.


def windows(cpu="avx2"):
    """With the largest caches, for which kernels keep the most on the stack."""
    triple = target.triple_for("x86_64-pc-windows-msvc")
    return target.Target(triple, *target.NAMED_TARGETS[cpu][1:], target.Caches(64 << 10, 4 << 20))


def functions(function, *arrays, cpu="avx2"):
    kernels = dict.fromkeys(launch.kernel for launch in schedule_of(function, *arrays).launches)
    return [emit_kernel(kernel, "kernel", windows(cpu)) for kernel in kernels]


def stack_bytes(function):
    return sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", str(function))))


@pytest.fixture(scope="module")
def large_matmul():
    (function,) = functions(lambda a, b: (a.T @ b).tanh(), normal(900, 700), normal(900, 800))
    assert stack_bytes(function) > 8 * PAGE
    return assembly([function], windows())


@pytest.fixture(scope="module")
def runtime():
    return assembly(runtime_functions(windows()), windows())


def test_a_large_frame_is_probed_page_by_page(large_matmul):
    """Windows grows a stack only when its next page is touched, and ends a process that skips one."""
    probe = r"movl\s+\$(\d+), %eax\s+movabsq\s+\$__chkstk, %r11\s+callq\s+\*%r11\s+subq\s+%rax, %rsp"
    assert int(re.search(probe, large_matmul)[1]) > 8 * PAGE
    assert all(int(size) < PAGE for size in re.findall(r"subq\s+\$(\d+), %rsp", large_matmul))


def test_a_turns_row_of_bases_is_probed_too(runtime):
    assert "__chkstk" in runtime.partition("\nrun_turn:")[2].partition("\nrun_phases:")[0]


def test_a_kernel_restores_the_vector_registers_that_are_its_callers(large_matmul):
    for register in range(6, 16):
        place = re.search(rf"vmovaps\s+%xmm{register}, (\S+)", large_matmul)[1]
        assert re.search(rf"vmovaps\s+{re.escape(place)}, %xmm{register}\b", large_matmul)


def test_code_reaches_its_constants_and_the_system_at_any_distance(large_matmul, runtime):
    doubles = functions(lambda x: [x.tanh(), x**1.5, x.sin() + x.cos()], normal(9, dtype=np.float64))
    code = "\n".join([large_matmul, runtime, *(assembly([each], windows()) for each in doubles)])
    assert "(%rip)" not in code and not re.search(r"callq\s+[^*\s]", code)
    called = set(re.findall(r"movabsq\s+\$([A-Za-z_]\w+)", code)) - set(re.findall(r"^(\w+):", code, re.M))
    assert {"pow", "SwitchToThread"} <= called <= {*system_functions(windows()), *LIBRARY_FUNCTIONS}


@pytest.mark.parametrize("cpu", ["avx2", "avx512"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_frames_fit_a_threads_stack(cpu, dtype):
    def zeros(*shapes):
        return [np.zeros(shape, dtype) for shape in shapes]

    attention = with_gradients(lambda q, k, v: attend(q, k, v, None, True, 0.0, None))
    frames = functions(attention, *zeros(*[(1, 256, 1, 256)] * 3), cpu=cpu)
    for rows, terms, columns in [(512, 5000, 2048), (1000, 1000, 1000), (3000, 130, 70), (40, 2000, 4000)]:
        frames += functions(lambda a, b: a.T @ b, *zeros((terms, rows), (terms, columns)), cpu=cpu)
    assert SMALLEST_STACK / 4 < max(map(stack_bytes, frames)) < SMALLEST_STACK * 7 / 8


@pytest.mark.parametrize("process", ["i686-pc-windows-msvc", "aarch64-pc-windows-msvc", "riscv64-linux-gnu"])
def test_a_python_for_another_cpu_is_told_to_use_graph_mode(process):
    with pytest.raises(DeviceError, match=f"is for {process}; use `mode: graph`"):
        target.triple_for(process)

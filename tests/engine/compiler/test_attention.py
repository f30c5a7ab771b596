import re

import numpy as np
import pytest

from lockgrad import Tensor, grad, scan, seed
from lockgrad.backends.cpu.codegen import emit_kernel
from lockgrad.compiler.kernel import Routine, matmul_operations
from lockgrad.compiler.ops import Attention
from lockgrad.nn.functional import attend
from tests.engine.backends.cpu.assembly import assembly
from tests.modes import (
    as_step,
    assert_close,
    assert_modes_agree,
    every_cpu,
    named,
    normal,
    run,
    schedule_of,
    with_gradients,
)

slow = pytest.mark.slow


def operands(batch=1, length=70, count=101, heads=2, groups=2, width=5, value_width=19, dtype=np.float32):
    shapes = (length, heads, width), (count, groups, width), (count, groups, value_width)
    return [normal(batch, *shape, seed=n, dtype=dtype) for n, shape in enumerate(shapes)]


def attention(causal=False, rate=0.0, scale=None):
    return lambda q, k, v, mask=None: attend(q, k, v, mask, causal, rate, scale)


def blocked(function, *arrays):
    """The ops that work in blocks, and whether any other kernel multiplies matrices."""
    kernels = [launch.kernel for launch in schedule_of(function, *arrays).launches]
    ops = [x.op for x in kernels if isinstance(x, Routine) and isinstance(x.op, Attention)]
    return [str(op).partition("<")[0] for op in ops], any(kernel.product for kernel in kernels)


def check_in_blocks(function, *arrays, **settings):
    both = with_gradients(function)
    assert blocked(both, *arrays) == (["attention", "attention_gradient"], False)
    return assert_modes_agree(both, *arrays, **settings)


@every_cpu
def test_causal_attention_with_grouped_heads_and_ragged_blocks(cpu_target):
    arrays = operands(batch=2, length=203, count=203, heads=4)
    check_in_blocks(attention(causal=True), *arrays, cpu_target=cpu_target)


@pytest.mark.parametrize(
    ("causal", "sizes"),
    [
        (False, {"batch": 9, "length": 64, "count": 192, "width": 32, "value_width": 16}),
        pytest.param(True, {"length": 65, "count": 200, "heads": 1, "groups": 1}, marks=slow),
        pytest.param(
            True, {"length": 200, "count": 65, "groups": 1, "width": 1, "value_width": 1}, marks=slow
        ),
        pytest.param(True, {"dtype": np.float64}, marks=slow),
        pytest.param(False, {"length": 64, "count": 5000, "width": 256}, marks=slow),
    ],
)
def test_other_shapes(causal, sizes):
    check_in_blocks(attention(causal), *operands(**sizes))


@pytest.mark.parametrize("shape", [(2, 2, 70, 101), pytest.param((2, 1, 1, 101), marks=slow)])
def test_a_query_that_sees_nothing_gives_zeros_and_hidden_keys_may_be_infinite(shape):
    (q, k, v), mask = operands(batch=2), normal(*shape) > 0
    mask[0, :, :, :99] = mask[1, :, :, 7] = False
    output, *gradients = check_in_blocks(attention(causal=True, scale=1.0), q, k, v, mask)
    assert not output[0].any()
    assert all(np.isfinite(each).all() and each[1].any() for each in gradients)
    k[1, 7] = np.inf
    assert_close(run(attention(causal=True, scale=1.0), q, k, v, mask), [output])


def test_a_bias_that_swamps_a_whole_row_leaves_even_weights():
    bias = normal(70, 101)
    bias[3], bias[4], bias[5], bias[6, :97] = -1e9, np.finfo(np.float32).min, -np.inf, -np.inf
    check_in_blocks(lambda q, k, v: attention()(q, k, v, bias), *operands())


def test_dropout_drops_the_weights_that_eager_mode_drops():
    arrays, results = operands(batch=2, groups=1), []
    function = with_gradients(attention(causal=True, rate=0.3))
    assert blocked(function, *arrays) == (["attention", "attention_gradient"], False)
    for mode in ("eager", "static"):
        seed(0)
        results.append(run(function, *arrays, mode=mode))
    assert_close(*results)


def test_a_nan_reaches_the_queries_that_see_it():
    q, k, v = operands(count=70)
    k[0, 40, 1, 2] = np.nan
    (output,) = assert_modes_agree(attention(causal=True), q, k, v)
    assert np.isnan(output[0, 40:, 1]).all()
    assert np.isnan(output).sum() == output[0, 40:, 1].size


def test_memory_is_linear_in_the_length_and_hidden_keys_cost_no_products():
    def schedule(length):
        arrays = *operands(2, length, length, width=8, value_width=8), np.ones((2, 1, 1, length), bool)
        return schedule_of(with_gradients(attention(causal=True, rate=0.1)), *arrays)

    short, long = schedule(1024), schedule(4096)
    assert long.arena_size <= 4 * short.arena_size < 4096 * 4096 / 4
    assert len(long.launches) == len(short.launches)
    assert sum(matmul_operations(x.kernel) for x in short.launches) == 7 * 2 * 4 * 8 * 1024 * 1025 // 2


def second_order(q, k, v):
    (slope,) = grad(attention(causal=True)(q, k, v).sum(), q, create_graph=True)
    return slope


@pytest.mark.parametrize(
    ("function", "extra"),
    [(second_order, []), (attention(), [normal(70, 101)])],
    ids=["second order", "bias"],
)
def test_scores_that_something_else_needs_stay_plain_ops(function, extra):
    assert blocked(with_gradients(function), *operands(), *extra) == ([], True)


@slow
@pytest.mark.parametrize("learning", [0, 1, 2])
def test_only_one_operand_needs_a_gradient(learning):
    arrays = operands()

    def function(x):
        return attention()(*(x if place == learning else Tensor(each) for place, each in enumerate(arrays)))

    check_in_blocks(function, arrays[learning])


@slow
def test_both_passes_in_a_loop_or_a_branch():
    def in_loop(q, k, v):
        def body(total, query):
            query.requires_grad = True
            return total + grad((attention(True)(query + total, k, v) ** 2).sum(), query)[0], None

        return scan(body, q[0] * 0, q)[0]

    def in_branch(q, k, v):
        return attention()(q, k, v) if q.sum() > 0 else v[:, :70] * (q.mean() + k.mean())

    q, k, v = operands()
    assert blocked(in_loop, np.stack([q, -q]), k, v) == (["attention", "attention_gradient"], False)
    assert_modes_agree(in_loop, np.stack([q, -q]), k, v)
    for sign in (1, -1):
        check_in_blocks(in_branch, sign * q, k, v)


@slow
@pytest.mark.parametrize("cpu_target", ["avx512", "neon"])
def test_the_kernels_compile_for_other_cpus(cpu_target):
    arrays = *operands(), normal(70, 101) > 0
    step = as_step(with_gradients(attention(True, 0.1)), cpu_target=cpu_target)
    schedule = step.backend(**named(arrays)).schedule
    kernels = [x.kernel for x in schedule.launches if matmul_operations(x.kernel)]
    assert len(kernels) == 2
    for kernel in kernels:
        code = assembly([emit_kernel(kernel, "kernel", schedule.target)], schedule.target)
        assert re.search(r"vfmadd\d+ps.*%zmm|fmla\s+v\d+\.4s", code)


def test_an_exponential_and_dropouts_hash_get_a_loop_each():
    step = as_step(with_gradients(attention(rate=0.1)), cpu_target="avx2")
    schedule = step.backend(**named(operands())).schedule
    for kernel in (x.kernel for x in schedule.launches if matmul_operations(x.kernel)):
        code = assembly([emit_kernel(kernel, "kernel", schedule.target)], schedule.target)
        (hashing,) = (block for block in re.split(r"\n\tj\w+", code) if "vpmulld" in block)
        assert "vfmadd" not in hashing

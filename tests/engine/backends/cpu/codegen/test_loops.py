import re

import numpy as np
import pytest

from lockgrad.nn import functional
from tests.modes import as_step, assert_modes_agree, every_cpu, named, normal, run, with_gradients


def depthwise(x, weight):
    return functional.conv2d(x, weight, padding=1, groups=len(weight))


def test_a_depthwise_convolution_works_on_twelve_sums_at_once():
    step = as_step(depthwise, threads=1, cpu_target="avx2")
    code = step.sources(**named([normal(8, 32, 12, 12), normal(32, 1, 3, 3)]))["step.ll"]
    assert code.count("call <8 x float> @llvm.fmuladd") == 12


@every_cpu
def test_tiles_of_sums_cover_a_ragged_row(cpu_target):
    arrays = normal(5, 37, 9, 10), normal(37, 1, 3, 3, seed=1)
    assert_modes_agree(with_gradients(depthwise), *arrays, cpu_target=cpu_target)


@pytest.mark.parametrize("rows", [20_000, 70_001])
def test_long_columns_are_summed_in_runs_that_lose_little(rows):
    x = np.full((rows, 11), 0.1, np.float32)
    x[rows - 1, 3] = 7
    total, largest = run(lambda x: [x.sum(0), x.max(0)], x)
    np.testing.assert_allclose(total, x.sum(0, np.float64), rtol=2e-6)
    np.testing.assert_array_equal(largest, x.max(0))


@every_cpu
@pytest.mark.parametrize("shape", [(3, 600), (5, 1031), (7001, 10)])
def test_a_long_line_is_reduced_several_vectors_at_a_time(shape, cpu_target):
    def reductions(x):
        return [x.sum(-1), x.max(-1), (x * x).sum(), (x > 0).sum(-1)]

    assert_modes_agree(reductions, normal(*shape), cpu_target=cpu_target)
    code = as_step(reductions, threads=1, cpu_target="avx2").sources(**named([normal(*shape)]))["step.ll"]
    assert "load <32 x float>" in code


@every_cpu
@pytest.mark.parametrize("shape", [(7001, 10), (40_003, 3), (9, 1001, 13)])
def test_a_few_long_columns_take_four_terms_at_once(shape, cpu_target):
    def reductions(x):
        return [x.sum(-2), x.max(-2), (x > 0).sum(-2)]

    assert_modes_agree(reductions, normal(*shape), cpu_target=cpu_target)
    step = as_step(lambda x: (x * x).sum(-2), threads=1, cpu_target="avx2")
    products = re.findall("call .* @llvm.fmuladd", step.sources(**named([normal(*shape)]))["step.ll"])
    assert len(products) == (4 + 1) * -(-shape[-1] // 8)  # and one for the terms that are left over

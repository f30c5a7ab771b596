"""Long float32 sums stay within 1e-5. Equal terms are the hard case: they all round the same way."""

import numpy as np
import pytest

from lockgrad import einsum
from lockgrad.core.tensor import arange
from lockgrad.ir.ops.rows import ScatterAdd
from tests.modes import assert_modes_agree, every_mode, normal, run

TENTH = np.float32(0.1)

# A function, its operands' shapes, and each result as a multiple of a tenth. A second operand holds ones.
LONG_SUMS = {
    "mean of columns": (lambda x: (x * 1).mean(0), [(10_000_000, 2)], 1),
    "sum of all": (lambda x: x.sum(), [(3_000_001,)], 3_000_001),
    "sums of rows": (lambda x: x.sum(1), [(2, 1_000_003)], 1_000_003),
    "middle axis": (lambda x: x.sum(1), [(2, 100_000, 3)], 100_000),
    "dot": (lambda a, b: a @ b, [(2_000_000,), (2_000_000,)], 2_000_000),
    "matmul": (lambda a, b: a @ b, [(3, 300_001), (300_001, 5)], 300_001),
    "matmul in blocks": (lambda a, b: a.T @ b, [(500_001, 3), (500_001, 5)], 500_001),
    "matmul in sections": (lambda a, b: a @ b, [(33, 9001), (9001, 20)], 9001),
    "many sections": (lambda a, b: a @ b, [(32, 70_000), (70_000, 3)], 70_000),
    "several summed axes": (
        lambda a, b: einsum("aibc,bacj->ij", a, b),
        [(9, 3, 500, 7), (500, 9, 7, 2)],
        31_500,
    ),
    "scatter-add": (lambda x: x.apply(ScatterAdd(2), arange(200_000) % 2), [(200_000, 3)], 100_000),
    "into a long table": (
        lambda x: x.apply(ScatterAdd(50_000), arange(20_000) % 2 * 9)[:10:9],
        [(20_000, 3)],
        10_000,
    ),
}


def assert_accurate(name, **settings):
    function, (first, *others), tenths = LONG_SUMS[name]
    (found,) = run(
        function, np.full(first, TENTH), *(np.ones(each, np.float32) for each in others), **settings
    )
    np.testing.assert_allclose(found, tenths * float(TENTH), rtol=1e-5)
    assert found.dtype == np.float32


@every_mode
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_is_accurate(name, mode):
    assert_accurate(name, mode=mode)


@pytest.mark.parametrize("name", list(LONG_SUMS)[2:])
def test_a_long_sum_takes_each_term_once_in_an_order_that_threads_do_not_change(name):
    function, shapes, _ = LONG_SUMS[name]
    assert_modes_agree(function, *(normal(*shape, seed=seed) + 1 for seed, shape in enumerate(shapes)))

"""The everyday ops that have kernels or expressions of their own, and a second gradient, on a GPU."""

import pytest

from tests.engine.backends.cuda.test_program import assert_as_on_cpu
from tests.engine.compiler import test_recompute
from tests.engine.core.test_everyday import along_lines, assert_as_recorded
from tests.engine.core.test_gradient_rules import differentiated
from tests.modes import normal

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["cumsum edges", "sort edges", "sort integers", "scatter_add", "log1p"])
def test_an_op_has_pytorchs_values_and_gradients(name):
    assert_as_recorded(name, device="cuda")


def test_lines_that_span_several_blocks():
    assert_as_on_cpu(along_lines, normal(3, 400).round(1))


def test_activations_that_are_recomputed():
    assert_as_on_cpu(test_recompute.separable(2), *test_recompute.arrays(16, 12))


def test_a_second_gradient():
    assert_as_on_cpu(differentiated(lambda x: x.expm1().cumsum(0), 1), normal(4, 3, dtype=float))

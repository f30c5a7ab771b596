import pytest

from lockgrad.compiler.kernel import title
from lockgrad.nn import functional
from tests.modes import assert_modes_agree, normal, schedule_of, with_gradients

strided = with_gradients(lambda x, weight: functional.conv2d(x, weight, None, 2, 1))


def weight_gradient(count, inputs, outputs, side):
    schedule = schedule_of(strided, normal(count, inputs, side, side), normal(outputs, inputs, 3, 3))
    loops = (launch.kernel for launch in schedule.launches if launch.kernel.product)
    return next(loop for loop in loops if loop.result_size == 9 * inputs * outputs)


@pytest.mark.parametrize("sizes", [(64, 64, 128, 16), (64, 128, 128, 16), (8, 64, 256, 8), (64, 24, 56, 32)])
def test_a_weight_gradient_is_shared_in_more_parts_than_its_kernel_has_rows(sizes):
    loop = weight_gradient(*sizes)
    assert loop.rows // (loop.block or 32) >= 8


def test_a_weight_gradient_keeps_few_partial_sums():
    loop = weight_gradient(64, 64, 64, 32)
    assert loop.rows // loop.block == 32


def test_a_weight_gradient_that_is_shared_by_columns_is_the_same():
    assert weight_gradient(4, 20, 150, 8).rows == 150
    assert_modes_agree(strided, normal(4, 20, 8, 8), normal(150, 20, 3, 3, seed=1))


def test_the_gradient_of_a_pointwise_convolution_is_not_folded():
    function = with_gradients(functional.conv2d)
    launches = schedule_of(function, normal(4, 16, 8, 8), normal(8, 16, 1, 1)).launches
    assert not any("fold" in title(launch.kernel) for launch in launches)

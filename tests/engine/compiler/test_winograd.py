import numpy as np
import pytest

from lockgrad import grad
from lockgrad.compiler.kernel import matmul_operations, title
from lockgrad.nn import functional
from tests.modes import assert_close, assert_modes_agree, every_cpu, normal, run, schedule_of, with_gradients


def convolution(padding):
    return with_gradients(lambda x, weight: functional.conv2d(x, weight, padding=padding))


def transforms(function, *arrays):
    titles = (title(launch.kernel) for launch in schedule_of(function, *arrays).launches)
    return sum(each.startswith("from_components") for each in titles)


def test_the_result_and_the_input_gradient_take_four_multiplications_for_nine():
    x, weight = normal(8, 32, 8, 8), normal(48, 32, 3, 3)
    launches = schedule_of(convolution(1), x, weight).launches
    per_tap = 2 * x.size * len(weight)
    assert sorted(filter(None, (matmul_operations(x.kernel) / per_tap for x in launches))) == [4, 4, 9]


@pytest.mark.parametrize(("count", "inputs", "side"), [(8, 3, 16), (1, 32, 32), (64, 32, 3), (2, 32, 8)])
def test_a_convolution_that_would_not_gain_stays_direct(count, inputs, side):
    assert not transforms(convolution(1), normal(count, inputs, side, side), normal(32, inputs, 3, 3))


@every_cpu
def test_odd_sides_and_channels_give_the_direct_sums(cpu_target):
    arrays = normal(7, 27, 9, 7), normal(32, 27, 3, 3, seed=1)
    assert transforms(convolution(1), *arrays) == 2
    assert_modes_agree(convolution(1), *arrays, cpu_target=cpu_target)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, (2, 0), 3, "causal"])
def test_any_padding_gives_the_direct_sums(padding):
    arrays = normal(3, 24, 18, 19, dtype=np.float64), normal(26, 24, 3, 3, seed=1, dtype=np.float64)
    assert transforms(convolution(padding), *arrays) == 2
    assert_modes_agree(convolution(padding), *arrays)


@pytest.mark.slow
def test_a_transposed_convolution_and_its_second_gradients_are_the_direct_ones():
    def penalty(x, weight):
        (slope,) = grad(
            functional.conv_transpose2d(x, weight, padding=1).tanh().sum(), [x], create_graph=True
        )
        return slope**2

    arrays = normal(8, 24, 8, 8, dtype=np.float64), normal(24, 24, 3, 3, seed=1, dtype=np.float64) / 20
    assert transforms(with_gradients(penalty), *arrays) == 4
    assert_modes_agree(with_gradients(penalty), *arrays)


def test_a_transformed_kernel_takes_little_more_than_sixteen_weights_for_nine():
    x, weight = normal(8, 32, 8, 8), normal(48, 32, 3, 3)
    launches = schedule_of(convolution(1), x, weight).launches
    sizes = [
        each.arguments[1].spec.size for each in launches if title(each.kernel).startswith("to_components 1×")
    ]
    assert len(sizes) == 2
    assert max(sizes) < 1.8 * weight.size


def test_a_pixel_reaches_no_output_whose_window_misses_it():
    x, weight = np.zeros((7, 27, 9, 7), np.float32), normal(32, 27, 3, 3)
    x[0, 0, 3, 4], x[1, 2, 0, 0], x[2, 1, 6, 3] = 1e6, 1, np.nan
    found, expected = (run(convolution(1), x, weight, mode=mode) for mode in ("static", "eager"))
    np.testing.assert_array_equal(found[0] == 0, expected[0] == 0)
    assert_close(found, expected)

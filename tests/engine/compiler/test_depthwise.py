import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgrad.nn import functional
from tests.modes import as_step, assert_close, named, normal, run, schedule_of, with_gradients

sides = st.tuples(st.integers(1, 4), st.integers(1, 4))


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradients_of_a_depthwise_convolution_store_no_windows(stride):
    x, weight = normal(4, 16, 24, 24), normal(16, 1, 3, 3)
    function = with_gradients(lambda x, weight: functional.conv2d(x, weight, None, stride, 1, groups=16))
    sources = as_step(function, threads=1).sources(**named([x, weight]))
    assert "fold" not in sources["schedule.txt"]
    arena = int(sources["schedule.txt"].split(" bytes of arena")[0].split()[-1])
    assert arena < 5 * x.nbytes


def test_the_gradient_of_the_padding_is_not_computed():
    x, weight = normal(4, 16, 8, 8), normal(16, 1, 3, 3)
    function = with_gradients(lambda x, weight: functional.conv2d(x, weight, padding=1, groups=16))
    loops = [launch.kernel for launch in schedule_of(function, x, weight).launches]
    assert max(math.prod(loop.shape) for loop in loops) == 9 * x.size


@pytest.mark.slow
@settings(max_examples=20)
@given(sides, sides, sides, st.integers(1, 2), sides)
def test_the_rewritten_gradient_is_the_folded_one(kernel, stride, dilation, outputs, margins):
    padding = tuple(side - 1 for side in margins)
    function = with_gradients(
        lambda x, weight: functional.conv2d(x, weight, None, stride, padding, dilation, 3)
    )
    arrays = normal(2, 3, 13, 14, dtype=np.float64), normal(3 * outputs, 1, *kernel, dtype=np.float64)
    assert_close(run(function, *arrays, threads=1), run(function, *arrays, mode="eager"))

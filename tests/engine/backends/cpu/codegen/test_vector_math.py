import math

import numpy as np
import pytest

from lockgrad import Tensor, maximum, minimum
from lockgrad.nn import functional
from tests.modes import every_cpu, run

SIZES = np.geomspace(1e-20, 80, 20001)
SIGNED = np.concatenate([-SIZES, SIZES, np.linspace(-6, 6, 20001)])
EPSILON = np.finfo(np.float32).eps


@every_cpu
@pytest.mark.parametrize(
    ("name", "exact", "x", "floor"),
    [
        ("exp", np.exp, SIGNED, 0),
        ("log", np.log, np.concatenate([np.geomspace(1e-37, 3e38, 20001), np.linspace(0.5, 2, 20001)]), 0),
        ("tanh", np.tanh, SIGNED, 0),
        ("erf", np.vectorize(math.erf), SIGNED, 0),
        ("sin", np.sin, SIGNED * 1000, 1e-10),
        ("cos", np.cos, SIGNED * 1000, 1e-10),
    ],
)
def test_a_function_is_good_to_four_roundings(name, exact, x, floor, cpu_target):
    x = x.astype(np.float32)
    (result,) = run(getattr(Tensor, name), x, cpu_target=cpu_target)
    np.testing.assert_allclose(result, exact(x.astype(float)), rtol=4 * EPSILON, atol=floor)


@every_cpu
def test_nan_and_the_ends_of_the_range_come_out_as_in_eager_mode(cpu_target):
    def everything(x):
        names = ("exp", "log", "tanh", "erf", "sqrt", "relu", "sigmoid", "floor")
        results = [getattr(x, name)() for name in names] + [functional.elu(x), functional.softplus(x)]
        return [*results, maximum(x, 0), maximum(0, x), minimum(x, 0), minimum(0, x), x.max(), x[1:].min()]

    x = np.float32([np.nan, np.inf, -np.inf, 0, -1, 88.7, 89, 1e30, -1e30, -200])
    for found, expected in zip(
        run(everything, x, cpu_target=cpu_target), run(everything, x, mode="eager"), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-37)


@every_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elu_loses_no_digits_near_zero(dtype, cpu_target):
    x = SIGNED.astype(dtype)
    exact = np.where(x > 0, x, np.expm1(x.astype(float)))
    for settings in ({"cpu_target": cpu_target}, {"mode": "eager"}):
        np.testing.assert_allclose(run(functional.elu, x, **settings)[0], exact, rtol=2 * np.finfo(dtype).eps)

import math

import numpy as np
import pytest

from lockgrad import Tensor
from lockgrad.errors import BoundsError, ShapeError
from lockgrad.nn.losses import Loss
from tests.modes import assert_modes_agree, with_gradients

LOG_SUM = math.log(1 + math.e + math.e**2)


@pytest.mark.parametrize(
    ("name", "output", "target", "expected"),
    [
        ("mse", [[1.0], [4.0]], [0.0, 1.0], 5),
        ("mae", [1.0, -4.0], [[0], [1]], 3),
        ("huber", [0.5, 3.0], [0.0, 0.0], (0.125 + 2.5) / 2),
        ("binary_cross_entropy", [0.0, -200.0], [1, 1], (math.log(2) + 200) / 2),
        ("binary_cross_entropy", [20.0], [1.0], math.log1p(math.exp(-20))),
        ("cross_entropy", [[[0.0, 1.0, 2.0], [1000.0, 1001.0, 1002.0]]], [[0, 2]], LOG_SUM - 1),
        ("cross_entropy", [[0.0, 1.0, 2.0]], [[1.0, 0.0, 1.0]], 2 * LOG_SUM - 2),
        ("cross_entropy", [[0.0, -math.inf]], [0], 0),
        ("mean", [1.0, 2.0], [0], 1.5),
        ("sum", [1.0, 2.0], [0], 3),
    ],
)
def test_a_loss_has_its_value(name, output, target, expected):
    function = with_gradients(Loss.types[name]())
    loss, gradient, *_ = assert_modes_agree(function, Tensor(output).numpy(), Tensor(target).numpy())
    assert loss == pytest.approx(expected, rel=1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("name", "target", "error", "words"),
    [
        ("mse", [1.0, 2.0, 3.0], ShapeError, r"output is \[2, 3\], but the target is \[3\]"),
        ("cross_entropy", [0.0, 1.0], ShapeError, "must be integers"),
        ("cross_entropy", [0, 1, 2], ShapeError, "needs a target of"),
        ("cross_entropy", [0, 3], BoundsError, "`y` holds the value 3"),
    ],
)
def test_a_target_that_does_not_fit_is_refused(name, target, error, words):
    with pytest.raises(error, match=words):
        Loss.types[name]()(Tensor(np.ones((2, 3))), Tensor(target, name="y"))

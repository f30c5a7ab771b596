import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor
from lockgrad.errors import BoundsError, GradientError, ShapeError
from tests.modes import assert_modes_agree, normal

LIKE_NUMPY = {
    "arithmetic": lambda x: 2 - x / 3 + 1 / (x * x + 1) - x**3,
    "floor division": lambda x: (x // 0.3 + x % 0.7) + 5 % (abs(x) + 1),
    "comparisons": lambda x: ((x > 0) & ~(x >= 1)) | (x == x[0]) | (x != x),
    "counting": lambda x: (x < 0).sum(1),
    "integers": lambda x: (x * 9).astype("int64") // 4 + (x * 9).astype("int64") % -3,
    "indexing": lambda x: x[-1, None, 1:, ..., ::2],
    "picking": lambda x: x[:, [2, 0, 2]],
    "reductions": lambda x: x.mean((0, 2)) + x.var(-1).max(0) - x.min(),
    "argmax": lambda x: x.argmax(1),
    "any and all": lambda x: (x > 1).any(0) | (x > -1).all(0),
    "transposed reshape": lambda x: x.T.reshape(-1, 2),
    "vector times matrices": lambda x: x[0, :, 0] @ x,
    "nothing": lambda x: x[:, 3:].sum(1) + 1,
}


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_a_tensor_computes_what_an_array_does(name):
    x = normal(2, 3, 5)
    (result,) = assert_modes_agree(LIKE_NUMPY[name], x)
    np.testing.assert_allclose(result, LIKE_NUMPY[name](x), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [
        (lambda: Tensor([1.0]), "float32"),
        (lambda: Tensor(np.ones(1)), "float64"),
        (lambda: Tensor(np.ones(1, ">i2")), "int64"),
        (lambda: Tensor([1.0]) * Tensor(np.float64(2)), "float32"),
        (lambda: Tensor([1.0]) * np.ones(1), "float64"),
        (lambda: np.ones(1, np.float32) * Tensor([1.0]), "float32"),
        (lambda: Tensor([1]) / 2, "float32"),
        (lambda: Tensor([True]) + Tensor([True]), "int64"),
    ],
)
def test_types_combine_as_in_pytorch(compute, dtype):
    assert compute().dtype == dtype


def test_the_default_float_type_holds_inside_its_block():
    with lockgrad.default_float("float64"):
        assert Tensor([1.0]).dtype == lockgrad.nn.Linear(1, 1).weight.dtype == "float64"
    assert lockgrad.zeros((1,)).dtype == "float32"


@pytest.mark.parametrize(
    ("compute", "error", "words"),
    [
        (lambda x: x + x.T, ShapeError, r"\[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda x: x @ x, ShapeError, r"cannot multiply \[2, 3\] by \[2, 3\]"),
        (lambda x: x.reshape(4, -1), ShapeError, "cannot reshape"),
        (lambda x: x.sum(2), ShapeError, "has no axis 2"),
        (lambda x: x.unsqueeze(3), ShapeError, "cannot get a new axis 3"),
        (lambda x: x.sum().backward(x[0, :1]), GradientError, "takes no gradient"),
        (lambda x: x[x > 0], ShapeError, "use `where`"),
        (lambda x: x[2], IndexError, "has no index 2"),
        (lambda x: x[[0, 2]], BoundsError, "holds the value 2"),
        (lambda x: lockgrad.concat([x, x.T]), ShapeError, "cannot join"),
        (lambda x: x.assign([1.0]), ShapeError, "cannot assign"),
        (lambda x: bool(x), ShapeError, "must be a single number"),
        (lambda x: Tensor(["a"]), ShapeError, "numbers or booleans"),
    ],
)
def test_a_mistake_is_named(compute, error, words):
    with pytest.raises(error, match=words):
        compute(Tensor(normal(2, 3)))


def test_dividing_integers_by_zero_does_not_stop_the_process():
    (result,) = assert_modes_agree(lambda a, b: a // b, np.array([7, -7]), np.array([0, 2]))
    assert result.tolist() == [0, -4]

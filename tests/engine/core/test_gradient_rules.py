"""Every op's gradient to the third order, against central differences, and in every mode."""

import numpy as np
import pytest

from lockgrad import Tensor, concat, einsum, grad, maximum, minimum, where
from lockgrad.core.autograd import RULES
from lockgrad.core.functions import pad
from lockgrad.core.tensor import take
from lockgrad.core.tracing import switch
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.ops import elementwise
from lockgrad.ir.ops.rows import ScatterAdd
from lockgrad.ir.ops.views import Fold, Windows
from lockgrad.nn import functional
from tests.modes import as_step, assert_modes_agree, named, normal, run, with_gradients

IDS = np.array([2, 0, 2, 2, 4])

CASES = {
    "add": (lambda a, b: a + b, (3, 1), (2, 1, 4)),
    "subtract": (lambda a, b: a - b, (3, 4), (4,)),
    "multiply": (lambda a, b: a * b, (3, 4), ()),
    "divide": (lambda a, b: a / (b * b + 1), (3, 4), (3, 1)),
    "negate": (lambda x: -x, (5,)),
    "absolute": (abs, (5,)),
    "maximum": (maximum, (3, 4), (4,)),
    "minimum": (minimum, (3, 4), (4,)),
    "where": (lambda a, b: where(a > 0, a, b), (3, 4), (4,)),
    "power": (lambda a, b: (a * a + 1) ** b, (5,), (5,)),
    "floor": (Tensor.floor, (5,)),
    "floor_divide": (lambda a, b: a // b, (5,), (5,)),
    "remainder": (lambda a, b: a % b, (3, 4), (4,)),
    "sqrt": (lambda x: (x * x + 1).sqrt(), (5,)),
    "log": (lambda x: (x * x + 1).log(), (5,)),
    **{
        name: (getattr(Tensor, name), (7,))
        for name in ("exp", "sin", "cos", "tanh", "erf", "relu", "sigmoid")
    },
    **{name: (getattr(functional, name), (7,)) for name in ("elu", "gelu", "silu", "leaky_relu", "softplus")},
    "log1p": (lambda x: (x * x).log1p() + x.expm1(), (5,)),
    "cumsum": (lambda x: x.cumsum(0), (3, 4)),
    "sort": (lambda x: x.sort()[0], (3, 4)),
    "gather": (lambda a, b: a.scatter_add(0, IDS, b).gather(0, IDS), (5,), (5,)),
    "norm": (lambda x: x.norm(3, 0) + x.std(0) + x.logsumexp(0), (3, 4)),
    "gelu_slope": (lambda x: x.apply(elementwise.GELU_SLOPE), (7,)),
    "logistic_loss": (functional.binary_cross_entropy_with_logits, (6,), (6,)),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(), (3, 4)),
    "reshape": (lambda x: x.reshape(4, -1), (2, 6)),
    "transpose": (lambda x: x.permute(2, 0, 1), (2, 3, 4)),
    "broadcast": (lambda x: x.broadcast_to((2, 3, 4)), (3, 1)),
    "slice": (lambda x: x[1:, None, ..., 2], (3, 2, 4)),
    "stepped slice": (lambda x: x[:, ::-2], (3, 5)),
    "pad": (lambda x: pad(x, [(1, 0), (2, 3)]), (2, 3)),
    "concat": (lambda a, b: concat([a, b, a], -1), (2, 3), (2, 1)),
    "windows": (lambda x: x.apply(Windows((3, 2), (2, 1))), (2, 6, 4, 3)),
    "fold": (lambda x: x.apply(Fold((1, 2), (4, 6))), (2, 3, 2, 2, 3, 2)),
    "sum": (lambda x: x.sum((0, 2)), (2, 3, 4)),
    "max": (lambda x: x.max((0, 2), keepdims=True) + x.min(1, keepdims=True), (2, 3, 4)),
    "matmul": (lambda a, b: a @ b, (2, 1, 3, 4), (5, 4, 2)),
    "matrix times vector": (lambda a, b: a @ b, (3, 4), (4,)),
    "einsum": (lambda a, b: einsum("bqhe,bkhe->kqhb", a, b), (2, 3, 2, 4), (2, 5, 2, 4)),
    "take": (lambda x: take(x, IDS), (5, 3)),
    "add rows": (lambda x: x.apply(ScatterAdd(5), Tensor(IDS)), (5, 3)),
    "merge": (lambda a, b: switch([(lambda: a.sum() > 9, lambda: a * b)], lambda: a.tanh()) * b, (4,), (4,)),
}


def inputs_of(shapes):
    return [normal(*shape, seed=seed, dtype=np.float64) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_matches_central_differences(name):
    function, *shapes = CASES[name]
    arrays = inputs_of(shapes)
    result, *gradients = run(with_gradients(function), *arrays, mode="eager")
    weights = normal(*result.shape, seed=9, dtype=np.float64)

    def moved(position, index, by):
        shifted = [array.copy() for array in arrays]
        shifted[position][index] += by
        return (function(*map(Tensor, shifted)).numpy() * weights).sum()

    assert len(gradients) == len(arrays)
    for position, gradient in enumerate(gradients):
        slopes = [
            (moved(position, index, 1e-6) - moved(position, index, -1e-6)) / 2e-6
            for index in np.ndindex(arrays[position].shape)
        ]
        np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_the_modes_agree_on_an_op_and_its_gradient(name, dtype):
    function, *shapes = CASES[name]
    assert_modes_agree(with_gradients(function), *(array.astype(dtype) for array in inputs_of(shapes)))


def differentiated(function, order):
    """A number that holds the derivatives of this order, each taken along a random direction."""

    def number(*tensors):
        for tensor in tensors:
            tensor.requires_grad = True
        # The sine gives even a linear op a gradient that depends on its input.
        parts = [function(*tensors).sin()]
        for step in range(order + 1):
            total = sum((part * normal(*part.shape, seed=9 + step, dtype=part.dtype)).sum() for part in parts)
            parts = grad(total, tensors, create_graph=True)
        return [total, *parts]

    return number


def assert_matches_differences(function, arrays, order):
    """The gradient of the order below, along a random direction, against its central difference."""
    number = differentiated(function, order - 1)
    directions = [normal(*array.shape, seed=20 + at, dtype=np.float64) for at, array in enumerate(arrays)]
    pairs = [*zip(arrays, directions, strict=True)]
    ahead, behind = (number(*(Tensor(x + by * way) for x, way in pairs))[0].item() for by in (1e-6, -1e-6))
    _, *gradients = number(*map(Tensor, arrays))
    slope = sum((gradient.numpy() * way).sum() for gradient, way in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("name", CASES)
def test_a_higher_gradient_matches_central_differences(name, order):
    function, *shapes = CASES[name]
    assert_matches_differences(function, inputs_of(shapes), order)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_modes_agree_on_a_second_gradient(name):
    function, *shapes = CASES[name]
    assert_modes_agree(differentiated(function, 1), *inputs_of(shapes))


def test_a_cast_passes_its_gradient_back_in_the_first_type():
    x = Tensor([1.0, 2.0], requires_grad=True)
    (x.astype("float64") ** 2).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.float32([2, 4]), strict=True)


def test_the_cases_cover_every_op_that_has_a_gradient():
    used = set()
    for function, *shapes in CASES.values():
        specs = named(Spec(shape, np.dtype(float)) for shape in shapes)
        ops = [node.op for node in as_step(function).trace(**specs).nodes]
        used |= {*ops, *map(type, ops)}
    assert RULES.keys() - {elementwise.Cast} <= used

"""Integer and edge-case arithmetic is NumPy's, in every mode."""

import functools
import math

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor
from lockgrad.errors import BoundsError, GradientError, RangeError
from lockgrad.ir.ops import elementwise
from lockgrad.ir.ops.rows import Scatter
from lockgrad.nn import functional
from tests.engine.core.arithmetic import ALL_PAIRS, assert_like_numpy, cases_for, operands
from tests.modes import CPU_TARGETS, as_step, every_mode, named, run

INF = math.inf


@every_mode
@pytest.mark.parametrize(("first", "second"), ALL_PAIRS)
def test_every_operation_gives_numpys_values(first, second, mode):
    assert_like_numpy(functools.partial(run, mode=mode), first, second)


@pytest.mark.slow
@pytest.mark.parametrize("cpu_target", CPU_TARGETS[1:] or ["neon"])
@pytest.mark.parametrize("name", ["uint8", "int64", "float32"])
def test_narrower_vectors_give_numpys_values(name, cpu_target):
    assert_like_numpy(functools.partial(run, cpu_target=cpu_target), name, name)


def test_the_table_covers_every_elementwise_primitive():
    used = set()
    for name in ("int64", "float32"):
        functions = [ours for ours, *_ in cases_for(name, name).values()]
        step = as_step(lambda a, b, functions=functions: [each(a, b) for each in functions])
        used |= {node.op for node in step.trace(**named(operands(name, name))).nodes}
    records = {op for op in vars(elementwise).values() if isinstance(op, elementwise.Elementwise)}
    # NumPy has neither. The tests of gradients and of random numbers cover them.
    assert records - used == {elementwise.GELU_SLOPE, elementwise.SCRAMBLE}


EDGE_GRADIENTS = {
    "x ** 0": (lambda x: x**0, [0, 2, INF], [0, 0, 0]),
    "x ** tensor": (lambda x: x ** Tensor([0.0, 1, 2]), [0, 0, 0], [0, 1, 0]),
    "0 ** x": (lambda x: 0**x, [0, 2], [0, 0]),
    "half ** x": (lambda x: 0.5**x, [INF], [0]),
    "floor": (Tensor.floor, [0, 1.5, INF], [0, 0, 0]),
    "//": (lambda x: x // 2 + 7 // x, [1, 1.5], [0, 0]),
    "%": (lambda x: x % 2 + 7 % x, [2, -3], [-2, 4]),
    "abs": (abs, [-INF, 0, INF], [-1, 0, 1]),
    "relu": (Tensor.relu, [-INF, 0, INF], [0, 0, 1]),
    "elu": (functional.elu, [-INF, 0, INF], [0, 1, 1]),
    **{
        name: (getattr(functional, name), [-INF, 0, INF], [0, 0.5, 1])
        for name in ("gelu", "silu", "softplus")
    },
    **{name: (getattr(Tensor, name), [-INF, INF], [0, 0]) for name in ("sigmoid", "tanh", "erf")},
    "huber": (lambda x: functional.huber_loss(x, 0), [-INF, INF], [-0.5, 0.5]),
    "logits": (lambda x: functional.binary_cross_entropy_with_logits(x, 1), [-INF, INF], [-0.5, 0]),
    "masked class": (
        lambda x: functional.cross_entropy(x, Tensor([0.0, 1, 0])),
        [-INF, 0, 0],
        [0, -0.5, 0.5],
    ),
}


@every_mode
def test_gradients_at_edge_points(mode):
    def gradients(*inputs):
        for x, (function, *_) in zip(inputs, EDGE_GRADIENTS.values(), strict=True):
            x.requires_grad = True
            function(x).sum().backward()
        return [x.grad for x in inputs]

    found = run(gradients, *(np.float32(points) for _, points, _ in EDGE_GRADIENTS.values()), mode=mode)
    assert {name: each.tolist() for name, each in zip(EDGE_GRADIENTS, found, strict=True)} == {
        name: expected for name, (*_, expected) in EDGE_GRADIENTS.items()
    }


def unsigned(*numbers):
    return Tensor(numbers, "uint8")


EDGE_LOSSES = [
    (lambda: functional.mse_loss(Tensor([1, 2]), Tensor([1.5, 2.5])), 0.25),
    (lambda: functional.mse_loss(unsigned(0, 0), unsigned(20, 20)), 400),
    (lambda: functional.l1_loss(Tensor([2**40 + 1]), Tensor([2**40])), 1),
    (lambda: functional.l1_loss(unsigned(1), 300), 299),
    (lambda: functional.huber_loss(Tensor([True]), Tensor([0.5])), 0.125),
    (lambda: functional.binary_cross_entropy_with_logits(Tensor([100]), Tensor([0.75])), 25),
    (lambda: functional.binary_cross_entropy_with_logits(Tensor([INF, -INF]), Tensor([1, 0])), 0),
    (lambda: functional.binary_cross_entropy_with_logits(Tensor([INF, -INF]), Tensor([0, 1])), INF),
    (lambda: functional.cross_entropy(Tensor([[0, 100]]), Tensor([[0.25, 0.75]])), 25),
    (lambda: functional.cross_entropy(unsigned(0, 100), Tensor(0)), 100),
    (lambda: functional.cross_entropy(Tensor([[-INF, 0]]), Tensor([[0.0, 1]])), 0),
]


@every_mode
def test_losses_of_integers_and_of_infinities(mode):
    found = run(lambda _: [loss() for loss, _ in EDGE_LOSSES], np.zeros(1), mode=mode)
    np.testing.assert_allclose(found, [expected for _, expected in EDGE_LOSSES], rtol=1e-6)
    assert {each.dtype.name for each in found} == {"float32"}


@every_mode
def test_argmax_finds_the_first_nan(mode):
    (found,) = run(Tensor.argmax, np.float32([[1, np.nan, 3], [INF, np.nan, np.nan]]), mode=mode)
    assert found.tolist() == [1, 1]


@every_mode
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x + 256,
        lambda x: x * -1,
        lambda x: x.where(x, 300),
        lambda x: lockgrad.full((1,), 256, x.dtype),
    ],
)
def test_arithmetic_refuses_a_number_that_does_not_fit(compute, mode):
    with pytest.raises(RangeError, match="does not fit uint8, which holds 0 to 255"):
        run(compute, np.uint8([1]), mode=mode)


@every_mode
def test_integers_refuse_a_negative_exponent_in_a_tensor(mode):
    with pytest.raises(BoundsError, match="negative power -3; make the base a float"):
        run(lambda x: 2**x, np.int32([1, -3]), mode=mode)


def test_an_op_without_a_gradient_rule_refuses_a_gradient():
    with pytest.raises(GradientError, match="has no gradient rule"):
        Tensor([1.0, 2.0], requires_grad=True).apply(Scatter(), Tensor([0]), Tensor([1.0])).sum().backward()

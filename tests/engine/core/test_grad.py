"""`lockgrad.grad`: its values, its place in compiled functions, and what it refuses."""

import numpy as np
import pytest

from lockgrad import Tensor, compile, default_float, enable_grad, grad, nn, no_grad, seed
from lockgrad.core.tensor import take
from lockgrad.errors import GradientError, ShapeError
from tests.engine.core.test_gradient_rules import assert_matches_differences
from tests.modes import assert_close, assert_modes_agree, every_mode, normal


def leaf(values):
    return Tensor(values, requires_grad=True)


def derivatives(function, x, orders):
    x.requires_grad = True
    found = [function(x)]
    for _ in range(orders):
        found += grad(found[-1].sum(), [x], create_graph=True)
    return found[1:]


def test_the_derivatives_of_a_polynomial_end_in_zeros():
    found = assert_modes_agree(lambda x: derivatives(lambda x: x**3, x, 5), np.float32([2, 0]))
    assert [each.tolist() for each in found] == [[12, 0], [12, 0], [6, 6], [0, 0], [0, 0]]


def test_a_power_of_zero_has_no_nan_at_any_order():
    found = derivatives(lambda x: x ** Tensor(2.0), Tensor(0.0), 5)
    assert [each.item() for each in found] == [0, 2, 0, 0, 0]


def test_grad_reaches_a_computed_tensor_and_changes_no_grad():
    x = leaf(3.0)
    square = x * x
    assert [each.item() for each in grad(square * x, [square, x])] == [3, 27]
    assert x.grad is None


def test_grad_outputs_weighs_the_elements_and_has_a_gradient_too():
    x, weights = leaf([1.0, 2.0]), leaf([10.0, 100.0])
    (slope,) = grad(x * x, x, create_graph=True, grad_outputs=weights)
    assert (slope.tolist(), grad(slope.sum(), weights)[0].tolist()) == ([20, 400], [2, 4])


def test_the_second_order_uses_the_values_of_the_forward_pass():
    x = leaf(2.0)
    cube = x * x * x
    x.assign(100.0)
    assert grad(grad(cube, x, create_graph=True)[0], x)[0].item() == 12


def test_a_sparse_lookup_gives_a_dense_gradient_at_each_order():
    cubes = lambda table: take(table, np.array([2, 2, 0]), sparse=True) ** 3  # noqa: E731
    found = assert_modes_agree(lambda x: derivatives(cubes, x, 2), np.float32([[1], [2], [3]]))
    assert [each.ravel().tolist() for each in found] == [[3, 0, 54], [6, 0, 36]]


class Branching(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Parameter(2.0), nn.Parameter(3.0)

    def forward(self, x):
        if x.sum() > 0:
            return x + self.first
        return x * x * self.second if x.sum() > -5 else x


@every_mode
def test_only_the_branch_that_ran_counts_at_each_order(mode):
    model = Branching()

    def curvatures(x):
        x.requires_grad = True
        (slope,) = grad(model(x) ** 2, x, create_graph=True)
        return grad(slope, [x, model.first, model.second])

    compiled = compile(curvatures, mode=mode)
    found = [[each.item() for each in compiled(np.array(x, np.float32))] for x in (1, -1, -9)]
    assert found == [[2, 2, 0], [108, 0, -24], [2, 0, 0]]


PICTURES, SEQUENCES = (2, 4, 5, 5), (2, 3, 4)
LAYERS = {
    "conv": (lambda: nn.Conv2d(4, 2, 3, stride=2, padding=1), PICTURES),
    "depthwise conv": (lambda: nn.Conv2d(4, 4, 2, groups=4, dilation=2), PICTURES),
    "transposed conv": (lambda: nn.ConvTranspose2d(4, 2, 3, stride=2), PICTURES),
    "max pool": (lambda: nn.MaxPool2d(3, 2, padding=1), PICTURES),
    "average pool": (lambda: nn.AvgPool2d(2), PICTURES),
    "upsample": (lambda: nn.Upsample(None, 2, "bilinear"), PICTURES),
    "batch norm": (lambda: nn.BatchNorm(4), PICTURES),
    "group norm": (lambda: nn.GroupNorm(2, 4), PICTURES),
    "layer norm": (lambda: nn.LayerNorm(4), SEQUENCES),
    "rms norm": (lambda: nn.RMSNorm(4), SEQUENCES),
    "attention": (lambda: nn.Attention(4, 2, causal=True, kv_heads=1, rotary=True), SEQUENCES),
}


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layers_higher_gradient_matches_central_differences(name, order):
    seed(0)
    build, shape = LAYERS[name]
    with default_float("float64"):
        assert_matches_differences(build(), [normal(*shape, dtype=np.float64)], order)


def penalty_gradients(model, run):
    """The gradients of a penalty on the model's slope, and of a penalty on those in turn."""
    x = leaf(normal(4, 3))
    (slope,) = grad(run(x).sum(), x, create_graph=True)
    second = grad((slope**2).sum(), [x, *model.parameters()], create_graph=True)
    third = grad(sum((each**2).sum() for each in second), [x, *model.parameters()])
    return [each.numpy() for each in (slope, *second, *third)]


@pytest.mark.parametrize("mode", ["graph", "static"])
def test_grad_goes_through_a_compiled_call_to_any_order(mode):
    seed(0)
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    assert_close(penalty_gradients(model, compile(model, mode=mode)), penalty_gradients(model, model))


@every_mode
def test_grad_reaches_a_tensor_that_a_compiled_function_closes_over(mode):
    x = leaf(3.0)
    square = x * x
    total = compile(lambda: square * x, mode=mode)() + square
    assert [each.item() for each in grad(total, [square, x])] == [4, 33]


def test_enable_grad_records_inside_no_grad():
    with no_grad(), enable_grad():
        assert derivatives(lambda x: x * x, Tensor(3.0), 1)[0].item() == 6


def late_flag(x):
    other = Tensor([1.0, 2.0])
    product = (x * other).sum()
    other.requires_grad = True
    return grad(product, other)


@every_mode
@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [
        (lambda x: grad(x * x, x), ShapeError, "single number"),
        (lambda x: grad(x * x, x, grad_outputs=1.0), ShapeError, "grad_outputs"),
        (lambda x: grad(x.detach().sum(), x), GradientError, "has no history"),
        (lambda x: grad(x.sum(), x.detach()), GradientError, "input 0 .*has no gradient"),
        (lambda x: grad(x.sum(), [x, Tensor(1)]), GradientError, "input 1 is no tensor of floats"),
        (lambda x: grad(x.sum(), x[0]), GradientError, "does not depend on input 0"),
        (lambda x: grad(Branching()(x).sum(), x[0]), GradientError, "does not depend on input 0"),
        (late_flag, GradientError, "does not depend on input 0"),
        (lambda x: grad(grad((x * x).sum(), x)[0].sum(), x), GradientError, "create_graph=True"),
        (lambda x: (x + grad((x * x).sum(), x)[0]).sum().backward(), GradientError, "create_graph=True"),
    ],
)
def test_a_gradient_that_cannot_be_given_is_refused(mode, ask, error, words):
    with pytest.raises(error, match=words):
        compile(ask, mode=mode)(leaf([1.0, 2.0]))


def test_allow_unused_gives_zeros():
    assert grad(leaf(1.0) * 2, leaf([5.0]), allow_unused=True)[0].tolist() == [0]


def test_a_path_that_a_compiled_call_hides_is_refused():
    weight = nn.Parameter(2.0)
    with pytest.raises(GradientError, match="`square` was computed outside"):
        compile(lambda square: grad(square * weight, weight))(weight * weight)
    square, cube = compile(lambda: (square := weight * weight, square * weight))()
    with pytest.raises(GradientError, match="used inside the compiled call"):
        grad(square + cube, square)

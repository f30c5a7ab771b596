import numpy as np
import pytest

from lockgrad import Tensor, compile, nn, no_grad
from lockgrad.core.autograd import dense
from lockgrad.core.tensor import take
from lockgrad.errors import GradientError, ShapeError
from tests.modes import every_mode


def leaf(values):
    return Tensor(values, requires_grad=True)


def test_gradients_are_summed_in_the_reverse_of_creation():
    x = leaf(1.0)
    small, large, cancelling = x * 1.0, x * 1e8, x * -1e8
    (large + small + cancelling).backward()
    assert x.grad.item() == 1  # Any order that adds the 1 before the last step rounds it away.


def test_gradients_add_up_over_backward_passes():
    x = leaf([1.0, 2.0])
    for _ in range(2):
        (x * x).sum().backward()
    assert x.grad.tolist() == [4, 8]


def test_no_gradient_flows_through_detach_or_no_grad():
    x = leaf(3.0)
    with no_grad():
        square = x * x
    (x * x.detach() + square).backward()
    assert x.grad.item() == 3


def test_backward_can_be_limited_to_some_leaves():
    a, b = leaf(2.0), leaf(3.0)
    (a * b).backward([a])
    assert (a.grad.item(), b.grad) == (3, None)


def test_backward_uses_the_values_of_the_forward_pass():
    a, b = leaf(2.0), leaf(3.0)
    product = a * b
    b.assign(100.0)
    product.backward()
    assert a.grad.item() == 3


def test_a_long_chain_needs_no_recursion():
    x = total = leaf(1.0)
    for _ in range(3000):
        total = total + x
    total.backward()
    assert x.grad.item() == 3001


def test_the_first_of_equal_largest_elements_gets_the_gradient():
    x = leaf([[1.0, 5.0, 5.0], [0.0, 0.0, 0.0]])
    x.max(1).sum().backward()
    assert x.grad.tolist() == [[0, 1, 0], [1, 0, 0]]


def test_row_gradients_add_to_each_other_and_to_dense_ones():
    table = leaf(np.ones((4, 1)))
    (
        take(table, np.array([3, 3]), sparse=True).sum() + take(table, np.array([0]), sparse=True).sum()
    ).backward()
    assert dense(table.grad).tolist() == [[1], [0], [0], [2]]
    table.sum().backward()
    assert table.grad.tolist() == [[2], [1], [1], [3]]


def test_backward_needs_a_single_number():
    with pytest.raises(ShapeError, match="single number"):
        leaf([1.0, 2.0]).backward()


@every_mode
def test_a_loss_made_of_a_gradient_is_refused(mode):
    weight = nn.Parameter(2.0)

    def step(x, *, as_constant):
        x.requires_grad = True
        (weight * x * x).backward()
        weight.grad, slope = None, x.grad.detach() if as_constant else x.grad
        ((slope - 1) * weight).backward()

    with pytest.raises(GradientError, match=r"test_autograd\.py, line \d+: .*gradients of gradients"):
        compile(step, mode=mode)(Tensor(3.0), as_constant=False)
    compile(step, mode=mode)(Tensor(3.0), as_constant=True)
    assert weight.grad.item() == 11


@every_mode
def test_backward_of_a_value_with_no_history_is_refused(mode):
    with pytest.raises(GradientError, match="computed from a parameter"):
        compile(lambda weight: (weight.detach() * 2).backward(), mode=mode)(nn.Parameter(1.0))


def test_two_tensors_never_share_one_grad():
    a, b = leaf(1.0), leaf(2.0)
    (a + b).backward()
    a.grad.assign(5)
    assert b.grad.item() == 1

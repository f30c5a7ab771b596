import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn, optim
from lockgrad.errors import GradientError
from tests.modes import assert_close, every_mode, normal


def gradients(model):
    return [parameter.grad.numpy() for parameter in model.parameters()]


@every_mode
def test_backward_outside_a_compiled_model_gives_the_gradient(mode):
    def run(wrap):
        lockgrad.seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.5), nn.Linear(4, 2))
        forward, leaf, array = wrap(model), Tensor(normal(8, 3), requires_grad=True), normal(8, 3, seed=1)
        loss = (forward(leaf * 2) ** 2).sum() + forward(array).sum()
        array[:] = 0
        model.layers[0].weight.assign(np.zeros((3, 4)))
        loss.backward()
        return [leaf.grad.numpy(), *gradients(model)]

    assert_close(run(lockgrad.compile(mode=mode)), run(lambda model: model))


@every_mode
def test_gradients_add_up_over_calls(mode):
    weight = nn.Parameter(0.0)
    optimizer = optim.SGD([weight], lr=1.0)

    @lockgrad.compile(mode=mode)
    def step(x, is_last):
        (weight * x).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()

    for total in (-7, -14):
        step(1.0, False)
        step(2.0, False)
        assert weight.grad.item() == 3
        step(4.0, True)
        assert (weight.item(), weight.grad) == (total, None)


@every_mode
def test_sparse_gradients_add_up_over_calls(mode):
    table = nn.Embedding(3, 1, sparse=True, init="zeros")
    optimizer = optim.SGD(table, lr=1.0)
    accumulate = lockgrad.compile(lambda ids: table(ids).sum().backward(), mode=mode)
    accumulate(np.array([0, 2]))
    accumulate(np.array([2, 2]))
    lockgrad.compile(optimizer.step, mode=mode)()
    assert table.weight.tolist() == [[-1], [0], [-3]]


@every_mode
def test_a_grad_that_was_kept_outlasts_the_next_call(mode):
    weight = nn.Parameter([1.0])

    @lockgrad.compile(mode=mode)
    def step(x):
        weight.grad = None
        (weight * x).sum().backward()

    kept = []
    for value in (2.0, 3.0):
        x = Tensor([value], requires_grad=True)
        step(x)
        kept += [weight.grad, x.grad]
    assert [each.item() for each in kept] == [2, 1, 3, 1]


@every_mode
def test_a_backward_pass_in_a_branch_counts_only_where_it_is_taken(mode):
    weight = nn.Parameter(1.0)

    @lockgrad.compile(mode=mode)
    def accumulate(x):
        if x > 0:
            (weight * x).backward()

    for x in (2.0, -1.0, 3.0):
        accumulate(x)
    assert weight.grad.item() == 5


@pytest.mark.parametrize("mode", ["graph", "static"])
def test_the_loss_of_a_step_reads_as_numbers_and_refuses_another_backward(mode):
    weight = nn.Parameter(2.0)
    optimizer = optim.SGD([weight], lr=1.0)

    @lockgrad.compile(mode=mode)
    def step():
        (loss := weight * 3).backward()
        optimizer.step()
        return loss

    loss = step()
    assert np.mean([loss]) == 6
    with pytest.raises(GradientError, match="has since updated its parameters"):
        (loss + weight).backward()


def test_backward_inside_through_an_argument_from_outside_is_refused():
    with pytest.raises(GradientError, match="through `hidden`, which was computed outside"):
        lockgrad.compile(lambda hidden: hidden.backward())(nn.Parameter(1.0) * 2)

import copy
import pickle

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn, no_grad, optim
from lockgrad.errors import GradientError, RangeError, ShapeError
from tests.modes import every_mode


@pytest.mark.parametrize("wrap", [Tensor, lambda array: array])
def test_the_gradient_is_that_of_the_values_that_were_used(wrap):
    array, weight = np.float32([2]), nn.Parameter([1.0])
    loss = (weight * wrap(array)).sum()
    array[0] = 5
    loss.backward()
    assert weight.grad.item() == 2


@every_mode
@pytest.mark.parametrize("sparse", [False, True])
def test_values_that_were_kept_do_not_follow_later_training(mode, sparse):
    model = nn.Embedding(1, 1, sparse=sparse, init="zeros")
    weight, optimizer = model.weight, optim.SGD(model, lr=1.0)

    @lockgrad.compile(mode=mode)
    def step():
        optimizer.zero_grad()
        model(Tensor([0])).sum().backward()
        optimizer.step()

    ways = [weight.detach, lambda: nn.Parameter(weight), lambda: model.state_dict()["weight"]]
    ways += [lambda: weight.T, lambda: weight[0], lambda: weight.reshape(1, 1)]
    ways += [lambda: weight.astype("float32"), lambda: weight**1]
    kept = [(step(), keep())[1] for keep in ways]
    square = (weight * weight).sum()
    step()
    assert [each.item() for each in kept] == [-1, -2, -3, -4, -5, -6, -7, -8]
    weight.grad = None
    square.backward()
    assert weight.grad.item() == -16


def test_a_sparse_update_does_not_copy_the_table():
    model = nn.Embedding(4, 2, sparse=True)
    optimizer, memory = optim.SGD(model), model.weight.writable_array()
    model(Tensor([1])).sum().backward()
    optimizer.step()
    assert model.weight.array is memory


def test_augmented_assignment_updates_parameters_and_buffers():
    model, count, leaf = nn.Linear(1, 1, init="ones"), nn.Buffer(0), Tensor(4.0, requires_grad=True)
    with no_grad():
        model.weight *= 0.5
        for each in (model.parameters()[0], leaf):
            each -= 2
    for each in [count]:
        each += 1
    assert (model.parameters()[0].item(), leaf.item(), count.item()) == (-1.5, 2, 1)
    with pytest.raises(GradientError, match=r"no gradient can flow through `\*=`.*no_grad"):
        model.weight *= 0.02
    with pytest.raises(GradientError, match="no gradient can flow"):
        count += leaf
    with pytest.raises(ShapeError, match="int64 cannot hold"):
        count /= 2


def test_augmented_assignment_updates_gradients_and_saved_values():
    model = nn.Linear(1, 1, bias=False, init="ones")
    model(Tensor([4.0])).backward()
    saved = model.state_dict()
    for each in (model.weight.grad, *saved.values()):
        each *= 0.5
    assert (model.weight.grad.item(), saved["weight"].item(), model.weight.item()) == (2, 0.5, 1)


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_keeps_its_values(twin):
    weight = nn.Linear(1, 1, init="ones").weight
    step = lockgrad.compile(lambda: weight.assign(weight + 1))
    kept = [twin(weight), twin(step()), step()]
    assert [each.item() for each in kept] == [1, 2, 3]


def test_a_gradient_flows_through_full():
    weight = nn.Parameter(1.0)
    lockgrad.full((3,), weight).sum().backward()
    assert weight.grad.item() == 3


def test_augmented_assignment_only_rebinds_other_tensors():
    first = second = Tensor(1.0)
    second += nn.Parameter(2.0)
    assert (first.item(), second.item(), second.requires_grad) == (1, 3, True)


@pytest.mark.parametrize(
    "read", [lambda w: Tensor([w * 1, w * 2]), Tensor, np.sin, np.asarray, lambda w: np.mean([w, w])]
)
def test_a_conversion_that_would_drop_the_gradient_is_refused(read):
    weight = nn.Parameter(0.0)
    with pytest.raises(GradientError, match=r"test_mutable_array\.py, line \d+: .*lockgrad\.stack"):
        read(weight)
    with no_grad():
        assert not np.any(read(weight).tolist())


def test_an_integer_too_large_for_int64_is_refused():
    with pytest.raises(RangeError, match="too large"):
        Tensor([2**63])

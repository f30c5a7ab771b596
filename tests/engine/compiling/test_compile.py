import copy
import tracemalloc

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn, optim
from tests.modes import every_mode, normal


@every_mode
def test_a_plain_script_trains(mode):
    lockgrad.seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = optim.Adam(model.parameters(), lr=0.03)

    @lockgrad.compile(mode=mode)
    def train_step(x, y):
        loss = nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    x = normal(64, 3)
    losses = [train_step(x, x[:, 0] - x[:, 1]).item() for _ in range(100)]
    assert losses[-1] < losses[0] / 50


@every_mode
def test_arguments_and_results_may_be_nested(mode):
    @lockgrad.compile(mode=mode)
    def function(batch, scale, times=1):
        return {"sum": (batch["a"] + batch["b"][0]) * scale * times, "rest": (None, "text", batch["a"])}

    result = function({"a": Tensor([1.0]), "b": [np.float32([2])]}, 0.5, times=4)
    assert result["sum"].tolist() == [6]
    assert result["rest"][:2] == (None, "text")
    assert function({"a": Tensor([1.0, 3.0]), "b": [np.float32([2])]}, 2.0)["sum"].tolist() == [6, 10]


@every_mode
def test_a_change_between_calls_is_never_missed(mode):
    model = nn.Sequential(nn.LeakyReLU(0.5), nn.Dropout(0.5))
    weight = nn.Parameter([1.0])
    predict = lockgrad.compile(lambda x: model(x) * weight, mode=mode)
    x = -np.ones(64, np.float32)
    assert predict(x).tolist() != predict(x).tolist()
    model.eval()
    assert set(predict(x).tolist()) == {-0.5}
    model.layers[0].slope = 0.25
    weight.assign([2.0])
    assert set(predict(x).tolist()) == {-0.5}


@every_mode
def test_the_rate_can_be_set_between_calls(mode):
    weight = nn.Parameter(0.0)
    optimizer = optim.SGD([weight], lr=1.0)
    step = lockgrad.compile(lambda: (optimizer.zero_grad(), weight.backward(), optimizer.step()), mode=mode)
    step()
    optimizer.learning_rate = 0.25
    step()
    assert weight.item() == -1.25


@every_mode
def test_the_callers_array_is_not_written_to(mode):
    mine = np.zeros(3, np.float32)
    total = nn.Buffer(mine)
    lockgrad.compile(lambda: total.assign(total + 1), mode=mode)()
    assert (mine.tolist(), total.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_compiled_method_or_inner_function_joins_the_step():
    class Scaler(nn.Module):
        @lockgrad.compile
        def forward(self, x):
            return x * 2 if x.sum() > 0 else x

    outer = lockgrad.compile(lambda x: Scaler()(x) + 1)
    assert [outer(np.float32([value])).item() for value in (3, -3)] == [7, -2]


@every_mode
def test_an_optimizers_arguments_can_be_set_between_calls(mode):
    weight = nn.Parameter(8.0)
    optimizer = optim.SGD([weight], lr=1.0)
    step = lockgrad.compile(optimizer.step, mode=mode)
    step()
    optimizer.weight_decay = 0.5
    step()
    assert weight.item() == 4


@every_mode
def test_a_second_optimizer_of_equal_settings_moves_its_own_parameters(mode):
    first, second = nn.Parameter(1.0), nn.Parameter(1.0)

    @lockgrad.compile(mode=mode)
    def step(optimizer):
        optimizer.zero_grad()
        (first + second).backward()
        optimizer.step()

    step(optim.SGD([first], lr=1.0))
    step(optim.SGD([second], lr=1.0))
    assert (first.item(), second.item()) == (0, 0)


@every_mode
def test_random_numbers_are_the_plain_functions(mode):
    def draws(wrap):
        first, second = wrap(lambda: lockgrad.rand((3,))), wrap(lambda: lockgrad.rand((3,)))
        lockgrad.seed(1)
        found = [first(), second(), lockgrad.rand((3,)), first()]
        lockgrad.seed(2)
        found.append(first())
        lockgrad.seed(1)
        return [tuple(each.tolist()) for each in (*found, second())]

    found = draws(lockgrad.compile(mode=mode))
    assert found == draws(lambda function: function)
    assert len(set(found)) == 5 and found[-1] == found[0]


def test_all_shapes_share_the_largest_arena():
    function = lockgrad.compile(lambda x: ((x @ x.T).softmax() @ (x @ x.T).tanh()).sum())
    lengths = (200, 400, 300, 8)
    expected = [function.__wrapped__(Tensor(normal(length, 4))).item() for length in lengths]
    function(normal(8, 4))
    tracemalloc.start()
    function(normal(400, 4))
    largest = tracemalloc.take_snapshot()
    found = [function(normal(length, 4)).item() for length in lengths]
    in_all = tracemalloc.take_snapshot()
    tracemalloc.stop()

    def allocated(snapshot):
        traces = snapshot.filter_traces([tracemalloc.Filter(True, "*/storage.py")]).traces
        return sum(trace.size for trace in traces)

    assert found == pytest.approx(expected, rel=1e-3)
    assert allocated(in_all) < 1.1 * allocated(largest)


def test_a_value_that_changes_at_every_call_is_named_in_a_warning():
    holder = nn.LeakyReLU(0.0)
    function = lockgrad.compile(holder, mode="graph")
    with pytest.warns(RuntimeWarning, match="`self.slope` in `LeakyReLU` keeps changing"):
        for slope in range(12):
            holder.slope = slope
            assert function(Tensor(-1.0)).item() == -slope


@every_mode
def test_a_compiled_module_is_a_part_of_the_model_that_holds_it(mode):
    layer = nn.Linear(1, 1, bias=False, init="ones")
    model = nn.Sequential(
        lockgrad.compile(layer, mode=mode), lockgrad.compile(nn.Dropout(), mode=mode)
    ).eval()
    assert model.named_parameters() == {"0.weight": layer.weight}
    assert set(model(np.ones((32, 1), np.float32)).flatten().tolist()) == {1}


@every_mode
def test_a_deep_copy_of_a_compiled_model_has_weights_of_its_own(mode):
    layer = nn.Linear(1, 1, bias=False, init="ones")
    layer.forward = lockgrad.compile(layer.forward, mode=mode)
    copies = [copy.deepcopy(layer), copy.deepcopy(lockgrad.compile(layer, mode=mode))]
    layer.weight.assign([[5.0]])
    assert [each(Tensor([1.0])).item() for each in (layer, *copies)] == [5, 1, 1]

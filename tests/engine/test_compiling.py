import random

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn, optim
from lockgrad.core.errors import TraceError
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
    assert all(parameter.grad is None for parameter in model.parameters())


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
    step = lockgrad.compile(lambda: (weight.backward(), optimizer.step()), mode=mode)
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


class Counting(nn.Module):
    def __init__(self):
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Averaging(nn.Module):
    def __init__(self):
        self.mean = Tensor(0.0)

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean()
        return x - self.mean


class Noisy(nn.Module):
    def forward(self, x):
        return x * random.random()


@pytest.mark.parametrize(
    ("kind", "words"),
    [(Counting, "sets `self.calls`"), (Averaging, "sets `self.mean`"), (Noisy, "generator")],
)
def test_a_side_effect_that_would_be_frozen_is_refused(kind, words):
    model = kind()
    with pytest.raises(TraceError, match=rf"test_compiling\.py, line \d+: .*{words}"):
        lockgrad.compile(model.__call__)(normal(3))

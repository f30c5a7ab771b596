import contextlib
import itertools
import os
import random
import sys
import time

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.errors import TraceError
from tests.modes import every_mode, normal, run


class Model(nn.Module):
    def __init__(self, body):
        self.body, self.calls, self.mean, self.state, self.log = body, 0, Tensor(0.0), None, []
        self.generator, self.numbers, self.array = np.random.default_rng(0), itertools.count(), np.zeros(1)

    def forward(self, x):
        return self.body(self, x)


def counting(self, x):
    self.calls += 1
    return x * self.calls


def averaging(self, x):
    self.mean = 0.9 * self.mean + 0.1 * x.mean()
    return x - self.mean


def flagging(self, x):
    if x.sum() > 0:
        self.state = "positive"
    return x


def writing_an_array(self, x):
    self.array[0] += 1
    return x


REFUSED = [
    (counting, "sets `self.calls`"),
    (averaging, "sets `self.mean`"),
    (flagging, "sets `self.state` in `Model` after an `if`"),
    (writing_an_array, "changes `array`"),
    (lambda self, x: self.log.append(1) or x, "changes the list `log`"),
    (lambda self, x: x * random.random(), "generator"),
    (lambda self, x: x * np.random.rand(), "generator"),
    (lambda self, x: x * self.generator.normal(), "generator"),
    (lambda self, x: x * np.random.default_rng().normal(), "unseeded generator"),
    (lambda self, x: x * next(self.numbers), "iterator"),
    (lambda self, x: x * time.time(), "clock"),
    (lambda self, x: x * len(os.listdir()), "system"),  # noqa: PTH208
    (lambda self, x: nn.Dropout()(x), "builds a layer"),
    (lambda self, x: lockgrad.seed(0) or x, "must be called outside"),
]


@pytest.mark.parametrize(("body", "words"), REFUSED, ids=[words for _, words in REFUSED])
@pytest.mark.parametrize(
    "trace", [lambda model, x: lockgrad.compile(model)(x), run], ids=["compile", "config"]
)
def test_a_side_effect_that_would_be_frozen_is_refused_and_undone(trace, body, words):
    model = Model(body)
    with pytest.raises(TraceError, match=rf"test_side_effects\.py, line \d+: .*{words}"):
        trace(model, normal(3))
    assert (model.calls, model.mean.item(), model.state, model.log) == (0, 0, None, [])


def test_a_tensor_that_is_carried_from_call_to_call_is_refused():
    def carrying(self, x):
        self.state = x if self.state is None else self.state + x
        return self.state

    function = lockgrad.compile(Model(carrying))
    assert function(Tensor(1.0)).item() == 1
    with pytest.raises(TraceError, match=r"sets `self\.state`.*nn\.Buffer"):
        function(Tensor(1.0))


@every_mode
def test_tensors_that_are_stored_for_later_hold_each_calls_values(mode):
    def storing(self, x):
        self.state = {"double": x * 2}
        self.log.clear()
        self.log.append(x + 1)
        return x + self.state["double"]

    function = lockgrad.compile(model := Model(storing), mode=mode)
    for x in range(1, 5):
        assert function(Tensor(x)).item() == 3 * x
        assert (model.state["double"].item(), model.log[0].item()) == (2 * x, x + 1)


@every_mode
def test_a_layer_that_is_built_at_the_first_call_is_kept(mode):
    def lazy(self, x):
        if self.state is None:
            self.state = nn.Linear(len(x), 1)
        return self.state(x)

    function = lockgrad.compile(model := Model(lazy), mode=mode)
    for x in (normal(3), normal(3, seed=1)):
        assert function(x).item() == pytest.approx(model.state(x).item(), abs=1e-6)


@every_mode
def test_switching_a_models_mode_inside_is_done_at_each_call(mode):
    model = nn.Dropout()
    switch = lockgrad.compile(lambda training: model.train(training) and None, mode=mode)
    for training in (False, True, False, False, True):
        switch(training)
        assert model.training == training


def test_a_tensor_that_the_model_makes_starts_afresh_at_each_step():
    def summing(self, x):
        total = Tensor(0.0)
        total.assign(total + x.sum())
        return total * 2 if total > 0 else total

    step = lockgrad.step.Step(lambda x: {"total": Model(summing)(x)})
    assert [step(x=np.float32([x]))["total"] for x in (1, 1, -1, -1)] == [2, 2, -1, -1]


@every_mode
def test_print_is_done_at_each_call(mode, capsys):
    function = lockgrad.compile(lambda x: print(x.shape), mode=mode)
    for _ in range(3):
        function(normal(2))
    assert capsys.readouterr().out == "(2,)\n" * 3


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: print(f"{x}"), "prints a tensor"),
        (lambda x: print("a", file=sys.__stderr__), "prints to a file"),
        (lambda x: print("a") if x else None, "both `print` and"),
    ],
)
def test_a_print_that_cannot_be_repeated_is_refused(function, words):
    with pytest.raises(TraceError, match=words):
        lockgrad.compile(function)(1.0)


@pytest.mark.parametrize("mode", ["graph", "static"])
def test_a_stored_tensor_that_is_returned_or_measured_is_the_last_calls(mode):
    def swapping(self, x):
        previous, self.state = self.state, x * 1
        return previous

    def measuring(self, x):
        length, self.state = 0 if self.state is None else len(self.state), x * 1
        return lockgrad.full((), length)

    swap, measure = (lockgrad.compile(Model(body), mode=mode) for body in (swapping, measuring))
    assert [each and each.item() for each in map(swap, map(Tensor, (1, 2, 3, 4)))] == [None, 1, 2, 3]
    assert [measure(normal(length)).item() for length in (2, 2, 3, 2, 2)] == [0, 2, 2, 3, 2]


def test_a_parameter_that_is_made_at_the_first_call_gets_that_calls_gradient():
    def lazy(self, x):
        if self.state is None:
            self.state = nn.Parameter(lockgrad.ones(x.shape))
        return (self.state * x).sum()

    function = lockgrad.compile(model := Model(lazy))
    for _ in range(2):
        function(Tensor([3.0])).backward()
    assert model.state.grad.item() == 6


def test_a_caught_error_of_the_trace_is_refused():
    def function(x):
        with contextlib.suppress(Exception):
            return float(x)

    with pytest.raises(TraceError, match="catches this error"):
        lockgrad.compile(function)(Tensor(1.0))

import numpy as np
import pytest

import lockgrad
from lockgrad import nn, optim
from lockgrad.core.tracing import switch
from lockgrad.errors import TraceError
from lockgrad.ir.ops.reductions import Einsum
from tests.modes import (
    MODES,
    as_step,
    assert_close,
    assert_modes_agree,
    assert_same_bits,
    every_mode,
    named,
    normal,
    run,
    with_gradients,
)


def nested(x, y):
    before = x.tanh()
    if y > 0:
        if y > 1 and before.sum() < 100:
            return before * y
        return before
    return (before + x).exp()


@pytest.mark.parametrize("y", [2, 0.5, -1])
def test_each_path_through_nested_ifs_agrees_with_eager(y):
    assert_modes_agree(with_gradients(lambda x, y: nested(x, y) + y), normal(5), np.float32(y))


class Skipping(nn.Module):
    def forward(self, x):
        return x.sin() if x.mean() > 9 else x


@pytest.mark.parametrize(
    "skip",
    [Skipping(), lambda x: switch([(lambda: x.mean() > 9, x.sin)], lambda: x)],
    ids=["if", "switch"],
)
def test_a_branch_that_passes_its_input_on_sums_its_gradient_in_eagers_order(skip):
    def function(x):
        passed = skip(x)
        return passed.exp() * passed.cos() * x.tanh()

    assert_modes_agree(with_gradients(function), normal(200))


@every_mode
def test_the_choice_is_made_anew_in_each_step_of_one_call(mode):
    step = as_step(lambda x: x * 2 if x > 0 else -x, mode=mode)
    assert step.many(named([np.float32([1, -3, 4])]))["0"].tolist() == [2, 3, 8]


@every_mode
def test_a_branch_that_is_not_taken_is_not_computed(mode):
    def guarded(table, ids):
        return table[ids].log() if ids.max() < 3 else table[:1] * 2

    result, gradient = run(with_gradients(guarded), -np.ones(3, np.float32), np.array([7]), mode=mode)
    assert result.tolist() == [-2]
    assert np.isfinite(gradient).all()


class Gate(nn.Module):
    def __init__(self):
        self.before, self.near, self.far = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.dropout, self.norm = nn.Dropout(0.3), nn.BatchNorm(4)
        self.table = nn.Embedding(5, 4, sparse=True)

    def forward(self, x):
        hidden = self.norm(self.dropout(self.before(x)))
        if x[0, 0] > 0:
            return self.norm(self.near(self.dropout(hidden)).tanh()) + self.table((x[:, 1] > 0) * 3)
        return self.far(hidden)


def trained_gates(mode, decide_outside):
    lockgrad.seed(0)
    gate = Gate()
    optimizer = optim.SGD(gate, lr=0.1)

    @lockgrad.compile(mode=mode)
    def step(x):
        loss = (gate(gate(x)) - x).abs().mean()
        if decide_outside and x[1, 1] > 0:
            return loss
        optimizer.zero_grad()
        loss.backward()
        if not decide_outside or x[2, 2] > -1:
            optimizer.step()
        return loss

    losses = [step(normal(6, 4, seed=seed)).numpy() for seed in range(12)]
    return losses + [tensor.numpy() for tensor in gate.state_dict().values()]


@pytest.mark.parametrize("decide_outside", [False, True])
def test_state_draws_and_updates_in_branches_agree_with_eager(decide_outside):
    eager, graph, static = (trained_gates(mode, decide_outside) for mode in MODES)
    assert_same_bits(graph, eager)
    assert_close(static, eager)


def test_the_code_before_an_if_is_traced_once():
    graph = as_step(with_gradients(Gate())).trace(**named([normal(6, 4)]))
    products = [node for node in graph.nodes if isinstance(node.op, Einsum) and node.guard is None]
    assert len(products) == 2  # `before`, forward and backward


def test_ifs_in_modules_in_a_row_cost_their_sum():
    def size(count):
        model = nn.Sequential(*(Gate() for _ in range(count)))
        return len(as_step(with_gradients(model)).trace(**named([normal(6, 4)])).nodes)

    assert size(12) <= 12.5 * size(1)


def test_a_switch_runs_the_first_case_that_holds():
    def first(x):
        return switch([(lambda k=k: x > k, lambda k=k: x * 0 + k) for k in (30, 20, 10)], lambda: x)

    assert [assert_modes_agree(first, np.float32(x))[0] for x in (35, 25, 15, 5)] == [30, 20, 10, 5]


def differing_shapes(x):
    if x.sum() > 0:  # differing_shapes
        return x
    return x[:2]


def endless(x):
    while x.sum() > 0:  # endless
        x = x - 1
    return x


def reading(x):
    return x * x.sum().item()  # reading


def converting(x):
    return x * np.mean(np.asarray(x))  # converting


def escaping(x):
    kept = []
    switch([(lambda: x.sum() > 0, lambda: kept.append(x * 2))], lambda: None)
    return kept[0] + x  # escaping


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (differing_shapes, r"give \[3\] and \[2\]"),
        (endless, "more than 64 paths"),
        (reading, r"`\.item\(\)`"),
        (converting, "NumPy functions"),
        (escaping, "may not have run"),
    ],
)
def test_what_cannot_be_traced_points_at_the_users_line(function, words, request):
    lines = request.path.read_text("utf-8").splitlines()
    number = next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {function.__name__}"))
    with pytest.raises(TraceError, match=rf"test_tracing\.py, line {number}: .*{words}"):
        run(function, normal(3))

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn, optim, scan
from lockgrad.core.context import default_float
from lockgrad.core.random import keyed
from lockgrad.core.scan import accumulate
from lockgrad.core.trees import map_leaves, tensors_in
from lockgrad.errors import BoundsError, GradientError, ShapeError
from tests.modes import assert_close, assert_modes_agree, every_mode, normal, run, with_gradients


def python_scan(body, carry, xs, reverse=False):
    """What `scan` means."""
    rows, ys = range(len(tensors_in(xs)[0])), {}
    for row in reversed(rows) if reverse else rows:
        carry, ys[row] = body(carry, map_leaves(lambda stack: stack[row], xs))  # noqa: B023
    return carry, map_leaves(lambda *y: y[0] if y[0] is None else lockgrad.stack(y), *map(ys.get, rows))


def recurrence(loop, xs, h, w):
    last, ys = loop(lambda h, x: ((x @ w + h @ w.T).tanh(),) * 2, h, xs)
    return ys + last


def trees_in_reverse(loop, xs, h, w):
    scale = w.exp().mean(0)  # Both it and the weight behind it are closed over.

    def body(carry, x):
        carry["sum"] += x["a"] * scale * w[0]
        return {"sum": carry["sum"], "pair": carry["pair"][::-1]}, [carry["pair"][0] * x["b"], None]

    last, (ys, _) = loop(body, {"sum": -h, "pair": (h, h * h)}, {"a": xs, "b": xs.sin()}, reverse=True)
    return ys + last["sum"] * last["pair"][1]


def nested(loop, xs, h, w):
    def outer(h, x):
        row, rows = loop(lambda row, each: ((row @ w + each).tanh(), row * each), h[0], x)
        return h * row + rows, rows.sum()

    last, ys = loop(outer, h, xs)
    return last * ys.sum()


def branches(loop, xs, h, w):
    def body(h, x):
        return ((h @ w).sin(), h * x) if x.sum() > 0 else (h + x, h.detach() * x)

    last, ys = loop(body, h, xs)
    return ys * last


def in_a_branch(loop, xs, h, w):
    return recurrence(loop, xs, h, w.cos()) if h.sum() > -100 else recurrence(loop, xs * xs, h, w)


def closed_over_results(loop, xs, h, w):
    last, (weights, rows) = loop(lambda _, x: (h, (w, x)), h * 2, xs)
    return last + rows @ weights


CASES = [recurrence, trees_in_reverse, nested, branches, in_a_branch, closed_over_results]
ARRAYS = [
    normal(*shape, seed=seed, dtype=np.float64) for seed, shape in enumerate([(5, 3, 4), (3, 4), (4, 4)])
]


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_those_of_a_python_loop(case):
    expected = run(with_gradients(lambda *given: case(python_scan, *given)), *ARRAYS, mode="eager")
    assert_close(assert_modes_agree(with_gradients(lambda *given: case(scan, *given)), *ARRAYS), expected)


def penalty(case, loop, orders):
    def function(xs, h, w):
        value = case(loop, xs, h, w).sin().sum()
        for _ in range(orders):
            value = sum(each.sin().sum() for each in lockgrad.grad(value, [xs, h, w], create_graph=True))
        return value

    return with_gradients(function)


@pytest.mark.parametrize(("case", "orders"), [*((case, 1) for case in CASES), (recurrence, 2)])
def test_gradients_of_gradients_are_those_of_a_python_loop(case, orders):
    expected = run(penalty(case, python_scan, orders), *ARRAYS, mode="eager")
    for mode in ("eager", "graph"):
        for found, wanted in zip(run(penalty(case, scan, orders), *ARRAYS, mode=mode), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("case", [recurrence, nested, branches])
def test_gradients_of_gradients_compile(case):
    expected = run(penalty(case, python_scan, 1), *ARRAYS, mode="eager")
    for found, wanted in zip(run(penalty(case, scan, 1), *ARRAYS), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("with_barriers", [False, True])
def test_threads_that_share_a_loop_change_no_bit(with_barriers):
    def function(xs, h, w):
        def body(h, x):
            h = (x + h @ w).tanh()
            return (h - h.mean(0) if with_barriers else h), h

        return scan(body, h, xs)[1]

    assert_modes_agree(with_gradients(function), normal(4, 70, 48), normal(70, 48), normal(48, 48) / 7)


def test_dropout_and_batch_norm_in_the_body_go_on_from_iteration_to_iteration():
    def function(loop):
        def with_layers(xs):
            with keyed(1, 2):
                _, ys = loop(lambda _, x: (None, dropout(norm(x))), None, xs)
                return ys * dropout(xs) + norm.running_mean

        lockgrad.seed(0)
        dropout, norm = nn.Dropout(0.5), nn.BatchNorm(4)
        return with_gradients(with_layers)

    rows = np.tile(normal(6, 4), (3, 1, 1))
    expected = run(function(python_scan), rows, mode="eager")
    assert not np.array_equal(expected[1][0], expected[1][1])
    for mode in ("eager", "graph", "static"):
        assert_close(run(function(scan), rows, mode=mode), expected)


@every_mode
def test_a_compiled_function_draws_anew_at_each_call_and_can_be_differentiated_outside(mode):
    def function(xs):
        return scan(lambda total, x: (total + weight * x * lockgrad.rand(()), None), 0, xs)[0]

    def two_calls(function):
        lockgrad.seed(3)
        weight.grad = None
        totals = [function(Tensor([1.0, 2, 3])) for _ in range(2)]
        (totals[0] * totals[1]).backward()
        return [each.numpy() for each in (*totals, weight.grad)]

    weight = nn.Parameter(2.0)
    expected = two_calls(function)
    assert expected[0] != expected[1]
    assert_close(two_calls(lockgrad.compile(function, mode=mode)), expected)


@every_mode
def test_a_body_may_take_optimizer_steps(mode):
    def train(loop, mode):
        lockgrad.seed(0)
        table = nn.Embedding(5, 2, sparse=True)
        optimizer = optim.Momentum(table.parameters(), learning_rate=0.1)

        def step(_, ids):
            optimizer.zero_grad()
            loss = table(ids).exp().sum()
            loss.backward()
            optimizer.step()
            return None, loss

        losses = run(lambda ids: loop(step, None, ids)[1], np.array([[0, 1], [1, 1], [4, 0]]), mode=mode)
        return [*losses, table.weight.numpy()]

    assert_close(train(scan, mode), train(python_scan, "eager"))


@every_mode
def test_a_sparse_gradient_stays_sparse_and_a_bad_id_changes_no_state(mode):
    table = nn.Embedding(5, 1, sparse=True, init="ones")
    optimizer = optim.SGD(table.parameters(), learning_rate=1)

    def step(ids):
        scan(lambda total, row: (total + table(row).sum(), None), 0.0, ids)[0].backward()
        optimizer.step()
        return table.weight.grad.ids

    assert run(step, np.array([[0, 1], [1, 3]]), mode=mode)[0].tolist() == [0, 1, 1, 3]
    with pytest.raises(BoundsError, match="7"):
        run(step, np.array([[0, 1], [7, 3]]), mode=mode)
    assert table.weight.numpy().ravel().tolist() == [0, -1, 1, 0, 1]


def test_accumulating_adds_up_outputs_and_gradients_and_loses_nothing_in_a_long_sum():
    def function(xs, w):
        def body(x):
            (loss := (x * w).sum()).backward()
            return {"loss": loss.detach()}, x[0]

        w.requires_grad = True
        sums, firsts = accumulate(body, xs)
        return [sums["loss"], w.grad, firsts]

    loss, gradient, firsts = assert_modes_agree(
        function, np.full((300, 2), 0.1, np.float32), np.float32([1, 1])
    )
    assert (loss, gradient.tolist(), firsts.shape) == (60, [30, 30], (300,))


@every_mode
def test_a_length_may_stand_for_the_rows_and_may_be_zero(mode):
    def powers(length):
        return run(lambda x: [*scan(lambda p, _: (p * x, p), 1, length=length)], np.float64(2), mode=mode)

    assert_close(powers(3), [np.float64(8), np.float64([1, 2, 4])])
    assert_close(powers(0), [np.float64(1), np.float64([])])


def test_a_tensor_that_the_body_makes_is_new_in_each_iteration():
    _, ys = scan(lambda _, x: (None, Tensor(1.0).assign(x) + Tensor(1.0)), None, np.float32([1, 2]))
    assert ys.tolist() == [2, 3]

    def counting(_, x):
        count = Tensor(0.0)
        return None, count.assign(count + x)

    assert scan(counting, None, np.float32([1, 2]))[1].tolist() == [1, 2]


def test_a_carry_that_the_loss_does_not_use_cannot_spoil_its_gradient():
    weight = nn.Parameter(2.0)
    (total, _), _ = scan(
        lambda c, x: ((c[0] + weight * x, c[1] + (weight * x).sqrt()), None), (0, 0), np.float32([0, 1])
    )
    total.backward()
    assert weight.grad.item() == 1


def test_the_gradient_uses_the_weights_of_the_forward_pass():
    with default_float("float64"):
        weight = nn.Parameter(2.0)
        last, _ = scan(lambda p, _: (p * weight, None), 1.0, length=3)
    weight.assign(10)
    last.backward()
    assert weight.grad.item() == 12


@pytest.mark.parametrize(
    ("body", "carry", "xs", "message"),
    [
        (lambda c, x: (x, x), 0.0, np.ones((2, 3), np.float32), r"gets float32\[\] and returns float32\[3\]"),
        (lambda c, x: ((c, c), x), 0.0, np.ones(2), "returns a tuple of 2"),
        (lambda c, x: (c / 2, x), Tensor(1), np.ones(2), r"gets int64\[\] and returns float32"),
        (lambda c, x: c, 0.0, np.ones(2), r"must return `\(carry, y\)`"),
        (lambda c, x: (c, x), 0.0, (np.ones(2), np.ones(3)), "one number of rows"),
        (lambda c, x: (c, x), 0.0, Tensor(1.0), "one number of rows"),
        (lambda c, x: (c, x), 0.0, None, "needs `xs` or a `length`"),
        (lambda c, x: (c, "y"), 0.0, np.ones(2), "not a str"),
    ],
)
def test_a_loop_that_does_not_fit_is_refused(body, carry, xs, message):
    with pytest.raises(ShapeError, match=message):
        scan(body, carry, xs)


def test_no_gradient_passes_a_body_that_updates_its_parameter():
    weight = nn.Parameter(2.0)
    last, _ = scan(lambda p, _: (p * weight.assign(weight.detach() + 1), None), 1.0, length=2)
    assert last.item() == 12
    with pytest.raises(GradientError, match="updates a parameter"):
        last.backward()

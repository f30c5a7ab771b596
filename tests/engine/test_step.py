import numpy as np
import pytest

from lockgrad import Tensor, nn, optim
from lockgrad.errors import ArgumentError, BoundsError, ShapeError
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.reductions import Einsum, Sum
from lockgrad.step import Indexed, Settings, Step
from tests.modes import as_step, every_mode, named, normal, run


@every_mode
def test_a_series_of_steps_carries_its_state(mode):
    total = Tensor(np.zeros(2, np.float32))

    def add(batch, weight):
        before = total * 1
        total.assign(total + batch * weight)
        return before

    batches = Indexed(np.float32([[1, 2], [10, 20]]), np.array([1, 1, 0]))
    befores = as_step(add, mode=mode).many(named([batches, np.float32([1, 2, 3])]))["0"]
    assert (befores.tolist(), total.tolist()) == ([[0, 0], [10, 20], [30, 60]], [33, 66])


@every_mode
@pytest.mark.parametrize(
    "update",
    [
        lambda a, b: (b, a),
        lambda a, b: (a.T, a + b),
        lambda a, b: (a @ a, a @ b),
        lambda a, b: (a - a.mean(0), a[::-1] + b),
        lambda a, b: (a + b, a + b),
        lambda a, b: (a + 1, (a + 1) @ b + a),
        lambda a, b: (a * 0 + 2, b),
    ],
)
def test_a_state_is_not_overwritten_while_it_is_still_needed(mode, update):
    arrays = [normal(70, 70, seed=seed) for seed in (1, 2)]
    states = [Tensor(array) for array in arrays]

    def step():
        old = states[0].detach()
        for state, new in zip(states, update(*(each.detach() for each in states)), strict=True):
            state.assign(new)
        return old

    (old,) = run(step, mode=mode, threads=2)
    np.testing.assert_array_equal(old, arrays[0])
    for state, expected in zip(states, update(*arrays), strict=True):
        np.testing.assert_allclose(state.numpy(), expected, atol=1e-4)


@every_mode
@pytest.mark.parametrize("bad", [-1, 50, 2**40])
def test_a_bad_id_is_named_and_changes_nothing(mode, bad):
    table = nn.Embedding(50, 64, sparse=True)
    optimizer = optim.Adam(table)
    before = table.weight.numpy()

    def step(user):
        table(user).sum().backward()
        optimizer.step()
        return {}

    step, ids = Step(step, Settings(mode=mode, threads=2)), np.arange(999) % 50
    with pytest.raises(BoundsError, match=f"`user` holds the value {bad}, outside the range 0 to 49"):
        step(user=np.where(np.arange(999) == 700, bad, ids))
    np.testing.assert_array_equal(table.weight.numpy(), before)
    assert optimizer.state_dict()["count"].item() == 0
    step(user=ids)
    assert optimizer.state_dict()["count"].item() == 1


def test_no_numpy_kernel_runs_in_a_static_step(monkeypatch):
    step, inputs = as_step(lambda x: (x @ x).tanh().sum()), named([np.eye(3, dtype=np.float32)])
    step.prepare(**inputs)
    for kind in (Pointwise, Einsum, Sum):
        monkeypatch.delattr(kind, "compute")
    assert step(**inputs)["0"] == pytest.approx(3 * np.tanh(1))


@every_mode
def test_a_huge_model_is_measured_without_being_allocated(mode):
    model = nn.Linear(10**6, 10**6)
    assert as_step(model, mode=mode).memory(**named([normal(1, 10**6)])) > 4 * 10**12


def test_inputs_that_would_read_outside_their_arrays_are_refused():
    step = as_step(lambda a, b: a + b)
    with pytest.raises(ShapeError, match="one number of steps"):
        step.many(named([normal(2), normal(3)]))
    with pytest.raises(ShapeError, match="from 0 to 1"):
        step.many(named([normal(1), Indexed(normal(2), np.array([2]))]))


def test_unknown_settings_are_refused():
    with pytest.raises(ArgumentError, match="must be one of eager, graph, static"):
        Settings(mode="jit")

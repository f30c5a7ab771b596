import numpy as np
import pytest

import lockgrad
from lockgrad import nn, optim
from lockgrad.backends.cpu.phases import WORTH_SHARING
from lockgrad.compiler.kernel import title
from lockgrad.compiler.plan import scan_launches
from lockgrad.nn import functional
from tests.modes import as_step, assert_same_bits, named, normal, schedule_of
from tests.training_steps import cnn, gpt, mlp, training_step


def labels(*shape):
    return np.random.default_rng(0).integers(10, size=shape)


def tiny():
    return training_step(nn.Linear(10, 10), loss_function=functional.mse_loss)


@pytest.mark.parametrize(
    ("make_step", "batch", "kernels", "barriers", "kilobytes"),
    [
        (tiny, (normal(10000, 10), normal(10000, 10)), 12, 1, 250),
        (lambda: training_step(mlp()), (normal(128, 784), labels(128)), 28, 3, 600),
        (lambda: training_step(cnn()), (normal(64, 1, 28, 28), labels(64)), 56, 8, 7_000),
        (lambda: training_step(gpt(4)), (labels(12, 64), labels(12, 64)), 319, 3, 38_000),
    ],
    ids=["tiny", "mlp", "cnn", "gpt"],
)
def test_a_step_keeps_within_its_counts(make_step, batch, kernels, barriers, kilobytes):
    schedule = schedule_of(make_step(), *batch)
    assert len(schedule.plan.launches) <= kernels
    assert 1 <= schedule.barriers <= barriers
    assert schedule.arena_size <= 1000 * kilobytes


def test_repeated_blocks_share_their_kernels():
    def distinct(depth):
        schedule = schedule_of(training_step(gpt(depth)), labels(12, 64), labels(12, 64))
        return len({launch.kernel for launch in schedule.plan.launches})

    assert distinct(6) == distinct(2)


class Words(nn.Module):
    def __init__(self, cell):
        self.table, self.cell, self.head = nn.Embedding(10, 64), cell, nn.Linear(128, 10)

    def forward(self, ids):
        return self.head(self.cell(self.table(ids))[0])


class PlainCell(nn.Module):
    """A recurrence as a user writes it, with all its products inside the loop."""

    def __init__(self):
        self.read, self.keep = nn.Linear(64, 128), nn.Linear(128, 128)

    def forward(self, x):
        first = lockgrad.zeros((len(x), 128))
        last, ys = lockgrad.scan(
            lambda h, x: ((self.read(x) + self.keep(h)).tanh(),) * 2, first, x.transpose(0, 1)
        )
        return ys.transpose(0, 1), last


@pytest.mark.parametrize("make_cell", [lambda: nn.LSTM(64, 128), lambda: nn.GRU(64, 128), PlainCell])
def test_a_longer_recurrence_has_no_more_kernels_or_barriers_and_one_product_in_each_loop(make_cell):
    short, long = (schedule_of(training_step(Words(make_cell())), *[labels(32, n)] * 2) for n in (512, 4096))
    assert len(long.launches) <= len(short.launches) + 2  # A longer sum may be cut into blocks.
    assert long.barriers <= short.barriers + 2 < 20
    scans = list(scan_launches(long.plan.launches))
    assert [sum(bool(each.kernel.product) for each in scan.launches) for scan in scans] == [1, 1]


def test_the_products_around_a_recurrence_are_of_plain_matrices():
    layer = nn.LSTM(16, 32)
    schedule = schedule_of(lambda x: lockgrad.grad(layer(x)[0].sum(), layer.parameters()), normal(8, 20, 16))
    assert {len(each.kernel.shape) for each in schedule.launches if each.kernel.product} == {3}


def test_a_small_step_is_not_shared_out():
    assert schedule_of(tiny(), normal(8, 10), normal(8, 10), threads=16).workers == 1


def test_each_thread_transposes_a_small_weight_for_itself():
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    schedule = schedule_of(training_step(model), normal(128, 64), labels(128), threads=2)
    calls = (call for tasks in schedule.phases for task in tasks for call in task.calls)
    copies = [call for call in calls if call.launch.kernel.copied and call.launch.kernel.shape == (64, 64)]
    assert [len(call.rows) for call in copies] == [64, 64]
    assert all(call.launch.writes <= call.private.keys() for call in copies)


@pytest.mark.parametrize("in_same_phase", [False, True])
def test_a_weight_is_transposed_before_the_step_overwrites_it(in_same_phase):
    def stepped(**settings):
        weight = lockgrad.Tensor(normal(96, 96, seed=1) / 10)

        def step(x):
            product = x @ weight.T
            weight.assign(product if in_same_phase else weight * 0.5)
            return product

        return as_step(step, **settings).many(named([normal(20, 96, 96) / 10]))["0"]

    assert_same_bits([stepped(threads=3)], [stepped(threads=1)])
    np.testing.assert_allclose(stepped(threads=3), stepped(mode="eager"), atol=1e-5)


def test_a_narrow_layers_sums_stay_in_the_chain_that_makes_their_terms():
    schedule = schedule_of(lambda x, weight: (x @ weight).sum(0), normal(100, 72), normal(72, 36))
    assert any(call.launch.kernel.block for call in schedule.phases[0][1].calls)


def test_the_ids_of_two_tables_are_hashed_on_two_threads():
    class Pairs(nn.Module):
        def __init__(self):
            self.users, self.items = (nn.Embedding(10**4, 8, sparse=True) for _ in range(2))

        def forward(self, ids):
            return self.users(ids[:, 0]) * self.items(ids[:, 1])

    model = Pairs()
    step = training_step(model, optim.Adam(model, lazy_mode=True), functional.mse_loss)
    tasks = schedule_of(step, labels(1024, 2), normal(1024, 8), threads=2).phases[0]
    titles = ([title(call.launch.kernel) for call in task.calls] for task in tasks)
    assert [each.count("first_occurrence 1024") for each in titles] == [1, 1]


def test_a_light_pass_over_rows_that_the_threads_hold_stays_with_them():
    def normalized(x, weight):
        product = x @ weight
        return product - product.max()

    schedule = schedule_of(normalized, normal(256, 64), normal(64, 64), threads=2)
    assert len(schedule.phases[-1]) == 2
    assert sum(task.cycles for task in schedule.phases[-1]) < 2 * WORTH_SHARING


@pytest.mark.parametrize(
    ("make_model", "batch"),
    [
        (lambda: nn.Sequential(nn.Linear(9, 40), nn.Linear(40, 50)), (normal(3, 900, 9), labels(3, 900))),
        (mlp, (normal(3, 100, 784), labels(3, 100))),
        (cnn, (normal(3, 37, 1, 28, 28), labels(3, 37))),
        (lambda: gpt(1, width=72, heads=3), (labels(3, 5, 50), labels(3, 5, 50))),
        (lambda: gpt(2), (labels(3, 13, 64), labels(3, 13, 64))),
    ],
    ids=["small", "mlp", "cnn", "gpt", "gpt with spare tasks"],
)
def test_the_thread_count_changes_no_bit(make_model, batch):
    def trained(threads):
        lockgrad.seed(0)
        model = make_model()
        losses = as_step(training_step(model), threads=threads).many(named(batch))["0"]
        return [losses, *(parameter.numpy() for parameter in model.parameters())]

    alone = trained(1)
    for threads in (2, 3, 7, None):
        assert_same_bits(trained(threads), alone)


def test_two_threads_get_nearly_equal_shares_of_an_awkward_width():
    model = nn.Sequential(nn.Linear(700, 300), nn.ReLU(), nn.Linear(300, 10))
    schedule = schedule_of(training_step(model), normal(100, 700), labels(100), threads=2)
    longest = sum(max(task.cycles for task in tasks) for tasks in schedule.phases)
    assert longest <= 0.55 * schedule.cycles


@pytest.mark.parametrize("speeds", [(1, 1), (1, 0.6), (1, 1, 0.5)])
def test_a_long_step_is_shared_by_what_each_core_can_do(speeds):
    schedule = schedule_of(training_step(gpt(4)), labels(24, 64), labels(24, 64), threads=len(speeds))

    def duration(tasks):
        busy = [0] * len(speeds)
        for task in tasks:
            first_free = busy.index(min(busy))
            busy[first_free] += task.cycles / speeds[first_free]
        return max(busy)

    assert sum(map(duration, schedule.phases)) <= 1.15 * schedule.cycles / sum(speeds)


def test_a_large_models_weights_are_not_all_transposed_at_once():
    layers = [nn.Linear(1024, 1024) for _ in range(12)]
    for layer in layers[1:]:
        layer.weight.requires_grad = False
    schedule = schedule_of(training_step(nn.Sequential(*layers)), normal(64, 1024), labels(64))
    assert schedule.arena_size < 4 * layers[0].weight.spec.nbytes

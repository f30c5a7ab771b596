import numpy as np
import pytest

import lockgrad
from lockgrad import nn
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
        (tiny, (normal(10000, 10), normal(10000, 10)), 12, 1, 450),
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


def test_a_small_step_is_not_shared_out():
    assert schedule_of(tiny(), normal(8, 10), normal(8, 10), threads=16).workers == 1


@pytest.mark.parametrize(
    ("make_model", "batch"),
    [
        (mlp, (normal(3, 100, 784), labels(3, 100))),
        (cnn, (normal(3, 37, 1, 28, 28), labels(3, 37))),
        (lambda: gpt(1, width=72, heads=3), (labels(3, 5, 50), labels(3, 5, 50))),
        (lambda: gpt(2), (labels(3, 13, 64), labels(3, 13, 64))),
    ],
    ids=["mlp", "cnn", "gpt", "gpt with spare tasks"],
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

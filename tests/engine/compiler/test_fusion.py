"""What the compiler wins is guarded by counting, never by timing."""

import numpy as np

from lockgrad import nn, optim
from lockgrad.compiler.kernel import title
from lockgrad.nn import functional
from tests.modes import normal, schedule_of, with_gradients
from tests.training_steps import cnn, mlp, training_step


def titles(schedule):
    return [title(launch.kernel) for launch in schedule.plan.launches]


def test_elementwise_ops_and_a_row_sum_are_one_loop():
    (only,) = titles(
        schedule_of(lambda a, b: ((a * b + 1).tanh() - a).sum(-1) * 1, normal(9, 40), normal(40))
    )[:-1]
    assert only == "multiply, add, tanh, subtract, … 9×40"


def test_bias_activation_and_their_gradient_ride_in_the_matmuls():
    found = titles(schedule_of(training_step(mlp()), normal(128, 784), np.zeros(128, int)))
    assert "matmul 128×256×784 + add, relu" in found
    assert "matmul 128×256×128 + less, where" in found


def test_no_weight_gradient_is_stored():
    schedule = schedule_of(training_step(mlp()), normal(128, 784), np.zeros(128, int))
    updates = [
        launch for launch in schedule.plan.launches if title(launch.kernel).startswith("matmul 784×256×128")
    ]
    assert [len(launch.writes) for launch in updates] == [3]  # the weight and its two moments
    assert updates[0].writes <= set(schedule.plan.graph.states.values())


def test_pictures_stay_channels_last():
    schedule = schedule_of(training_step(cnn()), normal(64, 1, 28, 28), np.zeros(64, int))
    copied = [np.prod(launch.kernel.shape) for launch in schedule.plan.launches if launch.kernel.copied]
    assert max(copied) == 512 * 128  # a weight; the first layer's pictures have 589,824 elements


def test_a_lazy_update_reads_and_writes_its_rows_in_one_loop():
    table = nn.Embedding(10**5, 32, sparse=True)
    step = training_step(table, optim.Adam(table, lazy_mode=True), functional.mse_loss)
    launches = schedule_of(step, np.zeros(512, int), normal(512, 32)).plan.launches
    assert [
        len(launch.writes)
        for launch in launches
        if table.weight.spec in {each.spec for each in launch.writes}
    ] == [3]


def test_gelus_slope_is_computed_beside_it_and_stored_in_place_of_its_input():
    function = with_gradients(lambda x, first, second: functional.gelu(x @ first) @ second)
    launches = schedule_of(function, normal(32, 16), normal(16, 64), normal(64, 8)).launches
    (kernel,) = (launch.kernel for launch in launches if "gelu" in title(launch.kernel))
    assert title(kernel) == "matmul 32×64×16 + gelu, gelu_slope"
    assert len(kernel.stores) == 2


def test_a_squared_error_and_its_gradient_are_one_flat_loop_after_the_product():
    step = training_step(nn.Linear(10, 10), loss_function=functional.mse_loss)
    found = titles(schedule_of(step, normal(10000, 10), normal(10000, 10)))
    assert "matmul 10000×10×10 + add" in found
    assert "subtract, multiply, add, sum 100000" in found


def test_a_total_is_not_cut_into_blocks_of_a_few_vectors():
    first, *_ = schedule_of(lambda x: (x * x).sum(), normal(72, 72)).launches
    assert first.kernel.block_length == 4 * 72

import numpy as np

from lockgrad import nn, optim
from lockgrad.backends.cuda.schedule import BlasCall
from tests.modes import as_step, named, normal
from tests.training_steps import mlp, training_step


def schedule_of(step, *arrays):
    return as_step(step, device="cuda").backend(**named(arrays)).schedule


def test_a_step_is_one_graph_whose_large_products_go_to_cublas():
    schedule = schedule_of(training_step(mlp()), normal(128, 784), np.zeros(128, int))
    assert len(schedule.stages) == 1
    products = [call.shape for call in schedule.calls if isinstance(call, BlasCall)]
    assert [(each.n, each.m, each.k) for each in products] == [(128, 256, 784), (784, 256, 128)]
    assert len(schedule.calls) <= 30


def test_a_table_that_the_host_updates_takes_no_room_on_the_gpu():
    model = nn.Sequential(nn.Embedding(10**7, 8, sparse=True), nn.Linear(8, 4))
    step = training_step(model, optim.Adam(model, lazy_mode=True, target="cpu"))
    schedule = schedule_of(step, np.arange(64), np.zeros(64, int))
    large = [tensor for tensor in schedule.plan.graph.states if tensor.size >= 10**7]
    assert [tensor.on_host for tensor in large] == [True] * 3
    assert schedule.host_stages
    assert schedule.arena.size < 50_000

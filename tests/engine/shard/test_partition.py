"""Split steps on real ranks, held to one device's results and to their plans' bytes."""

import dataclasses

import numpy as np
import pytest

from tests.engine.shard.jobs import Job, Trainee, check_outcomes, train_each
from tests.engine.shard.random_jobs import draw_jobs
from tests.engine.shard.world import on_ranks
from tests.engine.specs.building import linear
from tests.systems import needs_ranks

slow = pytest.mark.slow


@needs_ranks
@pytest.mark.parametrize(
    ("devices", "mode", "count"),
    [
        (2, "graph", 3),
        *(pytest.param(devices, "graph", 16, marks=slow) for devices in (2, 4, 6, 8)),
        *(pytest.param(devices, "static", 16 // devices, marks=slow) for devices in (2, 4, 6, 8)),
    ],
)
def test_random_networks_with_random_shards_train_as_on_one_device(devices, mode, count):
    jobs = [dataclasses.replace(job, mode=mode) for job in draw_jobs(count, devices, number=count)]
    for job, *outcomes in zip(jobs, *on_ranks(devices, train_each, jobs), strict=True):
        check_outcomes(job, outcomes)


def recurrent_job(**keys):
    generator = np.random.default_rng(0)
    lstm, gru = {"type": "lstm", "hidden": 4, "bidirectional": True}, {"type": "gru", "hidden": 6}
    trees = [{"type": "embedding", "vocab": 7, "dim": 4}, lstm, gru, "flatten", linear(3)]
    data = {"x": generator.integers(0, 7, (12, 5)), "y": generator.integers(0, 3, 12)}
    return Job(trees, data, batch_sizes=(6, 1), **{"strategy": "data", **keys})


def test_a_recurrence_over_a_split_batch_sends_nothing_inside_its_loop():
    plan = Trainee(recurrent_job(), 2).plan()
    assert [(each.kind, each.repeats) for each in plan.collectives] == [("all_reduce", 1)]


@slow
@needs_ranks
def test_recurrences_train_as_on_one_device_however_they_are_split():
    by_gates = {"strategy": "semi_auto", "shards": {"gru_1": [[1, 1, 1], [1, 2]]}, "split_optimizer": True}
    jobs = [recurrent_job(), recurrent_job(mode="static"), recurrent_job(**by_gates)]
    for job, *outcomes in zip(jobs, *on_ranks(2, train_each, jobs), strict=True):
        check_outcomes(job, outcomes)

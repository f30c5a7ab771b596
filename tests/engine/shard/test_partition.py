"""Split steps on real ranks, held to one device's results and to their plans' bytes."""

import dataclasses

import pytest

from tests.engine.shard.jobs import check_outcomes, train_each
from tests.engine.shard.random_jobs import draw_jobs
from tests.engine.shard.world import on_ranks

slow = pytest.mark.slow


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

"""Split steps on real ranks, held to one device's results and to their plans' bytes."""

import dataclasses

import pytest

from tests.engine.shard.jobs import check_outcomes, train_each
from tests.engine.shard.random_jobs import draw_jobs
from tests.engine.shard.world import on_ranks

slow = pytest.mark.slow
MANY = 16


@pytest.mark.parametrize(
    ("devices", "mode", "count"),
    [
        (2, "graph", 3),
        *(pytest.param(devices, "graph", MANY, marks=slow) for devices in (2, 4, 6, 8)),
        *(pytest.param(devices, "static", 16 // devices, marks=slow) for devices in (2, 4, 6, 8)),
    ],
)
def test_random_networks_with_random_shards_train_as_on_one_device(devices, mode, count):
    jobs = [dataclasses.replace(job, mode=mode) for job in draw_jobs(count, devices, number=count)]
    if count >= MANY:
        by_hand = repr([job for job in jobs if job.shards and job.strategy != "data"])
        assert all(word in by_hand for word in ("dropout", "batch_norm", "lamb", "global_norm"))
    for job, *outcomes in zip(jobs, *on_ranks(devices, train_each, jobs), strict=True):
        check_outcomes(job, outcomes)

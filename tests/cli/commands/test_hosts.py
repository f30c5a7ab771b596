"""A job whose ranks are on two hosts, and share no memory."""

import numpy as np
import pytest

from tests.cli.commands.hosts import two_hosts
from tests.jobs import linear, regression_rows, run, sets, write_job
from tests.ranks import assert_close_runs, on, write_uneven_job
from tests.trained_runs import printed_json

pytestmark = pytest.mark.slow


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as both:
        yield both


def test_a_job_across_two_hosts_matches_one_device(hosts, tmp_path):
    job, folder = write_uneven_job(tmp_path), tmp_path / "run"
    split = ["mode=static", on(4, "semi_auto"), "network.layers.0.shard=[[2, 1], [1, 2]]"]
    hosts.trainer(4, "run", job, "--out", folder, *sets(*split))
    assert_close_runs(folder, run(job, out="alone"))


@pytest.mark.parametrize(
    "split", [[on(2)], [on(2, "semi_auto", split_optimizer=True), "network.layers.2.shard=[[1, 2], [2, 1]]"]]
)
def test_a_step_sends_the_bytes_that_plan_says(hosts, tmp_path, split):
    layers = [linear(512), "tanh", linear(512), "tanh", linear(256), linear(1)]
    job = write_job(tmp_path, regression_rows(256), data={"batch_size": 256}, layers=layers, mode="static")

    def sent_in(steps):
        before = hosts.bytes_sent()
        hosts.trainer(2, "run", job, "--out", tmp_path / str(steps), *sets(*split, f"train.steps={steps}"))
        return np.subtract(hosts.bytes_sent(), before)

    # Starting and saving cost the same in both runs.
    measured = max(sent_in(21) - sent_in(1)) / 20
    planned = printed_json("plan", job, *sets(*split))["bytes_per_step"]
    assert planned > 500_000
    assert planned <= measured <= 1.05 * planned  # The rest is headers and acknowledgements.

import os

import pytest

from lockgrad_cli.init.examples import find_example
from tests.cli.compare.faults import compared
from tests.jobs import trainer
from tests.ranks import descendants, on, state_of, write_uneven_job
from tests.systems import needs_ranks

pytestmark = [pytest.mark.slow, needs_ranks]


def test_either_side_may_run_on_ranks_which_end_with_the_comparison(tmp_path):
    job, before = write_uneven_job(tmp_path, dtype="float32", mode="static"), descendants(os.getpid())
    comparison = compared(job, sides=(on(2, split_optimizer=True), on(3)))
    assert comparison.agree and comparison.steps == 6 and not comparison.same_bits
    assert not any(state_of(each) for each in descendants(os.getpid()) if each not in before)


def test_a_difference_is_located_within_a_split_step(tmp_path):
    job = write_uneven_job(tmp_path, parallel={"strategy": "data", "devices": 2})
    difference = compared(job, sides=("graph", "network.layers.2=relu")).difference
    assert (difference.step, difference.tensor) == (1, "dropout_1 output")


def test_the_8_device_example_agrees_with_one_device():
    assert "Agree" in trainer("compare", "static", "parallel=null", find_example("sharded"), "--steps", 10)


def test_under_a_launcher_it_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "starts its own ranks" in trainer(
        "compare", "graph", on(2), write_uneven_job(tmp_path), exit_code=2
    )

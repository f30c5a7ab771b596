"""`trainer plan`. `test_hosts.py` holds its bytes to those that cross a real link."""

import sys
import tracemalloc

import pytest

from lockgrad_cli.init.examples import find_example
from tests.jobs import linear, regression_rows, sets, trainer, write_job
from tests.ranks import on
from tests.trained_runs import printed, printed_json

WIDE = [linear(4096, name="up"), "relu", linear(4096, name="down"), linear(1)]


def planned(job, *overrides):
    return printed_json("plan", job, *sets(*overrides))


def shards(plan):
    return {layer["name"]: layer["shard"] for layer in plan["layers"]}


@pytest.fixture(autouse=True)
def without_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)


def test_the_example_keeps_its_shards_and_the_tables_say_what_the_json_says():
    plan, (tables, _) = planned(find_example("sharded")), printed("plan", find_example("sharded"))
    assert shards(plan).items() >= {"stem": [[2, 4], [4, 1]], "rows": [[8, 1]]}.items()
    assert plan["tensors"]["stem.weight"] == [4, 1]
    rows = [line.split() for line in tables.splitlines()]
    kinds = {each["kind"] for each in plan["collectives"]}
    sent = [(row[0], int(row[3].replace(",", ""))) for row in rows if row and row[0] in kinds]
    assert sent == [(each["kind"], each["bytes"]) for each in plan["collectives"]]
    assert ["stem", "linear", "[[2,", "4],", "[4,", "1]]"] in [row[:6] for row in rows]
    assert f"{plan['bytes_per_step']:,}" in tables


def test_data_parallelism_sends_each_gradient_round_a_ring_and_may_split_the_optimizer(tmp_path):
    job = write_job(tmp_path, layers=[linear(400), linear(400), linear(1)])
    size = 4 * (4 * 400 + 401 * 400 + 401)
    whole, split = planned(job, on(4)), planned(job, on(4, split_optimizer=True))
    assert whole["parameter_bytes"] == split["parameter_bytes"] == size
    assert whole["bytes_per_step"] == pytest.approx(2 * size * 3 / 4, rel=0.001)
    assert whole["state_bytes"] == pytest.approx(2 * size, rel=0.001)
    assert split["state_bytes"] == pytest.approx(2 * size / 4, rel=0.02)


def test_one_device_sends_nothing(tmp_path):
    job = write_job(tmp_path)
    plan = planned(job)
    assert (plan["bytes_per_step"], plan["collectives"], plan["parameter_bytes"]) == (0, [], 4 * 26)
    assert "sends nothing" in trainer("plan", job)


def test_auto_splits_the_batch_of_a_small_model_and_the_weights_of_a_wide_one(tmp_path):
    small = write_job(
        tmp_path, regression_rows(65536), data={"batch_size": 65536}, layers=[linear(64), linear(1)]
    )
    assert shards(planned(small, on(4, "auto")))["linear_1"] == [[4, 1], [1, 1]]
    wide = shards(planned(write_job(tmp_path, layers=WIDE), on(4, "auto")))
    assert (wide["up"], wide["down"]) == ([[1, 1], [1, 4]], [[1, 4], [4, 1]])


def test_a_job_that_does_not_fit_is_planned_with_a_warning(tmp_path):
    job, cramped = write_job(tmp_path, layers=WIDE), on(4, hardware={"memory_gb": 0.1})
    assert not planned(job, cramped)["fits"]
    assert "does not fit" in printed("plan", job, "--set", cramped)[1]
    assert planned(job, cramped, "parallel.strategy=auto")["fits"]


def test_an_impossible_shard_is_refused(tmp_path):
    job = write_job(tmp_path, layers=[linear(6, name="wide", shard=[[1, 1], [1, 4]]), linear(1)])
    assert "layer `wide`: axis 1" in trainer("plan", job, "--set", on(4, "semi_auto"), exit_code=2)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["data", "auto"])
def test_a_billion_parameters_on_1024_devices_allocate_nothing(tmp_path, strategy):
    layers = [linear(16384), *[linear(16384)] * 4, linear(1)]
    job = write_job(tmp_path, regression_rows(1024), data={"batch_size": 1024}, layers=layers)
    tracemalloc.start()
    try:
        plan = planned(job, on(1024, strategy, hardware={"memory_gb": 1}))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200e6
    assert plan["fits"] == (strategy == "auto")
    assert (plan["parameter_bytes"] > 4e9) == (strategy == "data")

"""`trainer run` and `resume` on ranks that they start themselves."""

import os
import shutil
import signal
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from lockgrad_cli.commands import main
from lockgrad_cli.launcher import local
from tests.jobs import (
    assert_same_run,
    checkpoints_of,
    linear,
    refusal,
    regression_rows,
    run,
    sets,
    summary_of,
    trainer,
    write_gan,
    write_job,
)
from tests.ranks import (
    TRAINER,
    assert_close_runs,
    descendants,
    on,
    ranks_under,
    started,
    state_of,
    wait_for_steps,
    wait_until,
    write_endless_job,
    write_uneven_job,
)
from tests.systems import needs_ranks

pytestmark = needs_ranks

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("mode", "parallel"),
    [
        ("static", on(3)),
        pytest.param("eager", on(3, split_optimizer=True), marks=slow),
        pytest.param("graph", on(2, "auto"), marks=slow),
    ],
)
def test_batches_and_validation_rows_that_the_devices_do_not_divide_train_as_on_one(tmp_path, mode, parallel):
    job = write_uneven_job(tmp_path)
    assert_close_runs(run(job, f"mode={mode}", parallel), run(job, out="alone"))


@slow
@pytest.mark.parametrize("mode", ["graph", "static"])
def test_clipping_and_lamb_count_each_element_of_split_and_whole_parameters_once(tmp_path, mode):
    # A momentum step is proportional to the clipped gradient, which Lamb would scale back up.
    optimizer = {"type": "lamb" if mode == "static" else "momentum", "lr": 0.05}
    job = write_job(
        tmp_path,
        layers=[
            linear(8, shard=[[1, 1], [1, 4]]),
            "tanh",
            linear(6, shard=[[2, 2], [2, 1]]),
            linear(1, shard=[[4, 1], [1, 1]]),
        ],
        optimizer=optimizer | {"grad_clip": {"type": "global_norm", "clip_norm": 0.01}},
        dtype="float64",
    )
    assert_close_runs(run(job, f"mode={mode}", on(4, "semi_auto")), run(job, out="alone"))


@slow
def test_a_gan_with_accumulated_batches_trains_as_on_one_device(tmp_path):
    job = write_gan(tmp_path, data={"validation": 0.2}, train={"steps": 6, "accumulate": 2}, dtype="float64")
    assert_close_runs(run(job, "mode=static", on(2)), run(job, out="alone"))


@slow
def test_accumulated_batches_with_a_branch_a_norm_and_a_split_table_train_as_on_one_device(tmp_path):
    rows = regression_rows(23) | {"ids": np.arange(23) % 6}
    table = {
        "type": "embedding",
        "input": "ids",
        "vocab": 6,
        "dim": 3,
        "sparse": True,
        "shard": [[1], [3, 1]],
    }
    switch = {"type": "switch", "cases": [{"when": "sum(x) > 0", "layers": [linear(6), "dropout"]}]}
    layers = [
        table,
        {"type": "add", "with": "x"},
        linear(6, shard=[[1, 1], [1, 3]]),
        "batch_norm",
        switch,
        linear(1),
    ]
    keys = {"data": {"batch_size": 2}, "train": {"steps": 4, "accumulate": 4}, "optimizer": "momentum"}
    job = write_job(tmp_path, rows, layers=layers, dtype="float64", **keys)
    split = run(job, "mode=static", on(3, "semi_auto"), "parallel.split_optimizer=true")
    assert_close_runs(split, run(job, out="alone"))


@slow
def test_a_checkpoint_from_8_devices_resumes_on_1_2_and_4(tmp_path):
    job = write_uneven_job(tmp_path)
    cuts = ["network.layers.0.shard=[[2, 1], [1, 4]]", "network.layers.4.shard=[[1, 8], [8, 1]]"]
    no_cuts = [cut.partition("=")[0] + "=null" for cut in cuts]
    folder = run(job, on(8, "semi_auto"), *cuts, "train.steps=3")
    for steps, changes in [
        (6, ["parallel=null"]),
        (9, [on(2, split_optimizer=True)]),
        (12, [on(4, "semi_auto"), no_cuts[0], "network.layers.4.shard=[[2, 2], [2, 1]]"]),
    ]:
        first = tmp_path / f"until {steps}"
        shutil.copytree(folder, first)
        trainer("resume", first, *sets(f"train.steps={steps}", *changes))
        assert_close_runs(first, run(job, f"train.steps={steps}", out=f"alone until {steps}"))


@slow
def test_a_resume_on_as_many_devices_keeps_every_bit(tmp_path):
    job = write_uneven_job(tmp_path, dtype="float32", parallel={"strategy": "data", "devices": 4})
    folder = run(job, "train.steps=3")
    trainer("resume", folder, "--set", "train.steps=9")
    assert_same_run(folder, run(job, "train.steps=9", out="unbroken"))


def assert_resumes(job, folder):
    length = f"train.steps={max(checkpoints_of(folder)) + 5}"
    trainer("resume", folder, "--set", length)
    assert_same_run(folder, run(job, length, "checkpoint.every_steps=null", out="unbroken"))


@slow
@pytest.mark.parametrize("whom", ["the command", "every process"])
def test_a_signal_saves_a_checkpoint_and_stops_every_rank(tmp_path, whom):
    job, folder = write_endless_job(tmp_path), tmp_path / "run"
    # A terminal signals the command. A batch system signals all that it has started too.
    number = signal.SIGINT if whom == "the command" else signal.SIGTERM
    with started(*TRAINER, "run", job, "--out", folder) as process:
        wait_for_steps(process, folder)
        others = descendants(process.pid)
        for each in [process.pid, *(others if whom == "every process" else [])]:
            os.kill(each, number)
        output, errors = process.communicate()
    assert (process.returncode, errors) == (128 + number, "")
    assert output.count("trainer resume") == 1
    assert len(others) == 3
    assert not any(map(state_of, others))
    summary = summary_of(folder)
    assert (summary["status"], summary["steps"]) == ("interrupted", max(checkpoints_of(folder)))
    if whom == "the command":
        assert_resumes(job, folder)


@slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_dies_ends_the_job_which_resumes(tmp_path, rank):
    job, folder = write_endless_job(tmp_path), tmp_path / "run"
    with started(*TRAINER, "run", job, "--out", folder) as process:
        wait_for_steps(process, folder)
        others = descendants(process.pid)
        os.kill(ranks_under(process.pid)[rank], signal.SIGKILL)
        _, errors = process.communicate(timeout=30)
    assert process.returncode == 1
    assert errors.count("\n") == 1
    assert f"rank {rank} of 2 died" in errors
    assert not any(map(state_of, others))
    assert summary_of(folder)["status"] == "failed"
    assert_resumes(job, folder)


@slow
def test_ranks_are_suspended_with_the_command_and_do_not_outlive_it(tmp_path):
    folder = tmp_path / "run"
    with started(*TRAINER, "run", write_endless_job(tmp_path), "--out", folder) as process:
        wait_for_steps(process, folder)
        everyone = [process.pid, *descendants(process.pid)]
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: set(map(state_of, everyone)) == {"stopped"})
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: "stopped" not in set(map(state_of, everyone)))
        process.kill()
        wait_until(lambda: not any(map(state_of, everyone)))


@slow
@pytest.mark.parametrize("mode", ["graph", "static"])
def test_a_bad_id_in_one_ranks_rows_is_named(tmp_path, mode):
    ids = np.arange(16) % 5
    ids[15] = 77
    layers = [{"type": "embedding", "vocab": 5, "dim": 4}, linear(1)]
    job = write_job(tmp_path, {"x": ids, "y": np.ones(16, np.float32)}, layers=layers, mode=mode)
    alone = CliRunner().invoke(main, ["run", str(job), "--out", str(tmp_path / "alone")])
    message = trainer("run", job, "--out", tmp_path / "run", "--set", on(2), exit_code=alone.exit_code)
    assert "77" in alone.stderr
    assert alone.stderr.removeprefix("Error: ") in message


@slow
def test_a_loss_that_diverges_is_reported_once_and_the_last_good_checkpoint_stays(tmp_path):
    job = write_job(
        tmp_path,
        layers=[linear(1)],
        optimizer={"type": "sgd", "lr": 1e4},
        train={"steps": 50},
        checkpoint={"every_steps": 2},
    )
    message = trainer("run", job, "--out", tmp_path / "run", "--set", on(2), exit_code=1)
    alone = run(job, out="alone", exit_code=1)
    assert message.count("Error: " + summary_of(alone)["reason"]) == 1
    assert checkpoints_of(tmp_path / "run").keys() == checkpoints_of(alone).keys()


@slow
def test_a_sweep_runs_each_trial_on_its_own_ranks(tmp_path):
    trainer(
        "sweep",
        write_uneven_job(tmp_path),
        "--set",
        on(1),
        "--grid",
        "parallel.devices=1,2",
        "--out",
        tmp_path / "sweep",
    )
    assert_close_runs(*(path.parent for path in tmp_path.glob("sweep/*/summary.json")))


class TestRefusals:
    @pytest.fixture(autouse=True)
    def no_rank_starts(self, monkeypatch):
        monkeypatch.setattr(local, "LocalRanks", None)

    @pytest.mark.parametrize(
        ("shard", "words"),
        [
            ([[1, 1], [1, 4]], ["wide", "axis 1", "6", "4"]),
            ([[3, 1], [1, 1]], ["wide", "3", "4"]),
            ([[8, 1], [1, 1]], ["wide", "8", "4"]),
            ([[2, 1]], ["for the input and one for the weight"]),
        ],
    )
    def test_an_impossible_shard_names_the_layer_and_the_sizes(self, tmp_path, shard, words):
        job = write_job(tmp_path, layers=[linear(6, name="wide", shard=shard), linear(1)])
        message = refusal(job, on(4, "semi_auto")).partition("network.layers.0.shard")[2]
        assert all(word in message for word in words), message

    def test_ranks_that_together_do_not_fit_the_machine(self, tmp_path):
        assert "of memory on each of 1,048,576 ranks" in refusal(write_job(tmp_path), on(2**20))

    def test_a_missing_extra_gives_the_install_command(self, tmp_path, monkeypatch):
        monkeypatch.setitem(sys.modules, "mpi4py", None)
        assert 'pip install ".[mpi]"' in refusal(write_job(tmp_path), on(2))

    def test_tasks_that_srun_started_without_mpi(self, tmp_path, monkeypatch):
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
        assert "srun --mpi=pmi2" in refusal(write_job(tmp_path), on(2))

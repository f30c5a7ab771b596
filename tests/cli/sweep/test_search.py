"""`sweep --trials`, and commands that are given a sweep's folder."""

import csv
import json
import math
import os
import signal
import statistics
from pathlib import Path

import pytest

from lockgrad_cli import load_run
from lockgrad_cli.config import load_config
from lockgrad_cli.launcher.sweep import TrialRunner
from tests.cli.sweep.jobs import small_job
from tests.jobs import assert_same_run, summary_of, trainer
from tests.systems import needs_fork

RATE = ["--range", "optimizer.lr=1e-5..0.3"]


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_job(tmp_path)


def search(trials, *options, out="out", exit_code=0):
    return trainer("sweep", "job.yaml", "--trials", trials, *options, "--out", out, exit_code=exit_code)


def rows(out="out"):
    with Path(out, "results.csv").open(encoding="utf-8", newline="") as file:
        return [row | {"train_seconds": None} for row in csv.DictReader(file)]


def test_a_search_homes_in_prunes_laggards_and_its_folder_stands_for_the_winner():
    output = search(16, *RATE, "--range", "data.batch_size=4..8")
    found = rows()
    done, pruned = ([row for row in found if row["status"] == state] for state in ("done", "pruned"))
    assert found == done + pruned and len(found) == 16 and pruned and "pruned" in output
    assert float(done[0]["score"]) == min(float(row["score"]) for row in found)
    for row in found:
        folder = Path("out", row["run"])
        config, summary = load_config(folder / "config.yaml"), summary_of(folder)
        assert config.optimizer.learning_rate == float(row["optimizer.lr"])
        assert config.data.batch_size == int(row["data.batch_size"])
        assert (summary["steps"] < summary["total_steps"]) == (summary["status"] == "pruned")
    rates = [float(row["optimizer.lr"]) for row in sorted(found, key=lambda row: row["run"])]
    sevenths = [int(7 * math.log(rate / 1e-5) / math.log(0.3 / 1e-5)) for rate in rates[:7]]
    assert sorted(sevenths) == list(range(7))
    assert statistics.median(rates[8:]) > statistics.median(rates[:7])

    winner = Path("out", done[0]["run"])
    assert f"uses its best run: {winner}" in trainer("predict", "out", "data.npz", "--out", "sweep.csv")
    trainer("predict", winner, "data.npz", "--out", "run.csv")
    assert Path("sweep.csv").read_text() == Path("run.csv").read_text()
    assert load_run("out").predict("data.npz").tolist() == load_run(winner).predict("data.npz").tolist()
    assert "is a sweep" in trainer("resume", "out", exit_code=2)

    laggard = Path("out", pruned[0]["run"])
    trainer("resume", laggard)
    trainer("run", laggard / "config.yaml", "--out", "unpruned")
    assert_same_run(laggard, Path("unpruned"))


@pytest.mark.slow
@needs_fork
def test_a_search_is_the_same_however_it_is_stopped_extended_or_shared_out(monkeypatch):
    search(11, *RATE, "--jobs", 1, out="whole")
    assert "pruned" in {row["status"] for row in rows("whole")}

    def stop_the_seventh(self, chunk):
        if self._trial.name == "trial-007":
            os.kill(os.getppid(), signal.SIGINT)
            self._interrupt.signal_number = signal.SIGINT

    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "stepped", stop_the_seventh)
        assert "the same command finishes" in search(9, *RATE, "--jobs", 1, exit_code=130)
    assert "best run so far" in trainer("eval", "out", "data.npz")
    assert "6 done before" in search(9, *RATE, "--jobs", 4)
    assert "9 done before" in search(11, *RATE, "--jobs", 2)
    assert rows() == rows("whole")
    assert "other ranges" in search(11, "--range", "optimizer.lr=1e-5..0.2", exit_code=2)
    assert "holds another sweep" in trainer("sweep", "job.yaml", "--seeds", 2, "--out", "out", exit_code=2)


def test_a_small_space_is_tried_once_and_settings_that_do_not_fit_fail_alone():
    # The check before the search pairs the first choices and the second ones, and both pairs fit.
    options = [
        "--range",
        "scheduler=null,{type: step_decay, step_size: 3}",
        "--range",
        "scheduler.gamma=null,0.5",
    ]
    assert "only 4 combinations" in search(9, *options)
    found = {(row["scheduler"] == "null", row["scheduler.gamma"]): row for row in rows()}
    assert len(found) == 4 and "scheduler.type" in found.pop((True, "0.5"))["reason"]
    assert {row["status"] for row in found.values()} == {"done"}


def test_the_key_decides_whether_numbers_are_whole_and_bad_ends_are_refused_first():
    options = ["--range=optimizer.weight_decay=0..1", "--range=train.steps=1e1..1e2", "--optimizers=sgd,adam"]
    assert json.loads(search(3, *options, "--dry-run", "--json"))["ranges"] == {
        "--optimizers": ["sgd", "adam"],
        "optimizer.weight_decay": {"low": 0, "high": 1, "log": False, "whole": False},
        "train.steps": {"low": 10, "high": 100, "log": True, "whole": True},
    }
    for option, message in (("optimizer.lrr=1..2", "optimizer.lrr"), ("data.batch_size=0..8", "batch_size")):
        assert message in search(3, "--range", option, exit_code=2)
    assert "--range optimizer.lr replaces it" in search(3, *RATE, "--set", "optimizer.lr=1", exit_code=2)
    assert not Path("out").exists()


def test_a_grid_over_seeds_stands_for_the_best_run_of_its_best_setting():
    options = ["--grid", "optimizer.lr=0.01,0.1", "--seeds", 2, "--out", "out", "--json"]
    best = json.loads(trainer("sweep", "job.yaml", *options))["best"]
    assert f"best run: out/{best}" in trainer("show", "out")
    trainer("sweep", "job.yaml", "--grid", "optimizer.lr=1e9", "--out", "failed", exit_code=1)
    assert "no run of the sweep" in trainer("predict", "failed", "data.npz", exit_code=2)

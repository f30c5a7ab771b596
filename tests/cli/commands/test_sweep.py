import csv
import json
import os
import signal
import statistics
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lockgrad_cli.commands import main
from lockgrad_cli.config import load_config
from lockgrad_cli.launcher.sweep import TrialRunner
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.lock import FolderLock
from tests.cli.sweep.jobs import small_job
from tests.jobs import assert_same_run, regression_rows, trainer
from tests.systems import needs_fork

RATES = ["--grid", "optimizer.lr=0.01,1e9,0.1"]


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_job(tmp_path)


def sweep(*options, out="out", code=0):
    result = CliRunner().invoke(main, ["sweep", "job.yaml", *options, *(["--out", out] if out else [])])
    assert result.exit_code == code, result.output
    return result


def rows(out="out"):
    with Path(out, "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(name):
    return [row[name] for row in rows()]


def test_runs_are_ranked_and_one_that_diverges_is_listed_last():
    output = sweep(*RATES).stdout
    assert [(row["rank"], row["optimizer.lr"], row["status"]) for row in rows()] == [
        ("1", "0.1", "done"),
        ("2", "0.01", "done"),
        ("3", "1e9", "failed"),
    ]
    best = rows()[0]
    assert (best["scheduler"], best["optimizer"]) == ("none", "sgd")
    assert float(best["val_loss"]) == RunFolder.open(Path("out", best["run"])).read_summary().best["val_loss"]
    assert "at step" in rows()[2]["reason"]
    assert f"config   {Path('out/lr=0.1/config.yaml')}" in output


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_a_sweeps_run_is_the_run_that_its_config_gives(mode):
    sweep("--schedulers", "one_cycle_lr,step_decay", "--set", f"mode={mode}")
    assert load_config(Path("out/step_decay/config.yaml")).threads == "auto"
    trainer("run", "out/step_decay/config.yaml", "--out", "alone")
    assert_same_run(Path("alone"), Path("out/step_decay"))


def test_without_validation_the_late_loss_ranks():
    assert "late loss" in sweep("--optimizers", "adadelta,sgd", "--set", "data.validation=null").stdout
    lines = map(json.loads, Path("out/sgd/metrics.jsonl").read_text().splitlines())
    assert column("optimizer") == ["sgd", "adadelta"]
    assert float(column("score")[0]) == pytest.approx(statistics.mean([line["loss"] for line in lines][-3:]))


def test_a_run_that_overfits_is_ranked_by_the_weights_that_predict_uses():
    # The schedule climbs to a rate that spoils the weights, after the quickest start of all.
    spoiled = "{type: piecewise_decay, boundaries: [16], values: [0.1, 4]}"
    output = sweep("--grid", f"scheduler=null,{spoiled}", "--set", "optimizer.lr=0.01").stdout
    first, second = (RunFolder.open(Path("out", name)).read_summary() for name in column("run"))
    assert first.best["val_loss"] < second.best["val_loss"] < first.final["val_loss"]
    assert column("scheduler") == [spoiled, "null"] and "✓ best: scheduler={type" in output
    for name, key in (("score", "val_loss"), ("val_rmse", "val_rmse"), ("best_step", "step")):
        assert float(column(name)[0]) == first.best[key]
    listed = {run["score"] for run in json.loads(trainer("runs", "out", "--json"))}
    assert listed == {first.best["val_loss"], second.best["val_loss"]}


@pytest.mark.parametrize(
    ("grid", "metric"),
    [
        (["loss=mse,huber,mae"], "val_rmse"),
        (["loss={type: huber, delta: 0.01},huber"], "val_rmse"),
        (["loss=mse,huber,mae", "--set", "data.validation=null"], "train_rmse"),
        (["data.validation=0.2,null"], "train_rmse"),
    ],
)
def test_losses_of_different_units_are_ranked_by_a_metric_that_they_share(grid, metric):
    printed = json.loads(sweep("--grid", *grid, "--json").stdout)
    scores = [run["score"] for run in printed["runs"]]
    assert printed["metric"] == metric and scores == sorted(scores) == list(map(float, column(metric)))
    trainer("report", "out")
    page = Path("report.html").read_text()
    assert sorted(column("run"), key=lambda name: page.index(f'"row">{name}<')) == column("run")


def test_a_run_with_no_validation_is_measured_as_eval_would():
    sweep("--grid", "loss=mse,mae", "--set", "data.validation=null")
    measured = json.loads(
        CliRunner().invoke(main, ["eval", f"out/{column('run')[0]}", "data.npz", "--json"]).stdout
    )
    assert float(column("train_rmse")[0]) == pytest.approx(measured["rmse"])


def test_runs_that_share_no_metric_are_refused():
    assert "share no other metric" in sweep("--grid", "loss=mean,sum", code=2).stderr
    assert not Path("out").exists()


def test_a_winner_that_does_not_beat_the_baseline_gets_no_tick():
    rows = regression_rows(40)
    np.savez("data.npz", x=rows["x"], y=rows["y"] + 100)
    output = sweep("--grid", "optimizer.lr=1e-4,1e-5").stdout
    assert "✓" not in output and "but no better than the baseline" in output
    assert column("beats_baseline") == ["False", "False"]
    assert float(column("baseline")[0]) < float(column("val_rmse")[0])


def test_a_users_own_results_file_is_replaced_only_by_force():
    sweep("--optimizers", "sgd")
    Path("out/results.csv").write_text("my,notes\n")
    assert "--force" in sweep("--optimizers", "sgd", code=2).stderr
    assert Path("out/results.csv").read_text() == "my,notes\n"
    sweep("--optimizers", "sgd", "--force")
    assert column("status") == ["done"]


def test_a_warning_of_check_is_shown_once():
    layers = "network.layers=[{type: reshape, input: y, shape: [1]}, {type: linear, out: 1}]"
    assert sweep("--optimizers", "sgd,adam", "--set", layers).stderr.count("reads the target") == 1


def test_seeds_give_a_mean_and_a_spread():
    assert "mean ± std of 3 seeds" in sweep("--seeds", "3").stdout
    losses = list(map(float, column("val_loss")))
    assert sorted(column("seed")) == ["0", "1", "2"] and losses == sorted(set(losses))
    assert float(column("score_mean")[0]) == statistics.mean(losses)
    assert float(column("score_std")[0]) == statistics.stdev(losses)


def test_a_sweep_in_which_no_run_finishes_fails():
    assert "no run of the sweep finished" in sweep("--grid", "optimizer.lr=1e9", code=1).stderr
    assert column("status") == ["failed"]


@needs_fork
def test_a_run_whose_process_dies_stops_no_other_and_is_tried_again(monkeypatch):
    def die(worker, name, step, total_steps):
        if worker._trial.label == "adam":
            os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "started", die)
        sweep("--optimizers", "adam,sgd")
    assert column("status") == ["done", "failed"] and "signal" in column("reason")[1]
    assert RunFolder.open(Path("out/adam")).read_summary().status == "failed"
    sweep("--optimizers", "adam,sgd")
    assert column("status") == ["done", "done"]


@needs_fork
def test_the_same_command_finishes_an_interrupted_sweep_to_the_same_bits(monkeypatch):
    def interrupt_the_sweep(worker, step, metrics):
        if worker._trial.label == "adam" and step == 8:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            os.kill(os.getppid(), signal.SIGINT)
            signal.raise_signal(signal.sigwait([signal.SIGTERM]))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    options = ["--optimizers", "sgd,adam,lamb", "--jobs", "1"]
    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "validated", interrupt_the_sweep)
        sweep(*options, out=None, code=130)
    (folder,) = Path("runs").iterdir()
    assert [(row["status"], row["steps"]) for row in rows(folder)] == [
        ("done", "20"),
        ("interrupted", "8"),
        ("pending", "0"),
    ]
    untouched = (folder / "sgd" / "summary.json").stat().st_mtime_ns
    assert "1 done before" in sweep(*options, out=None).stdout
    assert (folder / "sgd" / "summary.json").stat().st_mtime_ns == untouched
    sweep(*options)
    for name in ("adam/metrics.jsonl", "adam/model.safetensors", "adam/config.yaml"):
        assert (folder / name).read_bytes() == Path("out", name).read_bytes()


def test_a_sweep_may_grow_but_not_become_another():
    sweep("--optimizers", "sgd")
    assert "1 done before" in sweep("--optimizers", "adam,sgd").stdout
    before = rows()
    assert "its run adam is not part" in sweep("--optimizers", "sgd", code=2).stderr
    assert "has another config" in sweep("--optimizers", "adam,sgd", "--set", "seed=1", code=2).stderr
    assert rows() == before


def test_a_folder_that_is_occupied_or_in_use_is_refused():
    assert "holds no sweep" in sweep(*RATES, out=".", code=2).stderr
    Path("out").mkdir()
    lock = FolderLock(Path("out"))
    assert "in use" in sweep(*RATES, code=2).stderr
    lock.release()


def test_results_are_safe_in_a_spreadsheet_and_keep_a_swept_loss_apart_from_the_metric():
    sweep("--grid", "name==1+1", "--grid", "loss=mae")
    assert (column("name"), column("loss")) == (["'=1+1"], ["mae"])
    assert float(column("final_loss")[0]) > 0


def test_json_is_all_of_the_output():
    printed = json.loads(sweep(*RATES, "--json").stdout)
    assert (printed["folder"], printed["best"]) == ("out", "lr=0.1")
    assert [run["run"] for run in printed["runs"]] == column("run")


def test_a_dry_run_plots_every_schedule_and_writes_nothing():
    output = sweep("--schedulers", "all", "--dry-run").stdout
    assert output.count("┌") == 16 and "16 runs: 320 steps" in output
    assert not Path("out").exists()


def test_a_run_that_was_resumed_with_other_settings_is_refused_until_it_is_moved_out():
    options = ["--schedulers", "step_decay", "--grid", "optimizer.lr=0.1"]
    sweep(*options)
    sweep(*options)
    folder = Path("out", column("run")[0])
    trainer("resume", folder, "--set=train.epochs=6", "--set=optimizer.lr=0.01")
    assert "another `optimizer.learning_rate`" in sweep(*options, code=2).output
    folder.rename("kept")
    sweep(*options)


def test_runs_lists_a_sweep_of_losses_by_the_metric_that_they_share():
    sweep("--grid", "loss=mse,mae")
    heading = trainer("runs", "out").splitlines()[0].split()
    assert heading[3] == "val_rmse" and "val_loss" not in heading

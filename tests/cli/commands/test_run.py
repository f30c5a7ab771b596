import json
import statistics
from itertools import accumulate

import pytest

from lockgrad.version import __version__
from lockgrad_cli.display.progress import PlainProgress
from lockgrad_cli.runs import formatting
from tests.jobs import assert_same_run, column, linear, log_of, refusal, run, summary_of, trainer, write_job


def test_a_run_fills_a_new_folder_under_runs_and_says_where(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = trainer("run", write_job(tmp_path, data={"validation": 0.2}, mode=None).name)
    (folder,) = (tmp_path / "runs").iterdir()
    assert str(folder.relative_to(tmp_path)) in output
    assert "val_rmse" in output
    assert "\x1b" not in output
    names = {
        "config.yaml",
        "metrics.jsonl",
        "summary.json",
        "model.safetensors",
        "best.safetensors",
        "checkpoints",
    }
    assert names <= {path.name for path in folder.iterdir()}


def test_the_summary_tells_how_the_run_went(tmp_path):
    folder = run(write_job(tmp_path, data={"validation": 0.2}))
    summary, (*_, step, validation) = summary_of(folder), log_of(folder)
    assert (summary["format"], summary["status"], summary["steps"]) == (2, "done", 6)
    assert summary["final"] == {
        name: value for name, value in (step | validation).items() if name not in ("step", "epoch")
    }
    assert summary["train_seconds"] > 0
    assert summary["compile_seconds"] > 0
    assert summary["versions"]["lockgrad"] == __version__
    assert summary["data_fingerprint"]


def test_the_final_loss_is_the_mean_that_the_progress_line_showed(tmp_path):
    output = trainer("run", write_job(tmp_path, train={"steps": 60}), "--out", tmp_path / "run")
    mean = formatting.number(statistics.mean(column(tmp_path / "run", "loss")[-6:]))
    assert f"step 60/60  epoch 20  loss {mean} " in output and f"final     loss {mean} " in output


def test_every_warning_of_check_is_shown(tmp_path):
    job = write_job(tmp_path, layers=[{"type": "reshape", "input": "y", "shape": [1]}, linear(1)])
    warnings = json.loads(trainer("check", job, "--json"))["warnings"]
    output = trainer("run", job, "--out", tmp_path / "run")
    assert warnings and all(f"Warning: {warning}" in output for warning in warnings)


def test_the_summary_of_a_run_under_way_describes_its_best_weights(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        PlainProgress, "validated", lambda *_: seen.append(summary_of(tmp_path / "run")["best"])
    )
    folder = run(write_job(tmp_path, data={"validation": 0.2}))
    assert [best["val_loss"] for best in seen] == list(accumulate(column(folder, "val_loss"), min))


def test_the_saved_config_gives_the_same_run_again(tmp_path):
    folder = run(write_job(tmp_path, scheduler="cosine_annealing_decay"), "seed=4", "train.epochs=3")
    assert "T_max: 9" in (folder / "config.yaml").read_text()
    assert_same_run(run(folder / "config.yaml", out="again"), folder)


def test_an_empty_folder_is_taken_and_one_that_holds_anything_is_refused(tmp_path):
    job = write_job(tmp_path)
    (tmp_path / "run").mkdir()
    summary = (run(job) / "summary.json").read_text()
    assert "trainer resume" in trainer("run", job, "--out", tmp_path / "run", exit_code=2)
    assert "not empty" in trainer("run", job, "--out", tmp_path, exit_code=2)
    assert summary_of(tmp_path / "run") == json.loads(summary)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("optimizer.learnig_rate=1", "did you mean `learning_rate`"),
        ("data.path=absent.npz", "absent.npz"),
        ("network.init_from=absent.safetensors", "absent.safetensors"),
        ("network.layers.2.out=4", "network.layers.2"),
        ("scheduler={type: lambda_decay, lr_lambda: 2 - x}", "scheduler"),
        ("no_equals_sign", "KEY=VALUE"),
    ],
)
def test_a_bad_job_is_refused_before_a_folder_is_made(tmp_path, override, words):
    assert words in refusal(write_job(tmp_path), override)


def test_a_missing_job_or_run_is_named(tmp_path):
    assert "absent.yaml" in trainer("run", tmp_path / "absent.yaml", exit_code=2)
    assert "not a run folder" in trainer("resume", tmp_path, exit_code=2)

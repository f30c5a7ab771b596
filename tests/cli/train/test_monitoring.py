import numpy as np
import pytest

from tests.jobs import (
    assert_same_run,
    column,
    linear,
    log_of,
    refusal,
    run,
    sets,
    summary_of,
    trainer,
    write_gan,
    write_job,
)
from tests.trained_runs import printed_json, records, write_shop_job

EVERY_STEP = {"steps": 12, "validate_every": 1}


def noisy_job(folder, loss="binary_cross_entropy", held_out=None):
    """A job whose rate is so high that each metric peaks at another step."""
    generator = np.random.default_rng(0)
    x = generator.standard_normal((120, 3), dtype=np.float32)
    y = x[:, 0] + generator.standard_t(2, 120).astype(np.float32)
    y = y if loss == "mse" else (y > 0.5).astype(int)
    np.savez(folder / "held_out.npz", x=x[60:], y=y[60:] if held_out is None else held_out)
    data, optimizer = (
        {"validation": {"path": "held_out.npz"}},
        {"type": "sgd", "lr": 0.3 if loss == "mse" else 3},
    )
    arrays = {"x": x[:60], "y": y[:60]}
    return write_job(
        folder, arrays, data=data, layers=[linear(1)], loss=loss, optimizer=optimizer, train=EVERY_STEP
    )


@pytest.mark.parametrize(
    ("name", "best_of", "loss"),
    [
        ("auc", max, "binary_cross_entropy"),
        ("f1", max, "binary_cross_entropy"),
        ("mae", min, "mse"),
        ("r2", max, "mse"),
    ],
)
def test_the_monitored_metric_picks_the_weights_and_judges_the_run(tmp_path, name, best_of, loss):
    folder, logged = run(noisy_job(tmp_path, loss), f"train.monitor={name}"), f"val_{name}"
    values, losses = column(folder, logged), column(folder, "val_loss")
    best = values.index(best_of(values))
    assert summary_of(folder)["best"]["step"] == best + 1
    assert name not in ("auc", "f1") or best != losses.index(min(losses))
    result, shown = printed_json("eval", folder, tmp_path / "held_out.npz"), printed_json("show", folder)
    assert (shown["metric"], shown["score"]) == (logged, result[name]) == (logged, values[best])
    assert shown["baseline"] == {logged: result["baselines"][name]} and shown["beats_baseline"]
    assert trainer("runs", tmp_path).split()[3] == logged


def test_it_stops_early_and_resumes_by_the_monitored_metric(tmp_path):
    job, keys = noisy_job(tmp_path), ("train.monitor=val_auc", "train.early_stopping.patience=3")
    whole = run(job, *keys, "train.steps=50")
    summary = summary_of(whole)
    assert summary["steps"] == summary["best"]["step"] + 3 and "no better val_auc" in summary["reason"]
    parted = run(job, *keys, f"train.steps={summary['steps'] - 1}", out="parted")
    assert "cannot change" in trainer("resume", parted, *sets("train.monitor=f1"), exit_code=2)
    trainer("resume", parted, *sets("train.steps=50"))
    assert_same_run(whole, parted)


@pytest.mark.slow
def test_a_sweep_is_ranked_by_it(tmp_path):
    arguments = "--grid", "optimizer.learning_rate=0.001,0.1,3", "--jobs=1", *sets("train.monitor=auc")
    trainer("sweep", noisy_job(tmp_path), *arguments, "--out", tmp_path / "sweep")
    ranked = records((tmp_path / "sweep" / "results.csv").read_text())
    scores = [float(row["val_auc"]) for row in ranked]
    assert {row["metric"] for row in ranked} == {"val_auc"} and scores == sorted(set(scores), reverse=True)


def test_validation_logs_what_is_listed_or_watched(tmp_path):
    job = noisy_job(tmp_path)
    assert list(log_of(run(job))[-1]) == ["step", "val_loss", "val_accuracy", "val_auc"]
    folder = run(
        job, "train.metrics=[f1]", "scheduler={type: reduce_on_plateau, monitor: val_recall}", out="more"
    )
    assert list(log_of(folder)[-1]) == ["step", "val_loss", "val_accuracy", "val_recall", "val_f1"]


def test_a_gan_may_monitor_one_of_its_losses(tmp_path):
    folder = run(write_gan(tmp_path, data={"validation": 0.3}), "train.monitor=val_g_loss")
    assert summary_of(folder)["best"]["val_g_loss"] == min(column(folder, "val_g_loss"))


def test_a_metric_that_the_job_lacks_or_its_rows_leave_undefined_is_refused(tmp_path):
    job = noisy_job(tmp_path, held_out=np.zeros(60, int))
    assert "val_auc" not in summary_of(run(job))["final"]
    assert "all of one class" in refusal(job, "train.monitor=f1")
    assert "validation gives `val_loss`" in refusal(job, "train.monitor=mae")
    assert "train.metrics" in refusal(job, "train.metrics=[auc, f2]")
    assert "needs validation data" in refusal(job, "train.monitor=auc", "data.validation=null")


def test_one_of_several_targets_may_be_monitored(tmp_path):
    keys = "data.target=[price, kind]", "data.validation=0.3", "train.monitor=r2_price", "train.steps=8"
    folder = run(write_shop_job(tmp_path, "price"), *keys)
    summary = summary_of(folder)
    assert summary["best"]["val_r2_price"] == max(column(folder, "val_r2_price"))
    assert list(summary["baseline"]) == ["val_r2_price"]

import dataclasses

import numpy as np
import pytest

from lockgrad_cli.data import Split
from lockgrad_cli.train import validation
from lockgrad_cli.train.validation import Validator
from tests.jobs import (
    assert_close_weights,
    column,
    each_mode,
    linear,
    log_of,
    refusal,
    regression_rows,
    run,
    summary_of,
    training_of,
    weights_of,
    write_gan,
    write_job,
)

HELD_OUT = {"validation": {"path": "held_out.npz"}}


def outputs(folder, x):
    weights = weights_of(folder)
    return x.astype(np.float64) @ weights["linear_1.weight"] + weights["linear_1.bias"]


@each_mode
def test_each_row_weighs_the_same_and_none_is_dropped_out(tmp_path, mode):
    held_out = regression_rows(1001, seed=1)
    held_out["y"][-1] = 300
    np.savez(tmp_path / "held_out.npz", **held_out)
    job = write_job(tmp_path, data=HELD_OUT | {"batch_size": 1000}, layers=["dropout", linear(1)], loss="mae")
    folder = run(job, f"mode={mode}", "train.steps=2")
    errors = outputs(folder, held_out["x"])[:, 0] - held_out["y"]
    expected = {"step": 2, "val_loss": abs(errors).mean(), "val_rmse": np.sqrt((errors**2).mean())}
    assert log_of(folder)[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("spelling", ["numbers", "column", "weights", "binary"])
def test_accuracy_is_the_share_of_rows_whose_likeliest_class_is_right(tmp_path, spelling):
    x = regression_rows(37)["x"]
    labels = (x[:, 0] > 0).astype(int) if spelling == "binary" else x.argmax(1)
    target = {"column": labels[:, None], "weights": np.eye(3)[labels]}.get(spelling, labels)
    np.savez(tmp_path / "held_out.npz", x=x, y=target)
    loss = "binary_cross_entropy" if spelling == "binary" else "cross_entropy"
    layers = [linear(1 if spelling == "binary" else 3)]
    folder = run(write_job(tmp_path, {"x": x, "y": target}, data=HELD_OUT, layers=layers, loss=loss))
    logits = outputs(folder, x)
    guesses = logits[:, 0] > 0 if spelling == "binary" else logits.argmax(1)
    assert summary_of(folder)["final"]["val_accuracy"] == pytest.approx((guesses == labels).mean(), abs=1e-12)


def test_rmse_is_in_the_targets_own_units(tmp_path):
    prices = 5000 + 300 * regression_rows(40)["y"].astype(np.float64)
    (tmp_path / "prices.csv").write_text(
        "size,price\n" + "".join(f"{n}.5,{p}\n" for n, p in enumerate(prices))
    )
    table = "data={type: table, path: %s, target: price, validation: {path: %s}}" % (
        (tmp_path / "prices.csv",) * 2
    )
    job = write_job(
        tmp_path, layers=[linear(1, bias=False, init="zeros")], optimizer={"type": "sgd", "lr": 0}
    )
    final = summary_of(run(job, table))["final"]
    assert final["val_rmse"] == pytest.approx(prices.std(), rel=1e-5)


@pytest.mark.parametrize("prebatched", [False, True])
def test_a_loss_that_sums_is_given_per_row(tmp_path, prebatched):
    x = regression_rows(20)["x"]
    arrays = {"x": x.reshape(4, 5, 3) if prebatched else x}
    np.savez(tmp_path / "held_out.npz", **arrays)
    folder = run(
        write_job(
            tmp_path, arrays, data=HELD_OUT | {"prebatched": prebatched}, layers=[linear(2)], loss="sum"
        )
    )
    assert log_of(folder)[-1] == pytest.approx(
        {"step": 6, "val_loss": outputs(folder, x).sum() / 20}, rel=1e-5
    )


@each_mode
def test_validating_leaves_training_as_it_would_have_been(tmp_path, mode):
    np.savez(tmp_path / "held_out.npz", **regression_rows(9, seed=1))
    job = write_job(tmp_path, layers=[linear(4), "batch_norm", "dropout", linear(1)], mode=mode)
    validated = run(job, f"data.validation={{path: {tmp_path / 'held_out.npz'}}}", "train.validate_every=1")
    assert len(column(validated, "val_loss")) == 6
    assert_close_weights(validated, run(job, out="plain"), 0)


def test_a_gan_gives_both_its_losses_and_has_no_best(tmp_path):
    job = write_gan(tmp_path, data={"validation": 0.3})
    folder = run(job)
    assert list(log_of(folder)[-1]) == ["step", "val_d_loss", "val_g_loss"]
    assert not (folder / "best.safetensors").exists()
    assert "train.early_stopping: watches `val_loss`" in refusal(job, "train.early_stopping.patience=2")


def job_with(folder, training, held_out, width, loss):
    np.savez(folder / "held_out.npz", x=regression_rows(len(held_out))["x"], y=held_out)
    arrays = {"x": regression_rows(len(training))["x"], "y": training}
    return write_job(folder, arrays, data=HELD_OUT, layers=[linear(width)], loss=loss)


@pytest.mark.parametrize("spelling", ["numbers", "column", "weights", "binary"])
def test_the_commonest_class_is_that_of_the_training_rows(tmp_path, spelling):
    def spelt(labels):
        return {"column": labels[:, None], "weights": np.eye(2)[labels]}.get(spelling, labels)

    width, loss = (1, "binary_cross_entropy") if spelling == "binary" else (2, "cross_entropy")
    job = job_with(tmp_path, spelt(np.array([1, 1, 1, 0, 0])), spelt(np.array([0, 0, 0, 1])), width, loss)
    summary = summary_of(run(job))
    assert (summary["baseline_guess"], summary["baseline"]) == ([1], {"val_accuracy": 0.25})


def test_each_column_of_a_target_has_its_own_mean(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_BLOCK_VALUES", 4)
    training, held_out = np.float32([[0, 10], [1, 20], [5, 60]]), np.float32([[5, 30], [2, 26]])
    summary = summary_of(run(job_with(tmp_path, training, held_out, 2, "mse")))
    assert (summary["baseline_guess"], summary["baseline"]) == ([2, 30], {"val_rmse": 2.5})


def test_a_gan_has_no_baseline(tmp_path):
    summary = summary_of(run(write_gan(tmp_path, data={"validation": 0.3})))
    assert (summary["baseline_guess"], summary["baseline"]) == (None, {})


@pytest.mark.parametrize(("width", "loss"), [(2, "cross_entropy"), (1, "binary_cross_entropy")])
@pytest.mark.parametrize("mode", ["eager", "static"])
def test_a_class_that_training_lacks_is_wrong_for_model_and_baseline(tmp_path, width, loss, mode):
    labels = np.array([0, 0, 0, 1])
    training = training_of(job_with(tmp_path, labels, labels, width, loss), f"mode={mode}")
    weight, bias = training.model.module.parameters()
    weight.assign(np.zeros(weight.shape))
    bias.assign([3.0, 0.0] if width == 2 else [-3.0])
    encoding, known = training.dataset.encoding, training.dataset.validation
    target = np.array([0, -1, -1, 1], known.fields["y"].dtype).reshape(known.fields["y"].shape)
    split = dataclasses.replace(known, fields=known.fields | {"y": target})
    metrics = Validator(training.objective, split, training.step.settings, 8, 0, ["accuracy"]).run()
    losses = [np.log1p(np.exp(-3)), np.log(2), np.log(2), np.log1p(np.exp(3))]
    assert metrics == pytest.approx({"loss": np.mean(losses), "accuracy": 0.25})
    assert validation.baseline_metrics(encoding, [0], Split.whole(split.fields)) == {"accuracy": 0.25}

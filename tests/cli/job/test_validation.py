import numpy as np
import pytest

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

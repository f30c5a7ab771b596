import numpy as np
import pytest

from lockgrad_cli.inference.evaluation import evaluate
from lockgrad_cli.inference.trained import TrainedModel
from tests.jobs import (
    MODES,
    assert_close_weights,
    assert_same_run,
    column,
    log_of,
    refusal,
    regression_rows,
    run,
    sets,
    summary_of,
    trainer,
    write_job,
)

MODEL = """
import lockgrad
from lockgrad import nn
from lockgrad.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        self.layer = nn.Linear({inputs}, {outputs})

    def forward(self, x):
        return self.layer(x)

    def {method}(self, {fields}):
        return {returned}
"""
NOISY = "dict(size=self(x).abs().mean(), loss=F.mse_loss(self(x + lockgrad.randn(x.shape)), y))"


def own_loss_job(folder, returned, arrays=None, *, inputs=3, outputs=1, fields="x, y", method="loss", **keys):
    (folder / "model.py").write_text(MODEL.format(**locals()))
    network = {"type": "python", "factory": "model.py:Net"}
    return write_job(folder, arrays, **{"network": network, "loss": None} | keys)


def predictions(folder, data):
    trainer("predict", folder, folder.parent / data, "--out", out := folder.with_suffix(".csv"))
    return out.read_text()


def test_an_own_loss_trains_as_the_same_loss_in_the_config_does(tmp_path):
    own = run(own_loss_job(tmp_path, "F.mse_loss(self(x), y)"), out="own")
    assert_same_run(own, run(own_loss_job(tmp_path, "0", method="other", loss="mse")))


@pytest.mark.parametrize("width", [3, 4])
def test_a_class_per_pixel_is_scored_and_predicted_as_with_the_loss_in_the_config(tmp_path, width):
    x = np.random.default_rng(0).random((10, 1, 3, width), np.float32)
    arrays, keys = {"x": x, "y": (x[:, 0] * 3).astype(int)}, {"data": {"validation": 0.3}}
    folders = []
    for method, loss in ("loss", None), ("other", "cross_entropy"):
        job = own_loss_job(
            tmp_path, "F.cross_entropy(self(x), y, axis=1)", arrays, method=method, loss=loss, **keys
        )
        source = tmp_path / "model.py"
        source.write_text(source.read_text().replace("Linear(3, 1)", "Conv2d(1, 3, 1)"))
        folders.append(run(job, out=method))
    assert column(folders[0], "val_accuracy") == column(folders[1], "val_accuracy")
    assert predictions(folders[0], "data.npz") == predictions(folders[1], "data.npz")


def test_a_loss_that_reads_padded_rows_must_take_their_mask(tmp_path):
    x = np.tril(np.ones((3, 3), np.float32))
    job = own_loss_job(tmp_path, "self.layer(x).mean()", {"x": x, "y": x[:, 0]}, data={"padding": 0})
    assert "`loss` reads `x`, whose rows are padded" in " ".join(refusal(job).split())


def test_other_entries_are_logged_validated_and_evaluated(tmp_path):
    returned, data = "dict(loss=F.mse_loss(self(x), y), mean=y.mean())", {"validation": {"path": "data.npz"}}
    folder = run(own_loss_job(tmp_path, returned, data=data), "data.batch_size=10", "train.accumulate=3")
    mean = regression_rows(23)["y"].mean()
    assert list(log_of(folder)[0]) == ["step", "epoch", "lr", "mean", "loss"]
    np.testing.assert_allclose(column(folder, "mean") + column(folder, "val_mean"), mean, rtol=1e-5)
    scores = evaluate(TrainedModel.open(folder), tmp_path / "data.npz").metrics
    assert scores["loss"] == pytest.approx(summary_of(folder)["best"]["val_loss"])
    assert scores["mean"] == pytest.approx(mean, rel=1e-5)


def test_each_row_is_validated_with_noise_of_its_own(tmp_path):
    job = own_loss_job(tmp_path, NOISY, dtype="float64", data={"validation": 0.5})
    folders = [run(job, "optimizer.lr=0", f"data.batch_size={size}", out=f"by_{size}") for size in (2, 100)]
    np.testing.assert_allclose(*(column(folder, "val_loss")[0] for folder in folders), rtol=1e-12)


def test_a_number_for_each_row_stands_for_a_row_of_one(tmp_path):
    x = np.linspace(0, 1, 8)
    folder = run(own_loss_job(tmp_path, "self(x).mean()", {"x": x[:, None], "y": x}, inputs=1))
    np.savez(tmp_path / "flat.npz", x=x)
    assert predictions(folder, "flat.npz") == predictions(folder, "data.npz")


def test_its_random_numbers_agree_across_modes_accumulation_and_a_resume(tmp_path):
    job = own_loss_job(tmp_path, NOISY, dtype="float64", data={"validation": 0.3})
    eager, graph, static = (run(job, f"mode={mode}", out=mode) for mode in MODES)
    assert_same_run(graph, eager)
    assert_close_weights(static, eager)
    assert_close_weights(run(job, "data.batch_size=4", "train.accumulate=2", out="parts"), eager)
    trainer("resume", run(job, "train.steps=4"), *sets("train.steps=6"))
    assert_same_run(tmp_path / "run", graph)


@pytest.mark.parametrize(
    ("returned", "fields", "said"),
    [
        ("self(x)", "x", "one number as `loss`, not shape [8, 1]"),
        ("dict(error=self(x).mean())", "x", "the entry `loss`, and this one has `error`"),
        ("dict(loss=self(x).mean(), lr=x.mean())", "x", "another name than 'lr'"),
        ("None", "x", "not NoneType"),
        ("self(x).mean()", "x, label", "`Net.loss` asks for `label`"),
        ("1 / 0", "x", "model.py:14: ZeroDivisionError"),
    ],
)
def test_a_faulty_method_is_refused_by_its_cause(tmp_path, returned, fields, said):
    assert said in " ".join(refusal(own_loss_job(tmp_path, returned, fields=fields)).split())


def test_a_job_needs_exactly_one_loss(tmp_path):
    assert "its own `loss` method" in refusal(own_loss_job(tmp_path, "x.mean()", loss="mse"))
    assert "loss: is missing" in refusal(own_loss_job(tmp_path, "0", method="other"))


def test_a_stored_run_keeps_its_loss_key_beside_a_method_of_that_name(tmp_path):
    job = own_loss_job(tmp_path, "x.mean()", method="other", loss="mse")
    whole, folder = run(job, out="whole"), run(job, "train.steps=3")
    [model] = folder.rglob("model.py")
    model.write_text(model.read_text().replace("other", "loss"))
    trainer("resume", folder, *sets("train.steps=6"))
    assert_same_run(folder, whole)


@pytest.mark.parametrize(
    ("outputs", "returned", "header"),
    [
        (2, "F.cross_entropy(self(x), y)", ["prediction", "probability_0", "probability_1"]),
        (3, "F.cross_entropy(self(x), y)", ["prediction_1", "prediction_2", "prediction_3"]),
        (1, "F.mse_loss(self(x), y)", ["prediction"]),
    ],
)
def test_the_output_is_read_as_classes_if_it_has_one_number_for_each(tmp_path, outputs, returned, header):
    arrays = {"x": regression_rows(8)["x"], "y": np.arange(8) % 2}
    folder = run(own_loss_job(tmp_path, returned, arrays, outputs=outputs))
    assert predictions(folder, "data.npz").splitlines()[0].split(",") == header
    assert ("accuracy" in evaluate(TrainedModel.open(folder), tmp_path / "data.npz").metrics) == (
        outputs == 2
    )


@pytest.mark.parametrize(
    ("spelt", "loss"),
    [(["0", "1"], "binary_cross_entropy_with_logits"), (["no", "yes"], "binary_cross_entropy_with_logits"),
     (["100.5", "200.5", "100.25"], "mse_loss")],
)  # fmt: skip
def test_a_tables_target_reaches_the_method_as_the_same_loss_key_would_give_it(tmp_path, spelt, loss):
    rows = [f"{row % len(spelt) + row / 99},{spelt[row % len(spelt)]}" for row in range(24)]
    (tmp_path / "table.csv").write_text("\n".join(["size,y", *rows]))
    table = f"data={{type: table, path: {tmp_path}/table.csv, target: y}}"
    own = run(own_loss_job(tmp_path, f"F.{loss}(self(x), y)", inputs=1), table, out="own")
    key = loss.removesuffix("_with_logits").removesuffix("_loss")
    keyed = run(own_loss_job(tmp_path, "0", inputs=1, method="other", loss=key), table)
    assert predictions(own, "table.csv") == predictions(keyed, "table.csv")


def test_it_may_take_gradients_in_validation_too(tmp_path):
    slope = "lockgrad.grad(self(x).sum(), [self.layer.bias])[0].sum()"
    job = own_loss_job(
        tmp_path, f"dict(loss=self(x).mean(), slope={slope} / len(x))", data={"validation": 0.3}
    )
    assert set(column(run(job), "val_slope")) == {1}


def test_the_vae_example_learns(tmp_path):
    trainer("init", "vae", "--out", tmp_path / "vae.yaml")
    final = summary_of(folder := run(tmp_path / "vae.yaml", "train.epochs=15", "mode=graph"))["final"]
    pictures = np.load(tmp_path / "data/digits.npz")["x"].reshape(-1, 64)
    mean = pictures.mean(0).clip(1e-6)
    without_a_code = -(mean * np.log(mean) + (1 - mean) * np.log(1 - mean)).sum()
    assert final["val_loss"] < without_a_code - 1
    assert final["val_reconstruction"] < without_a_code - 3
    assert final["val_loss"] == pytest.approx(final["val_reconstruction"] + final["val_kl"])
    trainer("sample", folder, "--out", tmp_path / "samples.csv")
    samples = np.loadtxt(tmp_path / "samples.csv", delimiter=",", skiprows=1)
    assert np.abs(samples.mean(0) - mean).mean() < 0.04
    assert samples.std(0).mean() > pictures.std(0).mean() / 2

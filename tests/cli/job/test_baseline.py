import dataclasses

import numpy as np
import pytest

from lockgrad_cli.data import Split
from lockgrad_cli.job import baseline
from lockgrad_cli.job.validation import Validation
from tests.jobs import linear, regression_rows, run, summary_of, training_of, write_gan, write_job

HELD_OUT = {"validation": {"path": "held_out.npz"}}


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
    monkeypatch.setattr(baseline, "_BLOCK_VALUES", 4)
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
    metrics = Validation(training.config, training.model, encoding, split, training.step.settings).run()
    losses = [np.log1p(np.exp(-3)), np.log(2), np.log(2), np.log1p(np.exp(3))]
    assert metrics == pytest.approx({"loss": np.mean(losses), "accuracy": 0.25})
    assert baseline.baseline_metrics(encoding, [0], Split.whole(split.fields)) == {"accuracy": 0.25}

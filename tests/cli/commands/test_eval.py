import struct

import numpy as np
import pytest

from tests.jobs import linear, regression_rows, run, summary_of, trainer, weights_of, write_gan, write_job
from tests.trained_runs import (
    CLASSES,
    moved_run,
    printed,
    printed_json,
    records,
    shop_columns,
    write_config,
    write_shop_job,
    write_table,
)


def test_the_confusion_matrix_has_a_row_for_each_true_class(tmp_path):
    folder = moved_run(lambda place: write_shop_job(place, "kind"), tmp_path)
    columns = {
        "size": [1, 2, 12, 22, 22],
        "colour": ["red"] * 5,
        "kind": [CLASSES[i] for i in (0, 0, 0, 2, 1)],
    }
    data = write_table(tmp_path / "test.csv", columns)
    result = printed_json("eval", folder, data)
    assert (result["rows"], result["accuracy"], result["classes"]) == (5, pytest.approx(0.6), CLASSES)
    assert result["confusion"] == [[2, 1, 0], [0, 0, 1], [0, 0, 1]]
    text = trainer("eval", folder, data)
    assert "60.00%" in text
    assert ["#1", "-1", "2", "1", "0", "66.7%"] in [line.split() for line in text.splitlines()]


def test_rmse_is_in_the_targets_units_and_each_row_weighs_the_same(tmp_path):
    folder = moved_run(lambda place: write_shop_job(place, "price"), tmp_path)
    columns = shop_columns(33, seed=2)
    columns["price"][-1] += 4000
    data = write_table(tmp_path / "test.csv", columns)
    predicted = [float(row["prediction"]) for row in records(printed("predict", folder, data)[0])]
    result = printed_json("eval", folder, data)
    assert result["rows"] == 33
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((predicted - columns["price"]) ** 2)), rel=1e-5)
    assert "confusion" not in result


def test_it_repeats_the_runs_own_validation(tmp_path):
    np.savez(tmp_path / "test.npz", **regression_rows(11, seed=1))
    job = write_job(
        tmp_path, data={"validation": {"path": "test.npz"}}, layers=[linear(4), "batch_norm", linear(1)]
    )
    folder = run(job)
    result = printed_json("eval", folder, tmp_path / "test.npz", "--last")
    assert (result["weights"], result["loss"]) == (
        "model.safetensors",
        summary_of(folder)["final"]["val_loss"],
    )


@pytest.mark.parametrize(
    ("loss", "target", "width"),
    [("binary_cross_entropy", np.arange(9) % 2, 1), ("cross_entropy", np.eye(2)[np.arange(9) % 2], 2)],
)
def test_yes_or_no_targets_and_class_weights_are_counted_as_classes(loss, target, width, tmp_path):
    x = regression_rows(9)["x"]
    folder = run(write_job(tmp_path, {"x": x, "y": target}, layers=[linear(width)], loss=loss))
    logits = x @ weights_of(folder)["linear_1.weight"] + weights_of(folder)["linear_1.bias"]
    expected = np.zeros((2, 2), int)
    np.add.at(expected, (np.arange(9) % 2, (logits[:, 0] > 0) * 1 if width == 1 else logits.argmax(1)), 1)
    assert printed_json("eval", folder, tmp_path / "data.npz")["confusion"] == expected.tolist()


def test_idx_pictures_need_their_labels(tmp_path):
    images, labels = tmp_path / "images", tmp_path / "labels"
    images.write_bytes(struct.pack(">4I", 0x803, 4, 2, 2) + bytes([0] * 8 + [255] * 8))
    labels.write_bytes(struct.pack(">2I", 0x801, 4) + bytes([0, 0, 1, 1]))
    data = {"type": "idx", "images": "images", "labels": "labels"}
    folder = run(write_config(tmp_path, data, {"layers": ["flatten", linear("auto")]}))
    assert printed_json("eval", folder, images, "--labels", labels)["accuracy"] == 1
    assert "--labels" in trainer("eval", folder, images, exit_code=2)


def test_many_classes_are_shown_by_their_most_frequent_confusions(tmp_path):
    arrays = {"x": np.zeros((30, 1)), "y": np.r_[np.arange(25), [3] * 5]}
    folder = run(write_job(tmp_path, arrays, layers=[linear("auto")], loss="cross_entropy"))
    assert "most frequent confusions" in trainer("eval", folder, tmp_path / "data.npz")


def test_a_gan_has_its_two_losses(tmp_path):
    result = printed_json("eval", run(write_gan(tmp_path)), tmp_path / "data.npz")
    assert {"rows", "d_loss", "g_loss"} <= set(result)


def test_data_without_the_target_is_refused(tmp_path):
    np.savez(tmp_path / "bare.npz", x=np.ones((2, 3)))
    assert "no field `y`" in trainer("eval", run(write_job(tmp_path)), tmp_path / "bare.npz", exit_code=2)

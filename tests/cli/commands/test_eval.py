import json
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

from tests.jobs import linear, regression_rows, run, summary_of, trainer, weights_of, write_gan, write_job
from tests.tables import noise, table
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


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """A run that says `yes` to sizes over 15, and otherwise `no`, which is the commoner."""
    folder, sizes = tmp_path_factory.mktemp("answers"), shop_columns(60)["size"]
    write_table(folder / "train.csv", {"size": sizes, "answer": np.where(sizes > 15, "yes", "no")})
    return run(write_config(folder, {"type": "table", "path": "train.csv", "target": "answer"}))


UNTIDY = {"size": [22, 22, 22, 1, 1, 1], "answer": ["yes", "Yes", "yes", "no", "maybe", ""]}


def test_every_row_is_scored_or_counted(answers, tmp_path):
    data = write_table(tmp_path / "test.csv", UNTIDY)
    result = printed_json("eval", answers, data)
    assert (result["rows"], result["rows_without_target"], result["accuracy"]) == (5, 1, pytest.approx(0.8))
    assert (result["classes"], result["new_classes"]) == (["no", "yes", "maybe"], ["maybe"])
    assert result["confusion"] == [[1, 0, 0], [0, 3, 0], [1, 0, 0]]
    text = printed("eval", answers, data)[0]
    assert "5, and 1 more with no target" in text
    assert ["maybe", "(new)", "1", "0", "0.0%"] in [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_validation_file_is_scored_as_eval_scores_it(answers, loss, tmp_path):
    test = write_table(tmp_path / "test.csv", UNTIDY)
    data = {"type": "table", "path": str(answers.parent / "train.csv"), "target": "answer"}
    folder = run(write_config(tmp_path, data | {"validation": {"path": "test.csv"}}, loss=loss))
    result = printed_json("eval", folder, test, "--last")
    assert summary_of(folder)["final"]["val_accuracy"] == result["accuracy"] == pytest.approx(0.8)
    assert result["confusion"][2] == [1, 0, 0]


def test_a_new_class_of_arrays_counts_as_wrong(tmp_path):
    x = np.float32([[-1], [1], [1]])
    np.savez(tmp_path / "train.npz", x=x, y=["cat", "dog", "dog"])
    np.savez(tmp_path / "test.npz", x=x, y=["Cat", "dog", "fox"])
    folder = run(write_config(tmp_path, {"type": "arrays", "path": "train.npz", "target": "y"}))
    result = printed_json("eval", folder, tmp_path / "test.npz")
    assert (result["accuracy"], result["new_classes"]) == (pytest.approx(2 / 3), ["fox"])
    assert result["confusion"] == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_a_new_class_of_pictures_counts_as_wrong(tmp_path):
    shades = {"train/dark": 10, "train/light": 240, "test/Dark": 10, "test/light": 240, "test/white": 255}
    for name, shade in shades.items():
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (2, 2), shade).save(tmp_path / name / "a.png")
    network = {"layers": ["flatten", linear("auto")]}
    folder = run(write_config(tmp_path, {"type": "images", "path": "train"}, network))
    result = printed_json("eval", folder, tmp_path / "test")
    assert (result["accuracy"], result["new_classes"]) == (pytest.approx(2 / 3), ["white"])
    assert result["confusion"] == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_accuracy_stands_beside_that_of_the_training_rows_commonest_class(answers, tmp_path):
    data = write_table(
        tmp_path / "test.csv", {"size": [22, 22, 22, 1], "answer": ["yes", "yes", "yes", "no"]}
    )
    assert printed_json("eval", answers, data)["baseline"] == 0.25
    assert "25.00% by always predicting the commonest class\n" in printed("eval", answers, data)[0]
    data = write_table(tmp_path / "test.csv", {"size": [1, 1, 1, 1], "answer": ["no", "no", "no", "yes"]})
    assert "the model does no better" in printed("eval", answers, data)[0]


def test_rmse_stands_beside_that_of_the_training_rows_mean(tmp_path):
    folder, columns = run(write_shop_job(tmp_path, "price")), shop_columns(9, seed=2)
    expected = np.sqrt(np.mean((columns["price"] - shop_columns(60)["price"].mean()) ** 2))
    result = printed_json("eval", folder, write_table(tmp_path / "test.csv", columns))
    assert result["baseline"] == pytest.approx(expected, rel=1e-5)


def test_a_run_that_stored_no_baseline_takes_it_from_the_evaluated_rows(answers, tmp_path):
    folder, summary = shutil.copytree(answers, tmp_path / "run"), summary_of(answers)
    del summary["baseline_guess"]
    (folder / "summary.json").write_text(json.dumps(summary))
    text, notes = printed("eval", folder, write_table(tmp_path / "test.csv", UNTIDY), "--json")
    assert (json.loads(text)["baseline"], "stored no baseline" in notes) == (0.6, True)


def test_a_part_of_the_training_file_gets_a_note(tmp_path):
    data, job = table(tmp_path, **noise(100)), tmp_path / "job.yaml"
    trainer("init", "--data", data, "--target", "y", "--out", job)
    folder = run(job, "mode=eager", "train.epochs=1")
    more = table(tmp_path, "more.csv", **noise(100))
    more.write_text(more.read_text() + "100,0.5,7,red,no\n")
    assert "trained on 100 of the 101 rows" in " ".join(printed("eval", folder, more)[1].split())
    assert "trained on" not in printed("eval", folder, table(tmp_path, "new.csv", **noise(100, 1)))[1]


def test_rows_with_new_ids_are_not_taken_for_training_rows_with_rare_ones(tmp_path):
    def shops(prefix):
        names = [f"s{row % 70}" for row in range(140)] + [f"{prefix}{row}" for row in range(30)]
        return {"shop": names, "y": [row % 140 / 2 for row in range(170)]}

    data = {"type": "table", "path": write_table(tmp_path / "train.csv", shops("old")).name, "target": "y"}
    layers = [{"type": "embedding", "input": "shop", "dim": 2}, {"type": "linear", "out": "auto"}]
    job = write_config(tmp_path, data, loss="mse", network={"layers": layers})
    new = write_table(tmp_path / "new.csv", {name: cells[140:] for name, cells in shops("new").items()})
    assert "trained on" not in printed("eval", run(job, "mode=eager"), new)[1]


def test_the_training_file_and_a_copy_of_it_get_a_note(answers, tmp_path):
    training = answers.parent / "train.csv"
    for data in (training, shutil.copy(training, tmp_path / "copy.csv")):
        assert "this run trained on" in printed("eval", answers, data)[1]
    assert "trained on" not in printed("eval", answers, write_table(tmp_path / "test.csv", UNTIDY))[1]


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_the_network_cannot_change_under_its_weights(tmp_path, command):
    folder = run(write_job(tmp_path))
    message = trainer(command, folder, tmp_path / "data.npz", "--set=network.layers.1=relu", exit_code=2)
    assert "keeps the network of its weights" in message

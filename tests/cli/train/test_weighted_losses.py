import json

import numpy as np
import pytest

from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    column,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    trainer,
    weights_of,
    write_job,
)
from tests.ranks import assert_close_runs, on

WEIGHTS = [0.2, 1.0, 5.0]


def class_rows(count=23, seed=0):
    random = np.random.default_rng(seed)
    return {"x": random.integers(0, 6, count), "y": random.choice(3, count, p=[0.6, 0.3, 0.1])}


def weighted_job(folder, sparse=False, **keys):
    layers = [{"type": "embedding", "vocab": 6, "dim": 4, "sparse": sparse}, linear("auto")]
    np.savez(folder / "held.npz", **class_rows(17, seed=1))
    return write_job(
        folder,
        class_rows(),
        layers=layers,
        loss={"type": "cross_entropy", "weight": WEIGHTS, "label_smoothing": 0.1} | keys,
        optimizer={"type": "sgd", "lr": 0.5},
        data={"validation": {"path": "held.npz"}},
        dtype="float64",
    )


@each_mode
@pytest.mark.parametrize("sparse", [False, True])
def test_a_weighted_mean_is_exact_under_accumulation_and_across_validation_batches(tmp_path, mode, sparse):
    job = weighted_job(tmp_path, sparse)
    large = run(job, "data.batch_size=20", out="large")
    small = run(job, "data.batch_size=5", "train.accumulate=4", f"mode={mode}")
    for name in ("loss", "val_loss"):
        assert column(large, name)
        np.testing.assert_allclose(column(small, name), column(large, name), rtol=1e-10)
    assert_close_weights(small, large)


def surprises(folder, rows):
    """Each row's -log probability of every class, from a run's last weights."""
    weights = weights_of(folder)
    logits = weights["embedding_1.weight"][rows["x"]] @ weights["linear_1.weight"] + weights["linear_1.bias"]
    return np.log(np.exp(logits).sum(1, keepdims=True)) - logits


def test_balanced_weights_come_from_the_training_rows_and_stay_with_the_run(tmp_path):
    folder = run(weighted_job(tmp_path, weight="balanced", label_smoothing=0))
    labels, held = class_rows()["y"], class_rows(17, seed=1)
    weights = (len(labels) / (3 * np.bincount(labels)))[held["y"]]
    expected = np.average(surprises(folder, held)[np.arange(17), held["y"]], weights=weights)
    assert column(folder, "val_loss")[-1] == pytest.approx(expected, rel=1e-10)
    (tmp_path / "data.npz").unlink()
    found = json.loads(trainer("eval", folder, tmp_path / "held.npz", "--last", "--json"))
    assert found["loss"] == pytest.approx(expected, rel=1e-10)


def test_a_run_with_balanced_weights_and_an_ignored_class_resumes(tmp_path):
    job = weighted_job(tmp_path, weight="balanced", ignore_index=0)
    folder = run(job, "train.steps=3")
    trainer("resume", folder, "--set", "train.steps=6")
    assert_same_run(folder, run(job, out="unbroken"))


def test_a_balanced_yes_counts_as_much_as_the_noes_to_it(tmp_path):
    rows = regression_rows(20) | {"y": np.arange(20) % 5 == 0}
    loss = {"type": "binary_cross_entropy", "pos_weight": "balanced"}
    job = write_job(tmp_path, rows, loss=loss)
    assert column(run(job), "loss") == column(run(job, "loss.pos_weight=4", out="given"), "loss")


@pytest.mark.parametrize(
    ("mark", "keys"), [(-100, {}), (255, {"ignore_index": 255}), (-1, {"ignore_index": -1})]
)
def test_ignored_rows_are_as_if_they_were_not_there(tmp_path, mark, keys):
    job = weighted_job(tmp_path, **keys)
    plain = run(job, "data.batch_size=64", out="plain")
    before = json.loads(trainer("eval", plain, tmp_path / "held.npz", "--json"))
    for name, rows in (("data", class_rows()), ("held", class_rows(17, seed=1))):
        np.savez(tmp_path / name, x=np.append([3] * 9, rows["x"]), y=np.append([mark] * 9, rows["y"]))
    marked = run(job, "data.batch_size=8", "train.accumulate=4", "data.shuffle=false")
    assert_close_weights(marked, plain)
    for folder in (marked, plain):
        after = json.loads(trainer("eval", folder, tmp_path / "held.npz", "--json"))
        assert after["confusion"] == before["confusion"]
        for name in ("loss", "accuracy", "baseline", "auc", "f1"):
            assert after[name] == pytest.approx(before[name])


@pytest.mark.parametrize("side", [3, 5])
def test_a_class_per_pixel_is_learned_scored_and_predicted(tmp_path, side):
    """At a side of 3, the shapes would also fit classes on the last axis."""
    x = np.random.default_rng(0).standard_normal((40, 3, side, side), dtype=np.float32)
    layers, rows = [{"type": "conv2d", "out": "auto", "kernel": 1}], {"x": x, "y": x.argmax(1)}
    sections = {"loss": "cross_entropy", "optimizer": {"type": "adam", "lr": 0.1}, "train": {"steps": 60}}
    folder = run(write_job(tmp_path, rows, layers=layers, data={"validation": 0.2}, **sections))
    assert column(folder, "val_accuracy")[-1] > 0.9
    np.savez(tmp_path / "new.npz", **(rows := {"x": -x, "y": x.argmin(1)}))
    found = json.loads(trainer("eval", folder, tmp_path / "new.npz", "--json"))
    trainer("predict", folder, tmp_path / "new.npz", "--json", "--out", tmp_path / "new.json")
    predicted = json.loads((tmp_path / "new.json").read_text())
    classes = [[int(row[f"prediction_{place + 1}"]) for place in range(side**2)] for row in predicted]
    assert found["accuracy"] == pytest.approx(np.mean(np.reshape(classes, (-1, side, side)) == rows["y"]))
    assert found["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("loss.weight=[1, 2]", "loss.weight: needs a number for each of 3 classes, not 2"),
        ("loss.weight=[0, 0, 0]", "at least one class"),
        ("loss.weight=[1, -1, 1]", "at least 0"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, setting, words):
    assert words in refusal(weighted_job(tmp_path), setting)


@pytest.mark.slow
def test_a_weighted_mean_is_exact_on_several_ranks(tmp_path):
    job = weighted_job(tmp_path, ignore_index=1)
    assert_close_runs(run(job, on(3), "train.accumulate=2"), run(job, "data.batch_size=16", out="one"))

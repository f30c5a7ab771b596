"""Row weights and several targets, from a table to the loss, the scores and the predictions."""

import numpy as np
import pytest

from lockgrad_cli import load_run
from tests.jobs import assert_close_weights, column, linear, refusal, run, summary_of, trainer
from tests.trained_runs import (
    CLASSES,
    printed,
    printed_json,
    shop_columns,
    write_config,
    write_table,
)

SHOP = shop_columns(60)
WEIGHTS = np.arange(60) % 4
EXACT = {"dtype": "float64", "mode": "eager", "optimizer": {"type": "sgd", "lr": 0.1}, "train": {"steps": 4}}


def job_of(folder, columns, loss, sections=EXACT, **keys):
    folder.mkdir(exist_ok=True)
    write_table(folder / "train.csv", columns)
    data = {"type": "table", "path": "train.csv", "batch_size": 128, "shuffle": False} | keys
    return write_config(folder, data, loss=loss, **sections)


def with_blanks(cells, every):
    return ["" if row % every == 0 else cell for row, cell in enumerate(cells)]


def mixed_job(folder, **keys):
    columns = SHOP | {"price": with_blanks(SHOP["price"], 4), "kind": with_blanks(SHOP["kind"], 5)}
    return job_of(folder, columns | {"w": WEIGHTS + 1}, "mse", target=["price", "kind"], weight="w", **keys)


def test_a_weight_counts_as_that_many_copies_in_training_and_in_every_score(tmp_path):
    columns = {"colour": SHOP["colour"], "kind": SHOP["kind"]}
    copies = {name: cells.repeat(WEIGHTS) for name, cells in columns.items()}
    job = job_of(tmp_path / "a", columns | {"w": WEIGHTS}, "cross_entropy", target="kind", weight="w")
    weighted, copied = run(job), run(job_of(tmp_path / "b", copies, "cross_entropy", target="kind"))
    assert_close_weights(weighted, copied)
    ours, theirs = (printed_json("eval", each, each.parent / "train.csv") for each in (weighted, copied))
    unweighted = printed_json("eval", weighted, copied.parent / "train.csv")
    for name in ("loss", "accuracy", "auc", "f1", "baseline"):
        assert ours[name] == pytest.approx(theirs[name]) == unweighted[name]
    assert len(load_run(weighted).predict({"colour": ["red"]})) == 1


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        ([1, "", 2], "row 2 (line 3), column `w`: a blank is no weight"),
        ([1, 0, -2], "row 3 (line 4), column `w`: `-2` is no weight"),
        ([0, 0, 0], "is 0 in every row"),
        ([1, "heavy", 2], "is not a number"),
    ],
)
def test_bad_weights_are_refused(tmp_path, weights, problem):
    job = job_of(tmp_path, {"a": [1, 2, 3], "y": [2, 4, 5], "w": weights}, "mse", target="y", weight="w")
    assert problem in " ".join(refusal(job).split())


@pytest.mark.parametrize(
    "overrides",
    [
        ["mode=static", "data.batch_size=7", "train.accumulate=9"],
        pytest.param(["mode=static", "parallel={strategy: data, devices: 2}"], marks=pytest.mark.slow),
    ],
)
def test_weights_and_blank_targets_are_exact_in_parts(tmp_path, overrides):
    job = mixed_job(tmp_path)
    whole, parts = run(job), run(job, *overrides, out="parts")
    assert_close_weights(parts, whole)
    np.testing.assert_allclose(column(parts, "loss"), column(whole, "loss"))


def test_each_target_is_scored_on_the_rows_that_have_it(tmp_path):
    folder, data = run(mixed_job(tmp_path)), tmp_path / "train.csv"
    rows, scores = printed_json("predict", folder, data), printed_json("eval", folder, data)
    chances = [f"probability_kind_{name}" for name in sorted(CLASSES)]
    assert list(rows[0]) == ["prediction_price", "prediction_kind", *chances]
    priced, sorted_ = (WEIGHTS + 1) * (np.arange(60) % 4 > 0), (WEIGHTS + 1) * (np.arange(60) % 5 > 0)
    errors = (np.array([float(row["prediction_price"]) for row in rows]) - SHOP["price"]) ** 2
    hits = np.array([row["prediction_kind"] for row in rows]) == SHOP["kind"]
    assert scores["rmse"] == scores["rmse_price"] == pytest.approx(np.average(errors, weights=priced) ** 0.5)
    assert scores["accuracy_kind"] == pytest.approx(np.average(hits, weights=sorted_))
    spread = (SHOP["price"] - np.average(SHOP["price"], weights=priced)) ** 2
    assert scores["baselines"]["rmse_price"] == pytest.approx(np.average(spread, weights=priced) ** 0.5)
    truths = [float(row[f"probability_kind_{kind}"]) for row, kind in zip(rows, SHOP["kind"], strict=True)]
    total = errors @ priced / SHOP["price"][priced > 0].var() - np.log(truths) @ sorted_
    assert scores["loss"] == pytest.approx(total / (priced.sum() + sorted_.sum()))
    loaded = load_run(folder)
    assert loaded.predict(SHOP)[0].tolist() == [
        float(rows[0]["prediction_price"]),
        rows[0]["prediction_kind"],
    ]
    assert loaded.probabilities(SHOP, target="kind").shape == (60, 3)


def test_targets_of_both_kinds_stand_beside_their_baselines(tmp_path):
    folder, data = run(mixed_job(tmp_path), "data.validation=0.25"), tmp_path / "train.csv"
    assert list(summary_of(folder)["baseline"]) == ["val_rmse", "val_accuracy"]
    assert "the mean or the commonest class" in " ".join(printed("show", folder)[0].split())
    lines = {line.split()[0]: line for line in printed("eval", folder, data)[0].splitlines()}
    baselines = printed_json("eval", folder, data)["baselines"]
    assert f"baseline {baselines['accuracy_kind']:.2%}" in lines["accuracy_kind"]
    assert "baseline" in lines["rmse_price"]


def test_a_target_with_blanks_is_not_said_to_have_a_flag(tmp_path):
    assert "a flag for a blank" not in " ".join(trainer("check", mixed_job(tmp_path)).split())


def test_numbers_of_any_size_are_each_scaled_on_their_own(tmp_path):
    columns = {"size": SHOP["size"], "big": SHOP["size"] * 1e6, "small": 5 - SHOP["size"] / 1e4}
    sections = EXACT | {"train": {"steps": 60}, "network": {"layers": [linear("auto")]}}
    folder = run(job_of(tmp_path, columns, "mse", sections, target=["big", "small"]))
    np.testing.assert_allclose(load_run(folder).predict({"size": [10]}), [[1e7, 4.999]], rtol=1e-2)
    scores = printed_json("eval", folder, tmp_path / "train.csv")
    assert min(scores["r2_big"], scores["r2_small"]) > 0.9999


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_several_columns_of_classes_and_a_class_that_training_lacks(tmp_path, loss):
    columns = {"size": SHOP["size"], "colour": SHOP["colour"], "large": (SHOP["size"] > 8).astype(int)}
    columns["red"] = np.where(SHOP["colour"] == "red", "yes", "no")
    folder = run(job_of(tmp_path, columns, loss, {"mode": "eager"}, target=["large", "red"]))
    new = write_table(tmp_path / "new.csv", columns | {"red": ["maybe", "", *columns["red"][2:]]})
    scores = printed_json("eval", folder, new)
    assert (scores["accuracy_large"], scores["accuracy_red"]) == (1, pytest.approx(58 / 59))
    assert scores["accuracy"] == pytest.approx((1 + 58 / 59) / 2)


def test_init_takes_several_targets_of_both_kinds_and_a_weight(tmp_path):
    columns = SHOP | {"sold": np.arange(60) % 2, "w": WEIGHTS + 0.5}
    data, config = write_table(tmp_path / "shop.csv", columns), tmp_path / "config.yaml"
    targets = ("--target", "price", "--target", "kind", "--target", "sold")
    trainer("init", "--data", data, *targets, "--set", "data.weight=w", "--out", config)
    folder = run(config, "mode=eager", "train.epochs=1")
    new = write_table(tmp_path / "new.csv", {"size": [3], "colour": ["red"]})
    (row,) = printed_json("predict", folder, new)
    assert row["prediction_price"] > 4000 and row["prediction_kind"] in CLASSES
    assert row["probability_sold_0"] + row["probability_sold_1"] == pytest.approx(1)

import csv

import numpy as np
import pytest

from lockgrad import Tensor
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    column,
    each_mode,
    refusal,
    run,
    summary_of,
    trainer,
    training_of,
    write_job,
)
from tests.trained_runs import printed_json, write_table

NETWORK = {"type": "ensemble", "members": 3, "hidden": [6, 5], "bins": 4}
WORDS = ["red", "green", "blue", "slow", "quick", "tall", "short", "old"]


def table_job(folder, rows=48, **sections):
    """A job on a number with blanks, a flag, a category, an id, a text and row weights."""
    generator = np.random.default_rng(0)
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["amount", "flag", "colour", "user", "note", "units", "day", "y"])
        for row in range(rows):
            amount, note = generator.normal(), " ".join(generator.choice(WORDS, 4))
            cells = [f"{amount:.3f}" if row % 7 else "", row % 2, WORDS[row % 3], f"u{row % 8}", note]
            writer.writerow([*cells, 1 + row % 4, row, "yes" if amount > 0 else "no"])
    data = {"type": "table", "path": "table.csv", "target": "y", "batch_size": 16, "exclude": ["day"]}
    data |= {"ids": ["user"], "text": ["note"], "weight": "units"}
    keys = {"network": NETWORK, "loss": "cross_entropy", "train": {"steps": 6, "ema": 0.5}}
    return write_job(folder, data=data, **keys | sections)


def member_outputs(training):
    training.model.module.eval()
    fields = {name: Tensor(array) for name, array in training.dataset.training.fields.items()}
    return training.model(fields).array, fields


@pytest.mark.parametrize("split", ["stratified", "{group: user}", "{time: day}"])
def test_a_member_learns_nothing_from_the_targets_that_it_holds_out(tmp_path, split):
    results = []
    for flips in (False, True):
        training = training_of(table_job(tmp_path), "mode=eager", f"data.split={split}")
        fields, encoding = training.dataset.training.fields, training.dataset.encoding
        fields[encoding.target][fields[encoding.fold_field] == 0] ^= flips
        training.advance(4)
        results.append(member_outputs(training)[0])
    unmoved = [np.array_equal(results[0][:, member], results[1][:, member]) for member in range(3)]
    assert unmoved == [True, "time" in split, "time" in split]


def test_a_row_with_a_fold_is_predicted_by_its_member_and_a_new_row_by_all(tmp_path):
    training = training_of(table_job(tmp_path), "mode=eager")
    outputs, fields = member_outputs(training)
    out_of_fold = training.objective.predict_step(fields)["output"].array
    folds = fields.pop(training.dataset.encoding.fold_field).array
    np.testing.assert_array_equal(out_of_fold, outputs[np.arange(len(folds)), folds])
    np.testing.assert_allclose(training.objective.predict_step(fields)["output"].array, outputs.mean(1), 1e-5)


def test_with_a_validation_share_every_member_trains_on_all_other_rows(tmp_path):
    training = training_of(table_job(tmp_path), "data.validation=0.25")
    assert training.dataset.encoding.fold_field is None
    assert (len(training.dataset.training), len(training.dataset.validation)) == (36, 12)


@pytest.mark.parametrize("key", ["sparsity", "ridge"])
def test_a_penalty_changes_the_steps_but_is_no_part_of_the_logged_loss(tmp_path, key):
    job = table_job(tmp_path, mode="eager")
    free, bound = (column(run(job, f"network.{key}={each}", out=f"r{each}"), "loss") for each in (0, 50))
    assert free[0] == bound[0]
    assert free[-1] != bound[-1]


@each_mode
def test_a_resumed_ensemble_is_the_whole_run(tmp_path, mode):
    job = table_job(tmp_path, mode=mode)
    whole, parts = run(job), run(job, "train.steps=3", out="parts")
    trainer("resume", parts, "--set=train.steps=6")
    assert_same_run(whole, parts)


def test_accumulated_batches_give_the_step_of_one(tmp_path):
    job = table_job(tmp_path, dtype="float64")
    assert_close_weights(run(job, "train.accumulate=2", "data.batch_size=8", out="parts"), run(job))


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [False, True])
def test_the_modes_agree_on_an_ensemble(tmp_path, sparse):
    trainer("compare", "mode=eager", "mode=static", table_job(tmp_path, network=NETWORK | {"sparse": sparse}))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["data", "auto"])
def test_two_ranks_train_the_ensemble_of_one(tmp_path, strategy):
    job = table_job(tmp_path, dtype="float64")
    alone, shared = run(job), run(job, f"parallel={{strategy: {strategy}, devices: 2}}", out="shared")
    assert_close_weights(shared, alone)
    assert column(shared, "val_loss") == pytest.approx(column(alone, "val_loss"), rel=1e-10)


def test_an_ensemble_learns_from_an_array_of_rows(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype("float32")
    arrays = {"x": x, "y": np.sign(x[:, 0] * x[:, 1])}
    keys = {"optimizer": {"type": "adam", "lr": 0.03}, "train": {"steps": 200}, "mode": "static"}
    job = write_job(tmp_path, arrays, data={"batch_size": 64}, network=NETWORK, **keys)
    assert summary_of(run(job))["best"]["val_rmse"] < 0.5


def test_data_that_is_no_table_is_refused(tmp_path):
    pictures = {"x": np.zeros((8, 1, 4, 4), "float32"), "y": np.zeros(8, "float32")}
    assert "an ensemble reads a table" in refusal(write_job(tmp_path, pictures, network=NETWORK))
    assert "an ensemble learns a target" in refusal(write_job(tmp_path, network=NETWORK, loss="mean"))


@pytest.mark.parametrize(("code", "every"), [(999999999, 200), (999999999, 3), (-3.4e38, 1.5)])
def test_a_wild_code_in_a_column_leaves_its_other_values_apart(tmp_path, code, every):
    amounts = np.random.default_rng(0).normal(size=200).round(3)
    is_coded = np.arange(200) % every < 1
    path = write_table(tmp_path / "table.csv", {"a": np.where(is_coded, code, amounts), "y": amounts})
    data = {"type": "table", "path": path.name, "target": "y"}
    training = training_of(write_job(tmp_path, data=data, network=NETWORK), "mode=eager")
    scaled = training.model.module.columns.scaled(Tensor(training.dataset.training.fields["x"])).array[:, 0]
    low, median, high = np.quantile(amounts[~is_coded], [0.25, 0.5, 0.75])
    z = (amounts - median) / (high - low)
    expected = np.where(is_coded, 3 * np.sign(code), z / np.sqrt(1 + z**2 / 9))
    np.testing.assert_allclose(scaled, expected, atol=1e-5)


def test_a_class_of_one_row_is_wrong_and_has_the_loss_of_an_even_guess(tmp_path):
    labels = ["typo", *(["low"] * 15), *(["high"] * 16)]
    path = write_table(tmp_path / "table.csv", {"a": np.arange(32) / 4, "y": labels})
    data = {"type": "table", "path": path.name, "target": "y"}
    keys = {"loss": "cross_entropy", "optimizer": {"type": "adam", "lr": 0.03}, "train": {"steps": 20}}
    folder = run(write_job(tmp_path, data=data, network=NETWORK, **keys), "mode=eager")
    rows = printed_json("predict", folder, "--held-out")
    chances = [row[f"probability_{row['y']}"] for row in rows]
    assert chances[0] < 0.1 and rows[0]["prediction"] != "typo"
    assert summary_of(folder)["best"]["val_loss"] == pytest.approx(
        -np.log([1 / 3, *chances[1:]]).mean(), 1e-4
    )


@pytest.mark.parametrize(
    ("split", "words"), [("stratified", "validated in 3 folds"), ("{time: day}", "less the latest 10 for")]
)
def test_check_does_not_count_the_rows_of_folds_twice(tmp_path, split, words):
    assert f"48 training rows, {words}" in trainer("check", table_job(tmp_path), f"--set=data.split={split}")

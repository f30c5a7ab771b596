import numpy as np
import pytest

from lockgrad_cli.config import load_config
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.train.datasets import load_data
from tests.jobs import trainer
from tests.trained_runs import printed, printed_json, write_config, write_shop_job, write_table


def test_every_row_is_scored_once_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = printed_json(
        "cv", write_shop_job(tmp_path, "kind"), "--folds", 3, "--set", "data.validation=0.25"
    )
    folds = result["folds"]
    assert sum(each["rows"] for each in folds) == 60
    # Of the rows that a fold leaves, 10 pick the best weights.
    assert {(each["rows"] + each["training_rows"], each["weights"]) for each in folds} == {
        (50, "best.safetensors")
    }
    losses = [each["loss"] for each in folds]
    assert result["mean"]["loss"] == pytest.approx(np.mean(losses))
    assert result["deviation"]["loss"] == pytest.approx(np.std(losses, ddof=1))
    assert result["mean"]["accuracy"] > 0.9 > 0.5 > result["mean"]["baseline"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.yaml", "train.csv"]


def test_a_model_that_knows_its_groups_by_heart_fails_on_folds_of_groups(tmp_path):
    person = np.arange(120) // 4
    y = np.random.default_rng(0).permutation(np.arange(30) % 2)[person]
    write_table(tmp_path / "t.csv", {"person": person, "visit": np.arange(120) % 4, "y": y})
    job = write_config(tmp_path, {"type": "table", "path": "t.csv", "target": "y", "categorical": ["person"]})
    text, notes = printed("cv", job, "--folds", 3)
    assert "`data.split.group`" in notes
    assert "does no better" not in text
    by_group = printed_json("cv", job, "--folds", 3, "--set", "data.split={group: person}")
    assert by_group["mean"]["accuracy"] < 0.7


def test_a_fold_by_time_fits_its_encoding_on_the_past_alone(tmp_path):
    write_table(tmp_path / "t.csv", {"year": np.arange(40) // 2, "y": np.arange(40.0)})
    data = {"type": "table", "path": "t.csv", "target": "y", "split": {"time": "year"}}
    dataset = load_data(load_config(write_config(tmp_path, data, loss="mse")), test_fold=HeldOutFold(1, 3))
    assert dataset.test.rows.tolist() == [*range(20, 30)]
    assert (dataset.encoding.features[0].limits, dataset.encoding.target_mean) == ((0, 9), 9.5)


def test_an_ensemble_by_time_keeps_the_latest_of_the_past_to_validate_on(tmp_path):
    write_table(tmp_path / "t.csv", {"year": np.arange(60) // 2, "y": np.arange(60.0)})
    data = {"type": "table", "path": "t.csv", "target": "y", "split": {"time": "year"}}
    job = write_config(tmp_path, data, {"type": "ensemble", "hidden": [4]}, loss="mse", train={"steps": 2})
    folds = printed_json("cv", job, "--folds", 2)["folds"]
    assert [(each["training_rows"], each["rows"]) for each in folds] == [(16, 20), (32, 20)]
    assert all(np.isfinite(each["rmse"]) for each in folds)


def test_more_folds_than_rows_are_refused(tmp_path):
    assert "too few different rows" in trainer(
        "cv", write_shop_job(tmp_path, "price"), "--folds", 61, exit_code=2
    )


@pytest.mark.slow
def test_two_devices_give_the_scores_of_one(tmp_path):
    pytest.importorskip("mpi4py")
    job = write_shop_job(tmp_path, "price")
    one, two = (
        printed_json("cv", job, "--folds", 2, *options)["mean"]["rmse"]
        for options in ([], ["--set", "parallel={strategy: data, devices: 2}"])
    )
    assert two == pytest.approx(one, rel=1e-3)

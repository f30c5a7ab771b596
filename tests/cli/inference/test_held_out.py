import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.jobs import linear, regression_rows, run, summary_of, trainer, write_job
from tests.trained_runs import printed, records, shop_columns, write_config, write_table


def held_out(folder, *options):
    return records(printed("predict", folder, "--held-out", "--last", *options)[0])


def rmse(rows, truths):
    return np.sqrt(np.mean((np.array([row["prediction"] for row in rows], float) - truths) ** 2))


def train_on_prices(folder, validation):
    """The file has a row with no target and an empty one, which training skips."""
    columns = {"id": [f"{number:04}" for number in range(40)]} | shop_columns(40)
    columns = {name: [*cells[:1], "", *cells[1:]] for name, cells in columns.items()}
    columns["price"][0] = ""
    write_table(folder / "train.csv", columns)
    data = {"type": "table", "path": "train.csv", "target": "price", "features": ["size", "colour"]}
    return run(write_config(folder, data | {"validation": validation}, loss="mse", train={"steps": 3}))


@pytest.mark.parametrize("validation", [0.25, {"path": "test.csv"}])
def test_a_tables_held_out_rows_give_the_runs_validation_score(validation, tmp_path):
    write_table(tmp_path / "test.csv", {"id": range(10)} | shop_columns(10, seed=1))
    folder = train_on_prices(tmp_path, validation)
    rows = held_out(folder)
    assert (len(rows), list(rows[0])) == (10, ["id", "size", "colour", "kind", "price", "prediction"])
    truths = [float(row["price"]) for row in rows]
    assert rmse(rows, truths) == pytest.approx(summary_of(folder)["final"]["val_rmse"], rel=1e-4)
    assert held_out(folder, "--keep", "id") == [
        {key: row[key] for key in ("id", "prediction")} for row in rows
    ]


def test_a_run_of_format_1_has_the_rows_that_it_held_out_then(tmp_path):
    stored = Path(__file__).parents[1] / "train" / "stored_runs" / "format_1" / "table"
    folder = shutil.copytree(stored, tmp_path / "moved") / "run"
    rows = records(printed("predict", folder, "--held-out")[0])
    truths = [float(row["price"]) for row in rows]
    assert rmse(rows, truths) == pytest.approx(summary_of(folder)["best"]["val_rmse"], rel=1e-4)


def test_changed_data_is_refused_and_a_copy_of_the_old_serves(tmp_path):
    folder = train_on_prices(tmp_path, 0.25)
    rows, old = held_out(folder), (tmp_path / "train.csv").rename(tmp_path / "old.csv")
    (tmp_path / "train.csv").write_text(old.read_text().replace("red", "blue", 3))
    assert "has changed" in trainer("predict", folder, "--held-out", exit_code=2)
    assert held_out(folder, "--set", f"data.path={old}") == rows


def test_rows_of_arrays_are_named_by_their_index(tmp_path):
    arrays = regression_rows(20)
    folder = run(write_job(tmp_path, arrays, data={"validation": 0.25}))
    rows = held_out(folder)
    truths = arrays["y"].reshape(-1)[[int(row["index"]) for row in rows]]
    assert rmse(rows, truths) == pytest.approx(summary_of(folder)["final"]["val_rmse"], rel=1e-4)


def test_pictures_are_named_by_their_files(tmp_path):
    for number, name in enumerate([*(f"{kind}/{n}.png" for kind in "bc" for n in range(4)), "a loose.png"]):
        (tmp_path / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), 25 * number).save(tmp_path / "pictures" / name)
    data = {"type": "images", "path": "pictures", "validation": 0.25}
    folder = run(write_config(tmp_path, data, {"layers": ["flatten", linear("auto")]}, train={"steps": 2}))
    every = records(printed("predict", folder, tmp_path / "pictures", "--last")[0])
    expected = {row["file"]: float(row["probability_b"]) for row in every}
    found = {row["file"]: float(row["probability_b"]) for row in held_out(folder)}
    assert len(found) == 2
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-5)


def test_it_needs_a_run_that_validated_and_takes_no_data(tmp_path):
    folder = run(write_job(tmp_path))
    assert "`data.validation`" in trainer("predict", folder, "--held-out", exit_code=2)
    assert "not both" in trainer("predict", folder, tmp_path / "data.npz", "--held-out", exit_code=2)
    assert "either DATA or --held-out" in trainer("predict", folder, exit_code=2)

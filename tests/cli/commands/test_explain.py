import numpy as np
import pytest

from lockgrad_cli.inference import importance
from tests.jobs import linear, run, trainer
from tests.trained_runs import printed, printed_json, write_config, write_table


def sales(count, seed):
    """`price` follows from `shop` and, less, from `size`."""
    random = np.random.default_rng(seed)
    size, shop = random.normal(size=count).round(3), random.integers(0, 3, count)
    day = np.datetime64("2020-01-01") + random.integers(0, 800, count)
    return {"day": day, "size": size, "shop": np.array([*"abc"])[shop], "price": size + 3 * shop}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("explain")
    write_table(place / "train.csv", sales(200, 0))
    write_table(place / "test.csv", sales(150, 1))
    data = {"type": "table", "path": "train.csv", "target": "price", "validation": 0.2}
    return run(write_config(place, data, {"layers": [linear("auto")]}, loss="mse", train={"steps": 150}))


def test_the_rise_is_that_of_evaluating_a_file_with_the_column_shuffled(folder, tmp_path):
    columns, test = sales(150, 1), folder.parent / "test.csv"
    result = printed_json("explain", folder, test)
    assert list(result["importance"]) == ["shop", "size", "day"]
    rises = []
    for order in importance.permutations(150, 0, 1 + np.arange(result["shuffles"])):
        shuffled = write_table(tmp_path / "shuffled.csv", columns | {"shop": columns["shop"][order]})
        rises.append(printed_json("eval", folder, shuffled)["loss"])
    expected = np.mean(rises) - printed_json("eval", folder, test)["loss"]
    assert result["importance"]["shop"] == pytest.approx(expected, rel=1e-5)
    assert abs(result["importance"]["day"]) < 1e-3


def test_the_seed_fixes_the_result_in_every_mode(folder):
    graph, static, other = (
        printed_json("explain", folder, "--held-out", *options)["importance"]
        for options in ([], ["--set", "mode=static"], ["--seed", 1])
    )
    assert static == pytest.approx(graph, abs=1e-5)
    assert other["shop"] != graph["shop"]


def test_a_costly_table_is_sampled_and_training_rows_get_a_note(folder, monkeypatch):
    monkeypatch.setattr(importance, "WORK", 1)
    text, notes = printed("explain", folder, folder.parent / "train.csv")
    assert "3 shuffles of 100 of the 200 rows" in text
    assert "the data that this run trained on" in notes


def test_data_without_the_target_is_refused(folder, tmp_path):
    columns = {name: cells for name, cells in sales(9, 1).items() if name != "price"}
    assert "`price`" in trainer("explain", folder, write_table(tmp_path / "new.csv", columns), exit_code=2)


def test_each_column_of_an_array_is_explained(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 1])
    data = {"type": "arrays", "path": "data.npz", "target": "y"}
    trained = run(write_config(tmp_path, data, {"layers": [linear("auto")]}, loss="mse"))
    assert next(iter(printed_json("explain", trained, tmp_path / "data.npz")["importance"])) == "x_2"

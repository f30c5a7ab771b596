import pytest

from lockgrad_cli import load_run
from lockgrad_cli.errors import InputError
from tests.jobs import linear, regression_rows, run, write_job
from tests.trained_runs import CLASSES, shop_columns, write_shop_job, write_table


def test_a_table_may_be_a_file_or_columns_in_memory(tmp_path):
    model, columns = load_run(str(run(write_shop_job(tmp_path, "kind")))), shop_columns(9, seed=1)
    assert model.classes == CLASSES
    assert model.predict(write_table(tmp_path / "new.csv", columns)).tolist() == columns["kind"].tolist()
    assert model.predict(columns).tolist() == columns["kind"].tolist()
    assert model.probabilities(columns).shape == (9, 3)
    with pytest.warns(UserWarning, match="mauve"):
        model.predict({"size": [1.0], "colour": ["mauve"]})


def test_an_array_is_checked_like_a_file_and_numbered_classes_are_ints(tmp_path):
    x = regression_rows(23)["x"]
    job = write_job(tmp_path, {"x": x, "y": (x[:, 0] > 0) * 1}, layers=[linear("auto")], loss="cross_entropy")
    model = load_run(run(job))
    assert model.predict(x).tolist() == model.probabilities({"x": x.tolist()}).argmax(axis=1).tolist()
    with pytest.raises(InputError, match=r"^the data: the rows of `x` have the shape \[2\]"):
        model.predict(x[:, :2])


def test_a_regression_has_no_probabilities(tmp_path):
    model = load_run(run(write_job(tmp_path)))
    assert model.predict(tmp_path / "data.npz").shape == (23,)
    with pytest.raises(InputError, match="no probabilities"):
        model.probabilities(tmp_path / "data.npz")

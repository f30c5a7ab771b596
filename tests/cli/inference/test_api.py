import datetime
import math

import numpy as np
import pyarrow
import pytest

from lockgrad_cli import load_run
from lockgrad_cli.errors import InputError
from tests.jobs import linear, regression_rows, run, write_job
from tests.trained_runs import CLASSES, shop_columns, write_config, write_shop_job, write_table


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


class NAType:
    """Like pandas' NA, it cannot be compared."""

    def __ne__(self, other):
        raise TypeError("NA is neither true nor false")


class NaTType(datetime.datetime):
    """Like pandas' NaT, it passes for a time."""


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """A model of a number, a category and a date."""
    folder, columns = tmp_path_factory.mktemp("prices"), shop_columns(60)
    write_table(folder / "train.csv", columns | {"day": [f"2024-03-{n % 28 + 1:02}" for n in range(60)]})
    data = {"type": "table", "path": "train.csv", "target": "price", "features": ["size", "colour", "day"]}
    return load_run(run(write_config(folder, data, loss="mse", mode="eager", train={"steps": 5})))


COLUMNS = {"size": [21.5, 1.0, 12.0], "colour": ["red", "blue", "red"], "day": ["2024-03-09"] * 3}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


@pytest.mark.parametrize(
    "data",
    [
        {name: dict(zip([7, 3, 5], cells, strict=True)) for name, cells in COLUMNS.items()},
        COLUMNS | {"size": (21.5, "1", np.float32(12)), "unused": [object()] * 3},
        COLUMNS
        | {"day": [datetime.datetime(2024, 3, 9), datetime.date(2024, 3, 9), np.datetime64("2024-03-09")]},
        RECORDS,
        pyarrow.table(COLUMNS),
    ],
    ids=["keyed by index", "mixed values", "dates", "records", "frame"],
)
def test_each_shape_of_a_table_gives_the_files_predictions(prices, data, tmp_path):
    expected = prices.predict(write_table(tmp_path / "new.csv", COLUMNS))
    assert len(set(expected)) == 3
    assert prices.predict(data).tolist() == expected.tolist()


def test_one_record_is_one_row(prices):
    assert prices.predict(RECORDS[1]).tolist() == prices.predict(RECORDS[1:2]).tolist()
    assert prices.predict(RECORDS[1]) == pytest.approx(prices.predict(RECORDS)[1:2], rel=1e-6)


@pytest.mark.parametrize("blank", [None, math.nan, NAType(), NaTType(1, 1, 1), np.datetime64("NaT", "s")])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_kind_of_missing_value_is_a_blank_and_keeps_its_row(prices, blank, tmp_path):
    data = write_table(tmp_path / "new.csv", {name: [cells[0], ""] for name, cells in COLUMNS.items()})
    found = prices.predict([RECORDS[0], dict.fromkeys(COLUMNS, blank)])
    assert (len(found), found.tolist()) == (2, prices.predict(data).tolist())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (COLUMNS | {"colour": "red"}, "`colour` is one value"),
        (COLUMNS | {"size": [1.0]}, "`size` has 1 value and `.*` has 3 values"),
        (np.ones((2, 3)), "row 1 of the data has no column names"),
        ([], "no rows"),
        (5, "give a path, a data frame"),
    ],
)
def test_what_is_no_table_is_refused(prices, data, message):
    with pytest.raises(InputError, match=message):
        prices.predict(data)

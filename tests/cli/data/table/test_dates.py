import datetime

import numpy as np
import pyarrow as pa
import pytest

from lockgrad_cli.data import LoadOptions, Table, Task
from lockgrad_cli.data.table import dates
from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import column_table, feature_values, load_table, read_new, written


def days(folder, cells, **keys):
    return feature_values(load_table(folder, column_table(cells), **keys))


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "1.2.2024"],
        ["31-Jan-24", "1 February 2024"],
        ["Wed, Jan 31, 2024", "February 1st, 2024"],
        ["20240131", "20240201"],
        ["2024-01-31", "45323"],
        ["2024年1月31日", "2024年2月1日"],
        ["2024-01-31T00:00:00Z", "2024-02-01 01:00+01:00"],
    ],
)
def test_spellings(tmp_path, cells):
    assert days(tmp_path, cells) == ["2024-01-31", "2024-02-01"]


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("1970-01-01 13:05:09.5", 47109.5),
        ("1/1/1970 1:05:09 PM", 47109),
        ("1/1/1970 12:30 am", 1800),
        ("1970-01-01T00:00:00-0230", 9000),
        ("25:30", 91800),
    ],
)
def test_times(cell, seconds):
    assert dates.moments(pa.array([cell]), lambda day: dates.day_seconds(day, None))[0].tolist() == [seconds]


def test_an_ambiguous_order_asks_for_the_key(tmp_path):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r"`01/02/2024` can be read .* `data.date_order` to dmy or mdy"):
        days(tmp_path, cells)
    assert days(tmp_path, cells, date_order="dmy") == ["2024-02-01", "2024-04-03"]
    assert days(tmp_path, cells, date_order="mdy") == ["2024-01-02", "2024-03-04"]


def test_a_day_far_down_the_file_settles_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 4)
    assert days(tmp_path, [f"03/{day}/2024" for day in range(9, 14)])[0] == "2024-03-09"


def test_another_column_settles_the_order(tmp_path):
    content = "a,b,price\n01/02/2024,30/01/2024,1\n03/02/2024,30/01/2024,2\n"
    assert feature_values(load_table(tmp_path, content)) == ["2024-02-01", "2024-02-03"]


def test_new_data_takes_the_training_order_with_a_note(tmp_path):
    dataset = load_table(tmp_path, column_table(["31/01/2024", "01/02/2024"]))
    rows = read_new(dataset, written(tmp_path, "a\n01/02/2024\n", "new.csv"))
    np.testing.assert_array_equal(rows.fields["x"], dataset.training.fields["x"][1:])
    assert "in the order dmy" in rows.notes[0]


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "2024", "20241301"])
def test_a_bad_date_is_named(tmp_path, cell):
    with pytest.raises(InputError, match=rf"row 3 \(line 4\), column `a`: `{cell}` is not a date"):
        days(tmp_path, ["2024-01-01", "2024-01-02", cell])


def test_a_long_span_gives_the_place_in_the_week_and_the_year(tmp_path):
    cells = [datetime.date(2023, 1, 1) + datetime.timedelta(number) for number in range(400)]
    dataset = load_table(tmp_path, column_table([*cells, ""]))
    x = dataset.training.fields["x"]
    assert dataset.encoding.features[0].cycles == ["week", "year"]
    np.testing.assert_allclose(x[0, 1:3], x[7, 1:3], atol=1e-6)
    np.testing.assert_allclose(x[0, 3:], x[365, 3:], atol=0.01)
    assert x[-1].tolist() == [0] * 5 + [1]


def test_the_last_bit_of_a_systems_sines_does_not_change_the_fingerprint(tmp_path, monkeypatch):
    cells = [datetime.date(2023, 1, 1) + datetime.timedelta(number) for number in range(400)]
    table = Table(path=written(tmp_path, column_table(cells), "table.csv"), target="price")
    options, cosine = LoadOptions(task=Task.VALUES, dtype="float64"), np.cos
    here = table.load(options).fingerprint
    monkeypatch.setattr(np, "cos", lambda angle: np.nextafter(cosine(angle), 0))
    assert table.load(options).fingerprint == here


def test_versions_are_no_dates(tmp_path):
    assert days(tmp_path, ["1.2.10", "1.3.11"]) == ["1.2.10", "1.3.11"]


def test_one_date_in_another_order_does_not_turn_new_data_round(tmp_path):
    dataset = load_table(tmp_path, column_table(["02/11/2023", "13/04/2023"]))
    path = written(tmp_path, "a\n11/02/2023\n04/13/2023\n", "new.csv")
    with pytest.raises(InputError, match=r"column `a`, `11/02/2023` .* `data.date_order` to mdy"):
        read_new(dataset, path)
    assert read_new(dataset, path, date_order="mdy").fields["x"][:, 0].tolist() == [1, -1]
    assert read_new(dataset, written(tmp_path, "a\n04/13/2023\n", "new.csv")).fields["x"][0, 0] == -1

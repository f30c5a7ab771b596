import csv
import io
import math

import pytest

from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.formatting import csv_text, safe_cell


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("loss", 0.5, "0.5000"),
        ("loss", -1.23456e-7, "-1.235e-7"),
        ("loss", 999.99, "1,000"),
        ("loss", 0, "0"),
        ("loss", 3e20, "3.000e20"),
        ("loss", None, "NaN"),
        ("loss", -math.inf, "-inf"),
        ("val_rmse", 12345.6, "12,346"),
        ("val_accuracy", 0.97214, "97.21%"),
        ("lr", 0.001, "0.001"),
        ("lr", 1.23456e-5, "1.23e-5"),
    ],
)
def test_metrics(name, value, text):
    assert formatting.metric(name, value) == text


def test_times():
    durations = [formatting.duration(seconds) for seconds in (0.002, 1.5, 59.99, 3725)]
    assert durations == ["2.0 ms", "1.50 s", "1 min 0 s", "1 h 2 min"]
    assert [formatting.clock(seconds) for seconds in (5, 3725)] == ["0:05", "1:02:05"]


def test_speeds():
    speeds = [formatting.speed(*run) for run in ((50_000, 2), (5, 2), (1, 4), (0, 1), (1, 0))]
    assert speeds == ["25,000 steps/s", "2.5 steps/s", "4.0 s/step", "", ""]


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t1", "\r1", "＝1", "-1\n=2", "+-A1", "-1e1+A1"]
)
def test_a_formula_is_marked_as_text(text):
    assert safe_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text",
    [
        "-1",
        "+2.5",
        "-1e-3",
        "-.5",
        "-1,5",
        "a=b",
        "<script>",
        "",
        "+",
        "-",
        "++",
        "+/-",
        "=",
        "+4912345",
        "+49 30 1234",
        " -5",
        "-1,234.5",
        "-2%",
    ],
)
def test_numbers_and_plain_text_are_left_alone(text):
    assert safe_cell(text) == text


def test_cells_read_back_whatever_they_hold():
    text = csv_text([["a,b", 'say "x"', "one\r=two"], [-0.1, None, "=1"]])
    assert text.endswith("\n-0.1,,'=1\n")
    assert next(csv.reader(io.StringIO(text, newline=""))) == ["a,b", 'say "x"', "one\r=two"]

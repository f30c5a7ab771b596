import math

import pytest

from lockgrad_cli.runs import wording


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
    assert wording.metric(name, value) == text


def test_times():
    durations = [wording.duration(seconds) for seconds in (0.002, 1.5, 59.99, 3725)]
    assert durations == ["2.0 ms", "1.50 s", "1 min 0 s", "1 h 2 min"]
    assert [wording.clock(seconds) for seconds in (5, 3725)] == ["0:05", "1:02:05"]


def test_speeds():
    speeds = [wording.speed(*run) for run in ((50_000, 2), (5, 2), (1, 4), (0, 1), (1, 0))]
    assert speeds == ["25,000 steps/s", "2.5 steps/s", "4.0 s/step", "", ""]

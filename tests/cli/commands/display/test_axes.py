import numpy as np
import pytest

from lockgrad_cli.commands.display.axes import linear_axis, log_axis, step_axis


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([1, 920], (0, 920, [0, 200, 400, 600, 800])),
        ([1], (0, 1, [0, 1])),
        ([101, 103], (101, 103, [101, 102, 103])),
    ],
)
def test_steps_are_marked_at_whole_numbers(steps, expected):
    assert step_axis(np.array(steps), most=8) == expected


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([1e-6, 0.01], [0, 0.005, 0.01]), ([-3, 12], [-5, 0, 5, 10, 15]), ([2, 2], [0, 2, 4])],
)
def test_a_linear_axis_encloses_its_values_in_round_ticks(values, ticks):
    assert linear_axis(np.array(values), most=4).ticks == ticks


def test_a_log_axis_thins_its_ticks_as_the_range_grows():
    assert log_axis(np.array([0.1, 5]), most=8).ticks == [0.1, 0.2, 0.5, 1, 2, 5]
    assert log_axis(np.array([1e-6, 1]), most=4).ticks == [1e-6, 1e-4, 1e-2, 1]

import numpy as np
import pytest

from lockgrad_cli.display.plots import PlotSeries, draw_plot, linear_axis, log_axis, step_axis
from lockgrad_cli.display.terminal import write

STEPS = np.arange(1, 1001)


def print_plot(title, series, **options):
    write(draw_plot(title, series, **options))


def test_a_falling_curve_runs_from_the_top_left_to_the_bottom_right(screen):
    output = screen(encoding="ascii", columns=60)
    print_plot("loss", [PlotSeries.of("loss", STEPS, 2 - STEPS / 1000)], height=10)
    starts = [line.index("*") for line in output.lines if "*" in line]
    assert len(starts) == 7 and starts == sorted(starts)
    assert max(map(len, output.lines)) == 60
    assert output.lines[0] == "loss"


def test_values_that_span_decades_get_a_log_scale(screen):
    output = screen()
    print_plot(
        "loss", [PlotSeries.of("train", STEPS, 10.0 ** (-STEPS / 250)), PlotSeries.of("[b]", [500], [0.5])]
    )
    assert output.lines[0] == "loss (log scale)  ⠒⠒ train  ⠒⠒ [b]"
    ticks = [line.split("┤")[0].strip() for line in output.lines if "┤" in line]
    assert ticks == ["0.1", "0.01", "0.001"]


def test_a_plot_keeps_the_terminals_background(screen):
    output = screen()
    print_plot("loss", [PlotSeries.of("loss", [1, 9], [2, 1])])
    assert "\x1b[38;" in output.raw_text and "\x1b[48;" not in output.raw_text


def test_without_colour_each_series_has_its_own_mark(screen):
    output = screen(terminal=False)
    print_plot("loss", [PlotSeries.of("a", [1, 9], [1, 2]), PlotSeries.of("b", [1, 9], [2, 1])])
    assert output.lines[0] == "loss  ⠒⠒ a  oo b"
    assert "\x1b" not in output.raw_text


@pytest.mark.parametrize(
    "values", [[3.0], [0.0, 0.0], [0.1] * 999, [-5, 1e-300], [1e-300, 1e300], [-3e38, 3e38], [1, np.nan, 2]]
)
def test_awkward_values_are_drawn_within_the_width(screen, values):
    output = screen(encoding="ascii")
    print_plot("loss", [PlotSeries.of("loss", STEPS[: len(values)], values)])
    assert any("*" in line for line in output.lines)
    assert max(map(len, output.lines)) == 80


def test_a_curve_with_no_finite_value_says_so(screen):
    output = screen()
    print_plot("loss", [PlotSeries.of("loss", [1], [np.nan])])
    assert output.lines == ["loss  no finite values"]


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

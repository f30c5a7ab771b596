import numpy as np

from lockgrad_cli.runs import Curve, spans_decades
from lockgrad_cli.runs.curves import CAPACITY


def test_a_short_curve_keeps_its_finite_points():
    curve = Curve()
    curve.extend([1, 2, 3, 4], [5.0, np.nan, 7.0, np.inf])
    assert np.array(curve.points()).tolist() == [[1, 3], [5, 7]]


def test_fewer_points_are_the_means_of_neighbours():
    curve = Curve()
    curve.extend([1, 2, 3, 4], [0, 2, 10, 20])
    assert np.array(curve.points(limit=2)).tolist() == [[1.5, 3.5], [1, 15]]


def test_a_long_curve_stays_small_and_keeps_its_shape():
    curve = Curve()
    for steps in np.split(np.arange(1, 100_001), 100):
        curve.extend(steps, 3.0 * steps)
    steps, values = curve.points()
    assert CAPACITY // 4 < len(curve) <= CAPACITY
    assert steps[0] < 200 and steps[-1] > 99_800 and np.all(np.diff(steps) > 0)
    np.testing.assert_allclose(values, 3 * steps)


def test_a_log_scale_needs_positive_values_far_apart():
    assert spans_decades(np.array([0.01, 2]))
    assert not any(spans_decades(np.array(values)) for values in ([1, 2], [0, 100], [-1, 100], []))

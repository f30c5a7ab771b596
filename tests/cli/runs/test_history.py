import numpy as np

from lockgrad_cli.runs.history import CAPACITY, Curve, History, spans_decades
from tests.cli.runs.samples import log_steps, sample_run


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


def steps_of(history, name):
    return history.curves[name].points()[0].tolist()


def test_each_metric_is_a_curve(tmp_path):
    history = sample_run(tmp_path / "run", steps=100).history()
    assert set(history.curves) == {"lr", "loss", "val_loss", "val_accuracy"}
    assert steps_of(history, "loss") == list(range(1, 101))
    assert history.curves["val_loss"].points()[1].tolist() == [2 / step for step in range(10, 101, 10)]


def test_a_torn_line_is_read_once_it_is_whole(tmp_path):
    path = tmp_path / "log"
    history = History(path)
    assert history.curves == {}
    path.write_bytes(b'{"step": 1, "loss": 1.0}\n\0\0\n{"step": 2, "loss": null}\n{"step": 3, "lo')
    history.refresh()
    assert steps_of(history, "loss") == [1]
    with path.open("ab") as file:
        file.write(b'ss": 0.5}\n')
    history.refresh()
    assert steps_of(history, "loss") == [1, 3]


def test_a_log_that_a_resume_cut_back_is_read_anew(tmp_path):
    folder = sample_run(tmp_path / "run", steps=30)
    history = folder.history()
    with folder.metrics_writer(after_step=20) as writer:
        log_steps(writer, 21, 50, scale=5)
    history.refresh()
    assert steps_of(history, "loss") == list(range(1, 51))


def test_a_long_log_is_sampled_but_loses_no_validation(tmp_path):
    folder = sample_run(tmp_path / "run", steps=10)
    with folder.metrics_writer() as writer:
        for last in range(1000, 150_001, 1000):
            log_steps(writer, last - 999, last)
            writer.write({"step": last, "val_loss": 1.0})
    history = folder.history()
    assert steps_of(history, "val_loss") == list(range(1000, 150_001, 1000))
    steps, losses = history.curves["loss"].points()
    assert steps[-1] > 149_500
    np.testing.assert_allclose(losses[20:], 1 / steps[20:], rtol=0.01)

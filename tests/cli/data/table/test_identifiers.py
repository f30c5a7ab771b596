import numpy as np
import pytest

from lockgrad_cli.data import Task
from tests.data_files import load_table

COUNT = 300
GENERATOR = np.random.default_rng(0)
SORTED_CLASSES = np.arange(COUNT) * 3 // COUNT
SORTED_AMOUNTS = np.sort(GENERATOR.normal(size=COUNT)).round(3)
MEASURED = np.sort(GENERATOR.choice(200_000, COUNT, replace=False))
CROWDED = np.sort(GENERATOR.choice(5 * COUNT, COUNT, replace=False))


def features(folder, values, target, task, order=slice(None), **keys):
    rows = np.array(
        [
            f"{value},{row % 7},{price}\n"
            for row, (value, price) in enumerate(zip(values, target, strict=True))
        ]
    )
    dataset = load_table(folder, "seq,other,price\n" + "".join(rows[order]), task, **keys)
    return [column.name for column in dataset.encoding.features]


@pytest.mark.parametrize("order", [slice(None), GENERATOR.permutation(COUNT)], ids=["sorted", "shuffled"])
@pytest.mark.parametrize("gap", [1, 2, 12])
@pytest.mark.parametrize(
    ("target", "task"),
    [(SORTED_CLASSES, Task.CLASSES), ((SORTED_CLASSES + 1) % 3, Task.CLASSES), (SORTED_AMOUNTS, Task.VALUES)],
    ids=["classes", "classes in another order", "amounts"],
)
def test_a_row_counter_is_left_out_under_any_name(tmp_path, order, gap, target, task):
    counter = 5000 + np.random.default_rng(gap).integers(1, gap + 1, COUNT).cumsum()
    assert features(tmp_path, counter, target, task, order) == ["other"]
    assert features(tmp_path, counter, target, task, order, features=["seq", "other"]) == ["seq", "other"]


@pytest.mark.parametrize(
    ("values", "target", "task"),
    [
        (MEASURED, SORTED_CLASSES, Task.CLASSES),
        (MEASURED, SORTED_AMOUNTS, Task.VALUES),
        (CROWDED, CROWDED + GENERATOR.normal(0, 50, COUNT).round(1), Task.VALUES),
        (CROWDED, 3 * CROWDED + 1, Task.VALUES),
        (1725 + np.arange(COUNT), SORTED_AMOUNTS, Task.VALUES),
    ],
    ids=["decides the class", "orders the target", "crowded", "gives the target", "years"],
)
def test_measurements_that_never_repeat_stay(tmp_path, values, target, task):
    assert features(tmp_path, values, target, task) == ["seq", "other"]


def test_a_long_run_is_a_counter_whatever_the_target(tmp_path):
    assert features(tmp_path, range(COUNT), GENERATOR.normal(size=COUNT), Task.VALUES) == ["other"]


def test_a_short_run_is_a_counter_only_if_it_sorts_the_target(tmp_path):
    ranks = np.arange(1, 81)
    assert features(tmp_path, ranks, ranks + GENERATOR.normal(0, 5, 80), Task.VALUES) == ["seq", "other"]
    assert features(tmp_path, ranks, [0] * 40 + [1] * 38 + [0, 1], Task.CLASSES) == ["other"]


@pytest.mark.parametrize(("name", "others"), [("age", ",b"), ("day", ",b"), ("a", "")])
def test_a_time_stays_and_so_does_the_only_column(tmp_path, name, others):
    rows = (f"{row}{others and f',{row % 3}'},{row**2}\n" for row in range(100))
    dataset = load_table(tmp_path, f"{name}{others},price\n" + "".join(rows))
    assert dataset.encoding.features[0].name == name


def test_a_measurement_that_decides_the_target_stays(tmp_path):
    weights = 500 + np.random.default_rng(0).choice(400, 80, replace=False)
    assert features(tmp_path, weights, weights > 700, Task.CLASSES) == ["seq", "other"]
    assert features(tmp_path, weights, weights**1.3, Task.VALUES) == ["seq", "other"]


def test_repeated_rows_do_not_hide_a_counter(tmp_path):
    copied = np.tile(np.arange(COUNT), 3)
    assert features(tmp_path, range(0, 5 * COUNT, 5), SORTED_CLASSES, Task.CLASSES, copied) == ["other"]
    assert features(tmp_path, [*range(COUNT), 7], [*SORTED_CLASSES, 0], Task.CLASSES) == ["other"]
    assert features(tmp_path, copied, SORTED_CLASSES[copied], Task.CLASSES) == ["seq", "other"]

import numpy as np
import pytest

from lockgrad_cli.data import Arrays, Encoding, Idx, LoadOptions, Task
from lockgrad_cli.data.hashing import scrambled
from lockgrad_cli.data.source import OtherPath
from lockgrad_cli.data.splitting import hold_out_at_random, hold_out_groups, hold_out_latest, quantiles
from lockgrad_cli.errors import InputError
from tests.data_files import CLASSES, idx_bytes, written


def draw(keys, strata, share=0.2, seed=0, drawn=None):
    earlier = drawn and Encoding(task=Task.CLASSES, dtype="float32", fields={}, drawn=drawn)
    notes = []
    return *hold_out_groups(
        scrambled(keys), strata, share, LoadOptions(seed=seed, encoding=earlier), notes
    ), notes


def test_a_random_share_is_the_one_that_stored_runs_had():
    assert np.flatnonzero(hold_out_at_random(103, 0.1, seed=4)).tolist() == [
        1,
        12,
        19,
        65,
        67,
        69,
        70,
        72,
        76,
        90,
    ]


@pytest.mark.parametrize(("share", "count"), [(0.001, 1), (0.999, 4)])
def test_a_share_leaves_a_row_on_each_side(share, count):
    assert hold_out_at_random(5, share, seed=0).sum() == count
    assert draw(np.arange(5), np.zeros(5, int), share)[0].sum() == count


def test_one_row_cannot_be_shared():
    with pytest.raises(InputError, match="cannot take a share of 1 row"):
        draw(np.arange(1), np.zeros(1, int))


@pytest.mark.parametrize(("rare", "share"), [(6, 0.2), (6, 0.02), (2, 0.1), (2, 0.9)])
def test_a_rare_class_is_on_each_side_at_every_seed(rare, share):
    strata = (np.arange(600) < rare).astype(int)
    shares = [draw(np.arange(600), strata, share, seed)[0] for seed in range(20)]
    assert {held_out.sum() for held_out in shares} == {round(600 * share)}
    assert {held_out[:rare].sum() for held_out in shares} == {1}
    assert len({held_out.tobytes() for held_out in shares}) == 20


def test_each_class_gives_its_share_and_a_class_of_one_row_trains():
    strata = np.repeat([0, 1, 2, 3], [700, 200, 99, 1])
    assert np.bincount(strata[draw(np.arange(1000), strata)[0]], minlength=4).tolist() == [140, 40, 20, 0]


def test_many_tiny_classes_do_not_take_over_the_share():
    strata = np.concatenate([np.zeros(800, int), np.arange(1, 101).repeat(2)])
    assert np.count_nonzero(draw(np.arange(1000), strata, 0.1)[0][:800]) == 90


def test_a_group_larger_than_the_share_trains():
    keys = np.arange(1000).clip(400)
    assert {draw(keys, np.zeros(1000, int), 0.1, seed)[0].sum() for seed in range(30)} == {100}


def test_numbers_are_stratified_by_tenths():
    target = np.random.default_rng(0).lognormal(0, 2, 500)
    held_out = draw(np.arange(500), quantiles(target, 0.2))[0]
    assert held_out[np.argsort(target)].reshape(10, 50).sum(axis=1).tolist() == [10] * 10


def test_the_latest_rows_do_not_part_one_time():
    times = np.array([5, 1, 4, np.nan, 4, 2, 3, 3, 3, 0])
    assert np.flatnonzero(hold_out_latest(times, 0.3)).tolist() == [0, 2, 4]


@pytest.mark.parametrize("case", range(60))
def test_a_later_run_holds_out_no_trained_row_and_a_resumed_one_the_same_rows(case):
    random = np.random.default_rng(case)
    count = int(random.choice([30, 300, 6000]))
    keys = random.integers(0, count * random.choice([1, 100]), count + count // 10)
    strata = random.zipf(2, len(keys)).clip(max=random.choice([2, 40]))
    first, drawn, _ = draw(keys[:count], strata[:count], 0.2, case)
    np.testing.assert_array_equal(draw(keys[:count], strata[:count], 0.2, case, drawn)[0], first)
    rows, share = random.permutation(len(keys))[3:], random.choice([0.1, 0.2, 0.5])
    later, drawn, _ = draw(keys[rows], strata[rows], share, case + 1, drawn)
    assert later.any()
    assert not set(keys[rows][later]) & set(keys[:count][~first])
    resumed, again, _ = draw(keys[rows], strata[rows], share, case + 1, drawn)
    np.testing.assert_array_equal(resumed, later)
    assert again == drawn


def test_a_later_run_says_when_it_cannot_have_its_share():
    keys, strata = np.arange(100), np.zeros(100, int)
    held_out, drawn, _ = draw(keys, strata)
    assert draw(keys, strata, 0.5, drawn=drawn)[2] == [
        "Held out 20 rows, not 50, so that the earlier run trained on none of them."
    ]
    assert "may have trained" in draw(keys[~held_out], strata[:80], drawn=drawn)[2][0]
    other, _, notes = draw(keys + 100, strata, 0.5, drawn=drawn)
    assert (other.sum(), notes) == (50, [])


X = np.random.default_rng(0).normal(size=(200, 3, 2))
Y = (np.arange(200) < 10).astype(int)


def saved(folder, name="data.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def held_out(folder, rows, y=Y, loading=CLASSES, x=X):
    path = saved(folder, x=x[rows], y=y[rows])
    return rows[Arrays(path=path, target="y", validation=0.2).load(loading).held_out_records]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (Y, Task.CLASSES),
        (np.eye(2)[Y], Task.CLASSES),
        (Y[:, None] * 1.0, Task.BINARY),
        (Y * 1.5, Task.VALUES),
    ],
    ids=["labels", "one-hot", "binary", "numbers"],
)
def test_arrays_are_stratified_whatever_their_order_or_precision(tmp_path, y, task):
    first = held_out(tmp_path, np.arange(200), y, LoadOptions(task=task))
    assert (len(first), Y[first].sum()) == (40, 2)
    rows = np.random.default_rng(1).permutation(200)
    assert sorted(held_out(tmp_path, rows, y, LoadOptions(task=task, dtype="float64"))) == first.tolist()


def test_copies_in_arrays_stay_on_one_side(tmp_path):
    assert set(np.bincount(held_out(tmp_path, np.tile(np.arange(200), 3))).tolist()) == {0, 3}


def test_arrays_of_few_distinct_rows_are_split_by_row(tmp_path):
    assert len(held_out(tmp_path, np.arange(200), x=np.zeros((200, 2)))) == 40


def test_copies_of_a_picture_stay_on_one_side(tmp_path):
    pictures = np.tile(np.random.default_rng(0).integers(0, 256, (40, 4, 4), np.uint8), (2, 1, 1))
    rows = (
        Idx(images=written(tmp_path, idx_bytes(pictures)), validation=0.25)
        .load(LoadOptions())
        .held_out_records
    )
    assert (len(rows), len(set(rows % 40))) == (20, 10)


@pytest.mark.parametrize(("start", "note"), [(0, "All the"), (75, "25 of the 100"), (99, None)])
def test_validation_rows_that_are_training_rows_get_a_note(tmp_path, start, note):
    other = OtherPath(path=saved(tmp_path, "other.npz", x=X[start : start + 100], y=Y[start : start + 100]))
    notes = (
        Arrays(path=saved(tmp_path, x=X[:100], y=Y[:100]), target="y", validation=other).load(CLASSES).notes
    )
    assert [each.partition(" validation rows are in the training")[0] for each in notes] == [note] * bool(
        note
    )

import numpy as np
import pytest

from lockgrad.core.errors import ArgumentError
from lockgrad_cli.data import Arrays, Idx, Loading, Task
from lockgrad_cli.data.source import OtherPath
from tests.data_files import CLASSES, idx_bytes, written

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
    first = held_out(tmp_path, np.arange(200), y, Loading(task=task))
    assert (len(first), Y[first].sum()) == (40, 2)
    rows = np.random.default_rng(1).permutation(200)
    assert sorted(held_out(tmp_path, rows, y, Loading(task=task, dtype="float64"))) == first.tolist()


def test_copies_in_arrays_stay_on_one_side(tmp_path):
    assert set(np.bincount(held_out(tmp_path, np.tile(np.arange(200), 3))).tolist()) == {0, 3}


def test_arrays_of_few_distinct_rows_are_split_by_row(tmp_path):
    assert len(held_out(tmp_path, np.arange(200), x=np.zeros((200, 2)))) == 40


def test_copies_of_a_picture_stay_on_one_side(tmp_path):
    pictures = np.tile(np.random.default_rng(0).integers(0, 256, (40, 4, 4), np.uint8), (2, 1, 1))
    rows = (
        Idx(images=written(tmp_path, idx_bytes(pictures)), validation=0.25).load(Loading()).held_out_records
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


@pytest.mark.parametrize("validation", [None, OtherPath(path="other.npz")])
def test_a_split_with_no_share_is_refused(validation):
    with pytest.raises(ArgumentError, match=r"set `data\.validation` to a share"):
        Arrays(path="data.npz", validation=validation, split="random")

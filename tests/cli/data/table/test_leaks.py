import numpy as np
import pytest

from lockgrad_cli.data import Task
from lockgrad_cli.data.table import leaks
from lockgrad_cli.data.table.keys import SplitColumn, TableFile
from tests.tables import load, noise, table, taken, visits

ROWS = {name: cells for name, cells in noise(300).items() if name != "id"}
YES, AMOUNT = ROWS["y"] == "yes", np.random.default_rng(5).lognormal(size=300).round(2)


@pytest.mark.parametrize(
    ("leak", "y", "task"),
    [
        (np.where(YES, "paid", "open"), YES, Task.CLASSES),
        (np.where(YES, AMOUNT, -AMOUNT), YES, Task.CLASSES),
        (np.where(YES, AMOUNT.astype(str), ""), YES, Task.CLASSES),
        (np.where(np.sort(AMOUNT)[-7] < AMOUNT, AMOUNT, 0), np.sort(AMOUNT)[-7] < AMOUNT, Task.CLASSES),
        ((AMOUNT * 1.19).round(2), AMOUNT, Task.VALUES),
    ],
    ids=["words", "a threshold", "blanks", "a rare class", "a multiple"],
)
def test_a_column_that_gives_the_target_away_gets_a_note_whose_advice_works(tmp_path, leak, y, task):
    path = table(tmp_path, **ROWS | {"leak": leak, "y": y})
    assert [note.partition(" If the rows")[0] for note in load(path, task).notes if "away" in note] == [
        "`leak` alone gives `y` away. If a column is not known before the target is, "
        "list it in `data.exclude`."
    ]
    assert load(path, task, exclude=["leak"]).notes == []


@pytest.mark.parametrize(
    ("columns", "task"),
    [
        (ROWS | {"y": ROWS["a"] + AMOUNT / 5}, Task.VALUES),
        (ROWS | {"good": YES ^ (AMOUNT > 4)}, Task.CLASSES),
        (ROWS | {"y": np.arange(300) < 3}, Task.CLASSES),
        (taken(ROWS, np.arange(6000) % 300), Task.CLASSES),
    ],
    ids=["a good number", "a good category", "a rare class", "copies"],
)
def test_an_honest_table_gets_no_note(tmp_path, columns, task):
    assert load(table(tmp_path, **columns), task).notes == []


@pytest.mark.parametrize("keys", [{}, {"ids": ["patient"]}, {"exclude": ["patient"]}, {"features": ["a"]}])
def test_an_id_whose_rows_share_the_target_gets_a_note_until_a_split_is_chosen(tmp_path, keys):
    path = table(tmp_path, **visits())
    assert "set `data.split.group` to `patient`" in load(path, **keys).notes[-1]
    assert not any(
        "flatters" in note for note in load(path, split=SplitColumn(group="patient"), **keys).notes
    )
    assert not any("flatters" in note for note in load(path, split="stratified", **keys).notes)


@pytest.mark.parametrize("keys", [{}, {"ids": ["ward"]}])
def test_the_note_on_a_repeating_column_offers_the_split_by_group(tmp_path, keys):
    path = table(tmp_path, **visits("ward", patients=8, each=40) | {"a": noise(320)["a"]})
    assert load(path, **keys).notes[-1].endswith("set `data.split.group` to `ward`.")
    assert load(path, split=SplitColumn(group="ward"), exclude=["ward"]).notes == []


def test_what_is_constant_in_a_group_does_not_give_the_target_away(tmp_path):
    path = table(tmp_path, **visits(each=10), age=AMOUNT[:100].repeat(10))
    assert load(path, split=SplitColumn(group="patient"), exclude=["patient"]).notes == []


def test_a_column_that_is_left_out_is_never_refused(tmp_path):
    path = table(tmp_path, **ROWS, shop_id=np.resize(['"1,000"', '"2,000"'], 300))
    assert load(path, exclude=["shop_id"]).notes == []


def test_an_id_is_found_in_a_sample_of_a_long_table(tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "SAMPLE_ROWS", 500)
    assert "`data.split.group` to `case`" in load(table(tmp_path, **visits("case", int, 1000))).notes[-1]


def test_validating_on_the_training_file_gets_a_note(tmp_path):
    path = table(tmp_path, a=np.arange(100) % 2, b=np.arange(100) % 3, y=np.arange(100) % 7 < 3)
    (note,) = load(path, validation=TableFile(path=path)).notes
    assert note.startswith("All the validation rows are in the training data too")
    other = table(tmp_path, "other.csv", a=[0, 1], b=[0, 1], y=[True, True])
    assert load(path, validation=TableFile(path=other)).notes == []

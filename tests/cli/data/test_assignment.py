import dataclasses

import numpy as np
import pytest

from lockgrad_cli.data import Arrays, Encoding, LoadOptions, Table, Task, Text
from lockgrad_cli.data.assignment import SplitBasis, draw_folds
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.data.table.keys import SplitColumn
from lockgrad_cli.errors import InputError
from tests.tables import noise, shuffled, table, taken, visits

FIVE = LoadOptions(task=Task.CLASSES, folds=5)


def folds_of(path, options=FIVE, **keys):
    dataset = Table(path=path, target="y", **keys).load(options)
    return dataset.training.fields[dataset.encoding.fold_field], dataset


def test_every_row_trains_and_is_validated_in_one_stratified_fold(tmp_path):
    columns = noise(203)
    folds, dataset = folds_of(table(tmp_path, **columns))
    assert len(dataset.training) == len(dataset.validation) == 203
    assert dataset.validation.fields is dataset.training.fields
    assert dataset.encoding.folds == 5
    for rows in (columns["y"] == "yes", columns["y"] == "no", slice(None)):
        assert np.ptp(np.bincount(folds[rows])) <= 1


def test_a_fold_follows_from_the_row_and_its_copies_share_it(tmp_path):
    columns = taken(noise(100), np.arange(130) % 100)
    mixed = shuffled(columns)
    first, second = (folds_of(table(tmp_path, **each), exclude=["id"])[0] for each in (columns, mixed))
    assert (first[:30] == first[100:]).all()
    assert (second == first[mixed["id"]]).all()


def test_groups_stay_whole_and_few_groups_give_fewer_folds(tmp_path):
    for patients, count in ((40, 5), (3, 3)):
        path = table(tmp_path, **visits(patients=patients) | {"y": np.arange(patients * 5) % 2})
        folds, dataset = folds_of(path, split=SplitColumn(group="patient"))
        assert not np.ptp(folds.reshape(-1, 5), axis=1).any()
        assert dataset.encoding.folds == len(set(folds)) == count


def test_by_time_all_members_hold_out_the_latest_rows_which_fit_nothing(tmp_path):
    path = table(tmp_path, **noise(100) | {"day": np.arange(100)[::-1] // 2})
    folds, dataset = folds_of(path, split=SplitColumn(time="day"), features=["day"])
    assert folds.tolist() == [0] * 20 + [-1] * 80
    assert (dataset.encoding.folds, len(dataset.training), len(dataset.validation)) == (1, 100, 20)
    assert dataset.encoding.features[0].mean == 19.5


def test_the_fold_field_gives_way_to_a_column_and_to_validation(tmp_path):
    path = table(tmp_path, **noise(50) | {"fold": np.arange(50) % 7})
    assert folds_of(path, ids=["fold"])[1].encoding.fold_field == "fold_"
    assert Table(path=path, target="y", validation=0.2).load(FIVE).encoding.fold_field is None


def test_leaks_are_noted_under_folds(tmp_path):
    notes = folds_of(table(tmp_path, **visits()), exclude=["patient"])[1].notes
    assert any("`data.split.group`" in note for note in notes)


def test_rows_keep_an_earlier_runs_folds_though_others_come_and_go(tmp_path):
    columns, rows = noise(300), np.random.default_rng(0).permutation(300)[:250]
    before, dataset = folds_of(table(tmp_path, **taken(columns, slice(200))))
    options = dataclasses.replace(FIVE, seed=9, encoding=Encoding.from_json(dataset.encoding.to_json()))
    after, _ = folds_of(table(tmp_path, **taken(columns, rows)), options)
    assert (after[rows < 200] == before[rows[rows < 200]]).all()


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([3, 2, 1, 0, 7, 6, 5, 4], [0, 0, -1, -1, 2, 2, 1, 1]),
        ([0] * 9 + [1, 2, 3], [-1] * 9 + [0, 1, 2]),
        ([0, 1, 2] + [3] * 9, [-1, 0, 1] + [2] * 9),
        ([5, np.nan, 5, 8], [-1, -1, -1, 0]),
    ],
)
def test_folds_by_time_follow_a_first_span(times, expected):
    assert draw_folds(SplitBasis(len(times), times=np.array(times, float)), 3, 0)[0].tolist() == expected


@pytest.mark.parametrize("split", [None, "random"])
@pytest.mark.parametrize("validation", [None, 0.25])
def test_each_row_is_tested_once_by_a_round_that_has_no_other_use_for_it(tmp_path, split, validation):
    np.savez(tmp_path / "data.npz", x=np.arange(40.0)[:, None], y=np.arange(40) % 2)
    source, tested = Arrays(path=tmp_path / "data.npz", target="y", split=split, validation=validation), []
    for index in range(4):
        dataset = source.load(dataclasses.replace(FIVE, test_fold=HeldOutFold(index, 4)))
        assert sorted([*{*dataset.training.rows, *dataset.validation.rows}, *dataset.test.rows]) == [
            *range(40)
        ]
        tested += [*dataset.test.rows]
    assert sorted(tested) == [*range(40)]


def test_a_round_by_time_has_only_the_past(tmp_path):
    (tmp_path / "text.txt").write_text("abc" * 27)
    dataset = Text(path=tmp_path / "text.txt", context=4, validation=0.2).load(
        LoadOptions(task=Task.CLASSES, test_fold=HeldOutFold(1, 3))
    )
    rows = [each.rows.tolist() for each in (dataset.training, dataset.validation, dataset.test)]
    assert rows == [[*range(8)], [8, 9], [*range(10, 15)]]


def test_more_test_folds_than_groups_are_refused(tmp_path):
    path = table(tmp_path, **visits(patients=3) | {"y": np.arange(15) % 2})
    with pytest.raises(InputError, match="it allows 3 folds"):
        folds_of(
            path, dataclasses.replace(FIVE, test_fold=HeldOutFold(0, 4)), split=SplitColumn(group="patient")
        )

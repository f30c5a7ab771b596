import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import Encoding, Table, Task
from lockgrad_cli.data.table.keys import SplitColumn
from lockgrad_cli.errors import InputError
from tests.data_files import load_table, written
from tests.tables import load, noise, shuffled, sides, table, taken, visits


def varied(seed):
    """A table with a column of each kind, blanks and copies, and the task of its target."""
    random = np.random.default_rng(seed)
    columns = noise(count := int(random.integers(60, 200)), seed)
    columns["a"] = np.where(random.random(count) < 0.1, np.nan, columns["a"])
    columns["day"] = (np.datetime64("2024-01-01") + random.integers(0, 300, count)).astype(str)
    columns["member"] = random.random(count) < 0.5
    if seed % 2:
        columns["y"] = random.normal(size=count).round(2)
    columns = taken(columns, random.integers(0, count, count)) | {"id": np.arange(count)}
    return columns, Task.VALUES if seed % 2 else Task.CLASSES


def other_savings(folder, columns):
    yield table(folder, **dict(reversed(columns.items())))
    yield table(
        folder, **columns | {"b": columns["b"] * 1.0, "member": np.where(columns["member"], "TRUE", "FALSE")}
    )
    text = table(folder, **columns).read_text().replace(",", ";").replace(".", ",").replace("nan", "")
    yield written(folder, text.replace("\n", "\r\n").encode("utf-16"))
    typed = pa.table(columns | {"a": pa.array(columns["a"].astype(np.float32), from_pandas=True)})
    pyarrow.parquet.write_table(typed, folder / "table.parquet")
    yield folder / "table.parquet"
    yield written(folder, "\n".join(map(json.dumps, typed.to_pylist())), "table.jsonl")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("split", [None, SplitColumn(group="b"), SplitColumn(time="day")])
def test_the_split_does_not_depend_on_the_rows_order_or_on_how_the_table_is_saved(tmp_path, seed, split):
    columns, task = varied(seed)
    expected = sides(load(table(tmp_path, **columns), task, seed, split=split), columns["id"])
    columns = shuffled(columns, seed)
    for path in other_savings(tmp_path, columns):
        assert sides(load(path, task, seed, split=split), columns["id"]) == expected


@pytest.mark.parametrize(("distinct", "times"), [(300, 3), (60, 10), (20, 3)])
def test_copies_stay_on_one_side_though_their_ids_unused_columns_and_targets_differ(
    tmp_path, distinct, times
):
    origin = np.tile(np.arange(distinct), times)
    other = noise(len(origin), 1)
    columns = taken(noise(distinct), origin) | {"id": other["id"], "y": other["y"], "unused": other["a"]}
    training, held_out = sides(load(table(tmp_path, **columns), exclude=["unused"]), origin)
    assert (len(held_out), training & held_out) == (distinct // 5, set())


@pytest.mark.parametrize("levels", [2, 5])
def test_a_table_of_few_distinct_rows_is_split_by_row_in_any_order(tmp_path, levels):
    cells = np.random.default_rng(0).integers(0, levels, (3, 2000))
    columns = {"a": cells[0], "b": cells[1], "c": cells[2], "y": cells.sum(axis=0) % 2}
    dataset, other = (load(table(tmp_path, **each)) for each in (columns, shuffled(columns)))
    training, held_out = sides(dataset, [100, 10, 1] @ cells)
    assert (len(dataset.validation), len(training)) == (400, levels**3)
    assert len(held_out) > 0.9 * levels**3
    rows = [
        sorted(each.validation.fields["x"][each.validation.rows].round(4).tolist())
        for each in (dataset, other)
    ]
    assert rows[0] == rows[1]


def test_six_frauds_are_on_each_side_at_every_seed(tmp_path):
    columns = noise(600) | {"y": np.arange(600) % 100 == 0}
    path = table(tmp_path, **columns)
    for seed in range(10):
        assert sides(load(path, seed=seed), columns["y"]) == ({False, True}, {False, True})


@pytest.mark.parametrize("added", [0, 20])
def test_a_run_that_starts_from_another_validates_on_no_trained_row(tmp_path, added):
    columns = noise(300 + added)
    first = load(table(tmp_path, **taken(columns, slice(300))))
    later, encoding = shuffled(columns), Encoding.from_json(first.encoding.to_json())
    _, held_out = sides(load(table(tmp_path, **later), seed=1, encoding=encoding), later["id"])
    assert len(held_out) >= 60
    assert not held_out & sides(first, range(300))[0]


def test_whole_groups_are_held_out_by_a_column_that_is_no_feature(tmp_path):
    columns = visits()
    dataset = load(table(tmp_path, **columns), split=SplitColumn(group="Patient"), exclude=["patient"])
    training, held_out = sides(dataset, columns["patient"])
    assert (len(training), len(held_out), dataset.notes) == (80, 20, [])
    assert [column.name for column in dataset.encoding.features] == ["a", "b"]


def test_rows_of_no_group_are_split_by_row(tmp_path):
    columns = noise(100) | {"c": [""] * 90 + ["p", "q"] * 5}
    dataset = load(table(tmp_path, **columns), split=SplitColumn(group="c"))
    assert 20 <= len(dataset.validation) < 25
    assert "Split 90 rows with no `c` row by row." in dataset.notes


def test_the_latest_rows_are_held_out_by_their_dates_and_not_their_spelling(tmp_path):
    days = [f"{day}/{month}/2024" for month in (12, 2, 3, 4, 9) for day in (5, 20)]
    path = table(tmp_path, a=np.arange(11) / 2, day=[*days, ""], y=["", *np.arange(10) % 3])
    dataset = load(path, split=SplitColumn(time="day"), features=["a"], validation=0.3)
    assert dataset.held_out_records.tolist() == [1, 8, 9]
    assert "Kept 1 row with no `day` in training." in dataset.notes


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (SplitColumn(time="c"), "`c` holds neither"),
        (SplitColumn(time="same"), "two times or more"),
        (SplitColumn(group="same"), "two groups or more"),
        (SplitColumn(group="Y"), "names the target"),
        (SplitColumn(group="sme"), "did you mean `same`"),
    ],
)
def test_a_column_that_cannot_split_the_rows_is_refused(tmp_path, split, message):
    with pytest.raises(InputError, match=message):
        load(table(tmp_path, **noise(20), same=[1] * 20), split=split)


def test_keys_that_contradict_each_other_are_refused():
    with pytest.raises(ArgumentError, match="either `group` or `time`"):
        SplitColumn(group="a", time="b")
    with pytest.raises(ArgumentError, match="which `ids` names too"):
        Table(path="table.csv", ids=["a"], exclude=["a"])


def test_threads_change_nothing_that_is_loaded(tmp_path, monkeypatch):
    rows = (f"{row % 7 or ''},{row * 37 % 101},{'ab'[row % 2]},{row % 13}\n" for row in range(3000))
    content = "a,b,c,price\n" + "".join(rows)
    monkeypatch.setattr("lockgrad_cli.data.table.encoding.SLICE_CELLS", 1)
    alone = load_table(tmp_path, content, validation=0.2)
    monkeypatch.setattr("lockgrad_cli.data.table.store.FEWEST_ROWS_FOR_THREADS", 0)
    together = load_table(tmp_path, content, validation=0.2)
    assert (together.fingerprint, together.notes) == (alone.fingerprint, alone.notes)

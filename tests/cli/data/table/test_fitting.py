import numpy as np
import pyarrow.compute as pc
import pytest

from lockgrad.errors import ArgumentError
from lockgrad_cli.data import LoadOptions, Table, Task
from lockgrad_cli.data.table import parsing
from lockgrad_cli.data.table.keys import TableFile
from lockgrad_cli.errors import InputError
from tests.data_files import SALES, assert_same_fields, column_table, feature_values, load_table, written


def test_numbers_are_standardized_and_categories_are_one_hot(tmp_path):
    dataset = load_table(tmp_path, "a,b,price\n1,red,10\n3,,30\n1,blue,10\n3,NA,30\n")
    expected = [[-1, 0, 0, 1, 0], [1, 0, 0, 0, 1], [-1, 0, 1, 0, 0], [1, 1, 0, 0, 0]]
    assert_same_fields(
        dataset.training.fields, {"x": np.float32(expected), "price": np.float32([-1, 1, -1, 1])}
    )
    assert dataset.encoding.in_own_units(dataset.training.fields["price"]).tolist() == [10, 30, 10, 30]
    assert [tuple(line) for line in dataset.encoding.describe()] == [
        ("a", "number", "mean 2, deviation 1"),
        ("b", "category", "4 categories: `NA`, `blue`, `red`, and blank"),
        ("price", "target", "mean 20, deviation 10"),
    ]


def test_a_large_offset_loses_no_precision(tmp_path):
    dataset = load_table(tmp_path, column_table([10**12 + 1, 10**12 + 3]))
    assert dataset.training.fields["x"].tolist() == [[-1], [1]]


def test_a_constant_column_gives_no_nan(tmp_path):
    fields = load_table(tmp_path, "a,price\n" + "0.1,0.7\n" * 3).training.fields
    assert (fields["x"].tolist(), fields["price"].tolist()) == ([[0]] * 3, [0] * 3)


def test_everything_is_fitted_on_the_training_rows_alone(tmp_path):
    content = "a,b,user,price\n" + "".join(f"{row**2},b{row},{row},{row**3}\n" for row in range(8))
    dataset = load_table(tmp_path, content, ids=["user"], validation=0.25)
    rows, (number, category) = dataset.training.rows, dataset.encoding.features
    assert (number.mean, number.deviation) == (np.mean(rows**2), np.std(rows**2))
    assert dataset.encoding.target_mean == np.mean(rows**3)
    assert category.values == [f"b{row}" for row in rows]
    assert dataset.validation.fields["user"][dataset.validation.rows].tolist() == [6, 6]
    assert dataset.encoding.fields["user"].vocabulary == 7


def test_a_validation_file_has_its_own_dialect_and_the_training_scale(tmp_path):
    other = TableFile(path=written(tmp_path, "price;a\n5;1.000\n", "other.csv"), decimal=",")
    fields = load_table(tmp_path, "a,price\n-1,0\n1,2\n", validation=other).validation.fields
    assert (fields["x"].tolist(), fields["price"].tolist()) == ([[1000]], [4])


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        (["9", "3", "5", "3"], ["3", "5", "9"], [2, 0, 1, 0]),
        (["10", "-1", "9", "9.0", "NA"], ["-1", "9", "10"], [2, 0, 1, 1]),
        (["=1+1", "<script>", "", "cat "], ["<script>", "=1+1", "cat"], [1, 0, 2]),
        (["TRUE", "FALSE", "true"], ["FALSE", "TRUE"], [1, 0, 1]),
        (["cat\0", "dog", "cat"], ["cat", "dog"], [0, 1, 0]),
        (["007", "7"], ["007", "7"], [0, 1]),
    ],
)
def test_classes_are_sorted_and_spelled_as_in_the_data(tmp_path, labels, classes, numbers):
    dataset = load_table(tmp_path, column_table(labels), Task.CLASSES, target="a")
    assert (dataset.encoding.classes, dataset.training.fields["a"].tolist()) == (classes, numbers)


def test_rows_with_no_target_are_skipped_before_fitting(tmp_path):
    dataset = load_table(tmp_path, "a,price\n1,1\n100,\n3,2\n100,NA\n")
    assert dataset.training.fields["x"].tolist() == [[-1], [1]]
    assert dataset.notes == ["Skipped 2 rows of table.csv with no `price`."]


def test_free_text_and_row_identifiers_are_left_out_with_a_note(tmp_path):
    rows = (f"{7 * row + 3},A-{row},review {row % 500},{row % 900},,{row % 2}\n" for row in range(1500))
    content = "OrderID,code,review,size,unused,price\n" + "".join(rows)
    dataset = load_table(tmp_path, content)
    assert [column.name for column in dataset.encoding.features] == ["size"]
    assert {note.split(":")[0] for note in dataset.notes} == {
        f"Left out `{name}`" for name in ("OrderID", "code", "review", "unused")
    }
    asked = load_table(tmp_path, content, features=["OrderID", "review"], categorical=["review"])
    assert asked.encoding.fields["x"].shape == (501,)


@pytest.mark.parametrize(
    ("name", "first", "step", "note"),
    [
        ("Kundennummer", 1, 3, "Left out"),
        ("注文番号", 1, 3, "Left out"),
        ("ean", 4_006_381_333_931, 977, "Left out"),
        ("ticket", 1000, 1, "if it only counts the rows"),
        ("seconds", 1_700_000_000, 977, None),
        ("weight", 1000, 3, None),
    ],
)
def test_whole_numbers_that_never_repeat(tmp_path, name, first, step, note):
    content = f"{name},a,price\n" + "".join(f"{first + step * row},{row % 3},1\n" for row in range(60))
    dataset = load_table(tmp_path, content)
    assert len(dataset.encoding.features) == (1 if note == "Left out" else 2)
    assert [note in each for each in dataset.notes] == ([True] if note else [])


@pytest.mark.parametrize("other", ["dream", "Dream.", "Ｄｒｅａｍ"])
@pytest.mark.parametrize(("task", "target"), [(Task.VALUES, "price"), (Task.CLASSES, "a")])
def test_labels_that_look_alike_stay_apart_with_a_note(tmp_path, other, task, target):
    dataset = load_table(tmp_path, column_table(["Dream", other, "a", "A", "Dream"]), task, target=target)
    [note] = dataset.notes
    assert all(words in note for words in ("`Dream`", f"`{other}`", "apart in `a`"))


def test_a_time_of_day_is_described_by_the_clock(tmp_path):
    [line, _] = load_table(tmp_path, column_table(["08:30", "12:30"])).encoding.describe()
    assert tuple(line) == ("a", "date", "mean 10:30, deviation 2 hours, with the place in the day")


def test_codes_that_are_often_numbers_are_no_number_column(tmp_path):
    cells = [f"PC {row}" if row % 4 == 0 else row for row in range(40)]
    content = "a,b,price\n" + "".join(f"{cell},1,2\n" for cell in cells)
    assert load_table(tmp_path, content).notes[0].startswith("Left out `a`")


def test_numbers_can_be_categories(tmp_path):
    dataset = load_table(tmp_path, column_table([10, 2, "3+", "2.0"]), categorical=["a"])
    assert feature_values(dataset) == ["10", "2", "3+", "2"]


def test_ids_need_no_features(tmp_path):
    fields = load_table(tmp_path, column_table([20, 3, "", 20]), ids=["a"]).training.fields
    assert (list(fields), fields["a"].tolist()) == (["a", "price"], [1, 0, 2, 1])


def test_a_target_called_x_gives_way_to_the_features(tmp_path):
    dataset = load_table(tmp_path, "x,y\n1,7\n3,5\n", target="x")
    fields = dataset.training.fields
    assert (fields["x"].tolist(), fields[dataset.encoding.target].tolist()) == ([[1], [-1]], [-1, 1])


def test_columns_that_wait_on_disk_come_back_the_same(tmp_path, monkeypatch):
    expected = load_table(tmp_path, SALES).training.fields
    monkeypatch.setattr(parsing, "IN_MEMORY_BYTES", 1)
    assert_same_fields(load_table(tmp_path, SALES).training.fields, expected)


def test_fine_tuning_keeps_the_earlier_scaling_and_classes(tmp_path):
    earlier = load_table(tmp_path, "a,price\n1,p\n3,q\n1,r\n3,r\n", Task.CLASSES).encoding
    loading = LoadOptions(task=Task.CLASSES, encoding=earlier)
    fields = Table(path=written(tmp_path, "a,price\n5,r\n"), target="price").load(loading).training.fields
    assert (fields["x"].tolist(), fields["price"].tolist()) == ([[3]], [2])
    other = Table(path=written(tmp_path, "b,price\n5,s\n7,t\n"), target="price").load(loading)
    assert (other.encoding.classes, feature_values(other, "b")) == (["s", "t"], [5, 7])
    assert "anew" in other.notes[0]


@pytest.mark.parametrize(
    ("content", "task", "keys", "message"),
    [
        (SALES, Task.VALUES, {"target": "city"}, "`Zürich` is not a number.* use `loss: cross_entropy`"),
        (SALES, Task.BINARY, {"target": "city"}, "has 3 classes .* needs two"),
        (SALES, Task.VALUES, {"ids": ["citty"]}, r"did you mean `city`\?"),
        (SALES, Task.VALUES, {"features": []}, "has no column to learn from"),
        (SALES, Task.VALUES, {"features": ["PRICE"]}, "is the target or an id too"),
        ("a,price\n1,\n", Task.VALUES, {}, "is blank in every row"),
        ("a,price\n1,\n", Task.CLASSES, {}, "is blank in every row"),
        ("a,price\n1,p\n2,p\n", Task.CLASSES, {}, "is always `p`"),
        ("x,b,price\n1,2,3\n", Task.VALUES, {"ids": ["x"]}, "the id column `x`"),
        (column_table(range(200)), Task.CLASSES, {}, "200 different values .* use `loss: mse`"),
        (column_table(range(2001)), Task.VALUES, {"categorical": ["a"]}, '`trainer init` .* "data.ids='),
    ],
    ids=lambda value: str(value)[:16],
)
def test_refusals(tmp_path, content, task, keys, message):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, content, task, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"features": ["price"]}, "would give it away"),
        ({"ids": ["a", "a"]}, "lists `a` twice"),
        ({"ids": ["a"], "categorical": ["a"]}, "in `ids` too"),
        ({"features": ["a"], "categorical": ["b"]}, "not in `features`"),
        ({"target": ""}, "is empty"),
        ({"separator": '"'}, "hold no quote"),
    ],
)
def test_keys_that_contradict_each_other(tmp_path, keys, message):
    with pytest.raises(ArgumentError, match=message):
        Table(path=tmp_path, **{"target": "price"} | keys)


def test_an_excluded_column_is_neither_read_nor_noted(tmp_path):
    dataset = load_table(tmp_path, "a,b,price\n1,1,1\n2,2,2\n3,12..5,3\n", exclude=["B"])
    assert ([column.name for column in dataset.encoding.features], dataset.notes) == (["a"], [])


def test_the_advice_for_a_column_of_many_labels_gives_it_inputs(tmp_path):
    content = "shop,a,price\n" + "".join(f"s{row % 300},{row % 2},1\n" for row in range(900))
    assert load_table(tmp_path, content).notes[0].endswith("list it in `data.categorical`.")
    assert load_table(tmp_path, content, categorical=["shop"]).encoding.fields["x"].shape == (301,)


def test_fine_tuning_ignores_no_key_in_silence(tmp_path):
    content = "a,b,price\n1,5,1\n3,6,2\n"
    loading = LoadOptions(encoding=load_table(tmp_path, content, features=["a"]).encoding)
    keys = {"path": written(tmp_path, content), "target": "price"}
    more = Table(features=["a", "b"], **keys).load(loading)
    assert more.notes == ["Left out `b`: the earlier run's model has no such input."]
    one_hot = Table(features=["a"], categorical=["a"], **keys).load(loading)
    assert (feature_values(one_hot), "anew" in one_hot.notes[0]) == (["1", "3"], True)


def test_a_wide_table_of_numbers_takes_a_few_calls_for_each_column(tmp_path, monkeypatch):
    """The time of a wide table goes on compiling a pattern for each column, so these are counted."""
    patterns, match = [], pc.match_substring_regex
    monkeypatch.setattr(
        pc, "match_substring_regex", lambda text, rule: patterns.append(rule) or match(text, rule)
    )
    values = np.random.default_rng(0).normal(5, 2, (20, 200)).round(3)
    lines = [[*(f"c{place}" for place in range(199)), "price"], *values.astype(str)]
    assert (
        len(load_table(tmp_path, "".join(",".join(line) + "\n" for line in lines)).encoding.features) == 199
    )
    assert len(patterns) <= 4 * 200

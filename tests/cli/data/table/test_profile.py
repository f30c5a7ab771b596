import datetime
import json
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from ruamel.yaml import YAML

from lockgrad_cli.data import Task
from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import column_table, feature_values, load_table, read_new, written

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


def csv_text(columns, separator=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    cells = (['""' if cell is None else f'"{cell}"' for cell in row] for row in rows)
    return "".join(separator.join(row) + "\n" for row in cells)


def kinds(dataset):
    return {column.name: (column.kind, column.width) for column in dataset.encoding.features}


def pasted_blanks(message):
    """The value of the option that ends a message, as a shell would pass it."""
    flag, setting = shlex.split(message[message.index("--set") :].removesuffix("."))
    assert (flag, setting[:12]) == ("--set", "data.blanks=")
    return YAML(typ="safe").load(setting[12:])


def random_columns(generator, count):
    """Columns of every kind, several of which look like another kind at one end of the table."""
    rows, start = np.arange(count), datetime.date(2023, 1, 1)
    days = [start + datetime.timedelta(int(day)) for day in np.sort(generator.integers(0, 500, count))]
    return {
        "RowNumber": (rows + int(generator.integers(1, 900))).tolist(),
        "userId": (rows % (count // 2)).tolist(),
        "area": generator.choice(90_000, count, replace=False).tolist(),
        "late": [None if row < count * 0.8 else row / 8 for row in range(count)],
        "mixed": [row if row < count // 4 else int(row) + 0.25 for row in range(count)],
        "grade": [str(row % 3) if row < count // 3 else "abc"[row % 3] for row in range(count)],
        "text": ["none given" if row < count // 3 else f"review {row}" for row in range(count)],
        "member": (generator.random(count) < 0.5).tolist(),
        "ticked": [1 if row % 5 == 0 else None for row in range(count)],
        "day": [day.isoformat() for day in days],
        "compact": [int(f"{day:%Y%m%d}") for day in days],
        "price": generator.normal(size=count).round(2).tolist(),
    }


def other_files(columns):
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), sink, row_group_size=16)
    german = {
        name: [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in cells]
        for name, cells in columns.items()
    }
    german["day"] = [".".join(day.split("-")[::-1]) for day in columns["day"]]
    records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    filled = ({name: cell for name, cell in record.items() if cell is not None} for record in records)
    return [
        csv_text(columns),
        csv_text(german, ";").encode("utf-16"),
        "".join(json.dumps(record) + "\n" for record in filled),
        sink.getvalue().to_pybytes(),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_neither_the_order_nor_the_format_changes_a_kind(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 2000)
    generator = np.random.default_rng(seed)
    count = int(generator.integers(90, 150))
    columns = random_columns(generator, count)
    expected = {
        **dict.fromkeys(("userId", "area", "mixed"), ("number", 1)),
        **dict.fromkeys(("late", "ticked"), ("number", 2)),
        **dict.fromkeys(("day", "compact"), ("date", 5)),
        "grade": ("category", 6),
        "member": ("category", 2),
    }
    for order in (range(count), range(count)[::-1], generator.permutation(count)):
        for content in other_files({name: [cells[row] for row in order] for name, cells in columns.items()}):
            assert kinds(load_table(tmp_path, content)) == expected


def test_ratings_sorted_by_item_keep_their_users(tmp_path):
    rows = (f"{user},{item},{user % 5}\n" for item in range(2) for user in range(4200))
    assert list(kinds(load_table(tmp_path, "userId,item,price\n" + "".join(rows)))) == ["userId", "item"]


def test_the_file_is_read_once(tmp_path, monkeypatch):
    passes, blocks = [], reader.TableReader.blocks
    monkeypatch.setattr(reader.TableReader, "blocks", lambda table: passes.append(table) or blocks(table))
    load_table(tmp_path, csv_text(random_columns(np.random.default_rng(0), 60)))
    assert len(passes) == 1


@pytest.mark.parametrize("number", ["{}.5", "{}"])
@pytest.mark.parametrize("remark", ["see order {}", "SEE ORDER {}", "<{}"])
def test_many_remarks_are_refused_together_with_a_key_that_works(tmp_path, number, remark):
    columns = {
        "freight": [(remark if row % 4 == 0 else number).format(row) for row in range(100)],
        "depth": ["it's deep" if row == 7 else "?" if row == 8 else row % 9 for row in range(100)],
        "price": range(100),
    }
    with pytest.raises(
        InputError, match=r"row 1 .* `freight`.* 24 more such cells.* in `depth` too"
    ) as refusal:
        load_table(tmp_path, csv_text(columns), blanks=["?"])
    blanks = pasted_blanks(str(refusal.value))
    assert blanks == ["?", "<text> in freight", "it's deep in depth"]
    dataset = load_table(tmp_path, csv_text(columns), blanks=blanks)
    assert np.isnan(feature_values(dataset, "freight")).tolist() == [row % 4 == 0 for row in range(100)]
    new = read_new(dataset, written(tmp_path, "freight,depth\nanother remark,?\n", "new.csv"))
    assert new.fields["x"].tolist() == [[0, 1, 0, 1]]


def test_a_remark_in_new_data_is_refused_with_a_key_that_works(tmp_path):
    dataset = load_table(tmp_path, column_table([1, 3]))
    path = written(tmp_path, "a\n3\nlost\n", "new.csv")
    with pytest.raises(InputError, match="`lost` is not a number") as refusal:
        read_new(dataset, path)
    assert read_new(dataset, path, blanks=pasted_blanks(str(refusal.value))).fields["x"].tolist() == [
        [1],
        [0],
    ]


def test_numbers_that_are_mostly_missing_are_still_numbers(tmp_path):
    with pytest.raises(InputError, match=r"`\?` is not a number"):
        load_table(tmp_path, column_table(["?"] * 70 + [row / 2 for row in range(30)]))


@pytest.mark.parametrize(("lone", "is_noted"), [(999999999, True), (-99999, True), (999, False), (-1, False)])
def test_a_code_that_comes_once_is_noted_if_it_is_very_far_off(tmp_path, lone, is_noted):
    columns = {"a": [row % 5 for row in range(24)], "price": [lone, *(40.5 + row for row in range(23))]}
    notes = load_table(tmp_path, csv_text(columns)).notes
    assert [f"{lone} in `price`" in note for note in notes] == [True] * is_noted


@pytest.mark.parametrize("sentinel", [-200, -1, 9999])
def test_a_number_that_stands_for_a_blank_is_noted_with_a_key_that_works(tmp_path, sentinel):
    humidity = [sentinel if row % 8 == 3 else 40.5 + row for row in range(24)]
    change = [sentinel + row % 12 - 6 for row in range(24)]
    content = csv_text({"humidity": humidity, "change": change, "price": [row % 2 for row in range(24)]})
    [note] = load_table(tmp_path, content).notes
    assert f"{sentinel} in `humidity`" in note
    dataset = load_table(tmp_path, content, blanks=pasted_blanks(note))
    assert [(column.limits, column.flags_blanks) for column in dataset.encoding.features] == [
        ((40.5, 63.5), True),
        ((sentinel - 6, sentinel + 5), False),
    ]


@pytest.mark.parametrize(
    "labels",
    [["10-10-10", "12-12-12", "20-10-10"] * 4, [f"{10 + 4 * row}-{row}-{40 - row}" for row in range(9)] * 2],
)
def test_labels_with_dashes_are_no_dates(tmp_path, labels):
    assert feature_values(load_table(tmp_path, column_table(labels))) == labels
    classes = load_table(tmp_path, column_table(labels), Task.CLASSES, target="a").encoding.classes
    assert classes == sorted(set(labels))


def test_the_order_key_makes_dates_of_labels_with_dashes(tmp_path):
    dataset = load_table(tmp_path, column_table(["10-10-10", "20-10-10"] * 4), date_order="dmy")
    assert feature_values(dataset)[:2] == ["2010-10-10", "2010-10-20"]


def test_eight_digits_that_are_often_no_day_are_numbers(tmp_path):
    cells = [20200101 + 3 * (row // 2) for row in range(40)]
    assert kinds(load_table(tmp_path, column_table(cells))) == {"a": ("number", 1)}


def test_a_large_value_that_looks_like_no_code_is_not_called_missing(tmp_path):
    content = csv_text({"rad": [*range(1, 9), 24, 24] * 3, "price": [row % 7 for row in range(30)]})
    assert load_table(tmp_path, content).notes == []

import json

import numpy as np
import pytest

from lockgrad_cli.data import Encoding, NewData, Task
from lockgrad_cli.data.table import encoding, store
from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import assert_same_fields, column_table, load_table, read_new, written

TRAINING = "a,city,user,price\n1,Oslo,u1,cheap\n3,Rome,u2,dear\n"


@pytest.fixture
def read(tmp_path):
    dataset = load_table(tmp_path, TRAINING, Task.CLASSES, ids=["user"])
    (tmp_path / "table.csv").unlink()
    return lambda content, **keys: read_new(dataset, written(tmp_path, content, "new.csv"), **keys)


@pytest.mark.parametrize(
    "content",
    [
        "user,city,a\nu1,Oslo,1\nu2,Rome,3\n",
        "more,a,city,user,price,more\n?,1,Oslo,u1,,\n?,3,Rome,u2,free,\n",
        "New rows\nA;City;User\n1,0;Oslo;u1\n3,0;Rome;u2\n".encode("utf-16"),
        '{"a": 1, "city": "Oslo", "user": "u1"}\n{"a": 3, "city": "Rome", "user": "u2"}\n',
    ],
    ids=["reordered with no target", "extra columns", "another dialect", "another format"],
)
def test_new_data_needs_only_the_columns_that_the_model_reads(read, content):
    assert_same_fields(read(content).fields, read(TRAINING).fields)


def test_new_categories_and_ids_are_unknown_with_a_note(read):
    rows = read("a,city,user\n,Lima,u9\n")
    assert (rows.fields["x"].tolist(), rows.fields["user"].tolist()) == ([[0, 0, 0]], [2])
    assert rows.notes == [
        "Took `city` as unknown in 1 row of new.csv: no row that the model trains on has `Lima`.",
        "Filled 1 blank cell of new.csv with the training rows' mean: 1 in `a`.",
        "Took `user` as unknown in 1 row of new.csv: no row that the model trains on has `u9`.",
    ]


def test_a_row_of_a_new_class_is_kept_and_a_row_with_no_class_is_skipped(read):
    rows = read(TRAINING + "1,Oslo,u1,\n1,Oslo,u1,free\n1,Oslo,u1,Dear.\n", labelled=True)
    assert (rows.fields["price"].tolist(), rows.new_classes, rows.without_target) == (
        [0, 1, -1, 1],
        ["free"],
        1,
    )
    assert rows.notes == [
        "Skipped 1 row of new.csv with no `price`.",
        "In 1 row of new.csv, `price` is no class of the training data: `free`. Such rows count as wrong.",
    ]


@pytest.mark.parametrize(
    ("content", "labelled", "message"),
    [
        ("a,user\n1,u1\n", False, "has no column `city`"),
        ("a,city,user\n1,Oslo,u1\n", True, "has no column `price`"),
        ("a,city,user\nten,Oslo,u1\n", False, "`ten` is not a number, as it was in the training data"),
        ("a,city,user,price\n1,Oslo,u1,0\n", True, "the classes are `cheap`, `dear`"),
    ],
)
def test_refusals(read, content, labelled, message):
    with pytest.raises(InputError, match=message):
        read(content, labelled=labelled)


def test_new_data_is_read_with_the_training_keys_where_it_needs_them(tmp_path):
    keys = {"encoding": "cp1251", "header_row": 0, "separator": ":", "blanks": ["?"], "target": "column_3"}
    dataset = load_table(tmp_path, "Москва:1:5\nКиев:3:6\n".encode("cp1251"), **keys)
    for charset in ("cp1251", "utf-8"):
        path = written(tmp_path, "Москва:?\n".encode(charset), "new.csv")
        assert read_new(dataset, path).fields["x"].tolist() == [[0, 1, 0]]


def new_x(folder, training, new, **keys):
    """The inputs of some new cells, and those of the training cells."""
    dataset = load_table(folder, column_table(training), **keys)
    rows = read_new(dataset, written(folder, column_table(new), "new.csv"))
    field = "a" if "ids" in keys else "x"
    return rows.fields[field].tolist(), dataset.training.fields[field].tolist()


@pytest.mark.parametrize(
    ("training", "new", "keys"),
    [
        (["True", "False"], ["1", "0"], {}),
        (["True", "False"], ["yes", "N"], {}),
        (["yes", "no"], ["TRUE", "0.0"], {}),
        (["1", "0"], ["True", "no"], {}),
        (["1", "0"], ["True", "no"], {"categorical": ["a"]}),
        (["1", ""], ["yes", "0"], {}),
        (["Oslo", "Rome"], ["OSLO", "rome"], {}),
        (["02139", "10001"], ["2139", "10001.0"], {"categorical": ["a"]}),
        (["2139", "10001"], ["02139", "10001"], {"ids": ["a"]}),
        (["$5", "$7"], ["5", "7 $"], {}),
        (["5", "7"], ["$5", "$7"], {}),
        (["0%", "12.5%"], ["0", "12,5 %"], {}),
        (["2020-01-01", "2020-03-01"], ["20200101", "20200301"], {}),
        (["20200101", "20200301"], ["2020-01-01", "1 March 2020"], {}),
        (["2020-01-01 06:00", "2020-03-01"], ["43831.25", "43891"], {}),
        (["2020-01-01", "1970-02-01"], ["1577836800000", "2678400000"], {}),
        (["2020-01-01", "2020-03-01"], ["1577836800", "1583020800"], {}),
        (["2020-01-01T09:00+02:00", "2020-01-02T17:00+02:00"], ["2020-01-01 09:00", "2020-01-02T15:00Z"], {}),
        (["2020-01-01T09:00+01:00", "2020-07-01T09:00+02:00"], ["1577865600000", "2020-07-01 07:00 UTC"], {}),
    ],
    ids=str,
)
def test_new_cells_mean_what_the_training_cells_meant(tmp_path, training, new, keys):
    found, expected = new_x(tmp_path, training, new, **keys)
    assert found == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize(
    ("training", "new", "keys", "unknown"),
    [
        (["Dream", "dream"], "DREAM", {}, [0, 0]),
        (["07", "007"], "7", {"categorical": ["a"]}, [0, 0]),
        (["1", "2"], "yes", {"categorical": ["a"]}, [0, 0]),
        (["aB", "cD"], "Ab", {"ids": ["a"]}, 2),
    ],
)
def test_a_spelling_that_is_in_doubt_stays_unknown(tmp_path, training, new, keys, unknown):
    assert new_x(tmp_path, training, [new], **keys)[0] == [unknown]


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (["5.5%", "6.5%"], "12.5", "`12.5` lacks the `%` of the training data"),
        (["5.5", "6.5"], "12.5%", "`12.5%` is on another scale .* bare numbers"),
        (["$5", "$6"], "¥5", r"`¥5` is on another scale .* `\$`"),
        (["$5", "$6"], "R$5", "is on another scale"),
        (["5 kg", "6 kg"], "5 lb", "`5 lb` is not a number"),
        (["$5", "$6", "¥700"], "5", "`¥700` is on another scale than the column's other cells"),
        (["5%", "6%", "7"], "5%", "`7` lacks the `%` of the column's other cells"),
        (["2020-01-01T09:00+01:00", "2020-07-01T09:00+02:00"], "2020-04-01 09:00", "names no time zone"),
        (["2020-01-01 09:00", "2020-07-01 09:00"], "2020-04-01T09:00+02:00", "names a time zone, unlike"),
    ],
    ids=str,
)
def test_another_scale_or_zone_is_refused_by_its_column(tmp_path, training, new, message):
    with pytest.raises(InputError, match=f"column `a`: .*{message}"):
        new_x(tmp_path, training, [new])


def test_a_column_of_one_or_blank_counts(tmp_path):
    dataset = load_table(tmp_path, column_table(["", 1, "", 1]))
    assert dataset.training.fields["x"][:, 1].tolist() == [1, 0, 1, 0]
    assert (dataset.encoding.describe()[0].detail, dataset.notes) == ("1 or blank", [])


def test_a_value_far_outside_the_training_range_is_noted(read):
    assert read("a,city,user\n5,Oslo,u1\n").notes == []
    [note] = read("a,city,user\n6,Oslo,u1\n-200,Oslo,u1\n").notes
    assert note.endswith("-200 in `a`, where training had 1 to 3.")


def test_blank_ids_of_the_training_file_are_not_called_unseen(tmp_path):
    assert load_table(tmp_path, column_table(["u1", "", "u2"]), ids=["a"]).notes == []


def test_an_encoding_of_format_1_reads_new_data_as_it_did(tmp_path):
    rows = "10%,2020-01-01T00:00+02:00,True,p\n,,False,q\n30%,2020-01-03T00:00+02:00,True,q\n"
    content = "a,day,member,price\n" + rows
    tree = json.loads(load_table(tmp_path, content, Task.CLASSES).encoding.to_json())
    for column in (*tree["features"], tree["target_column"]):
        for key in ("limits", "flags_blanks", "symbol", "offsets", "matches_loosely"):
            column.pop(key, None)
    tree["fields"]["x"]["shape"] = [4]
    stored = Encoding.from_json(json.dumps(tree))
    path = written(tmp_path, "a,day,member,price\n0.3,2020-01-02 22:00,1,q\n,,True,Q\n", "new.csv")
    data = NewData(path=path, fields=["x", "price"])
    np.testing.assert_allclose(stored.read(data).fields["x"], [[1, 1, 0, 0], [0, 0, 0, 1]], atol=1e-6)
    assert stored.read_validation(data).fields["price"].tolist() == [1]


def test_new_data_with_no_header_needs_the_columns_in_their_places(tmp_path):
    dataset = load_table(tmp_path, "1,5,2\n2,7,1\n", target="column_1", features=["column_2"])
    with pytest.raises(InputError, match="has no header and 2 columns, where the training file had 3"):
        read_new(dataset, written(tmp_path, "5,2\n", "new.csv"))
    for content in (",5,2\n", "column_2\n5\n"):
        assert read_new(dataset, written(tmp_path, content, "new.csv")).fields["x"].tolist() == [[-1]]


def test_rows_are_encoded_alike_in_any_slices(tmp_path, monkeypatch):
    rows = (f"{row if row % 7 else ''},{'pq'[row % 2]},{row if row % 5 else ''}\n" for row in range(60))
    content = "a,b,price\n" + "".join(rows)
    expected = load_table(tmp_path, content)
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 50)
    monkeypatch.setattr(store, "JOINED_BYTES", 1)
    monkeypatch.setattr(encoding, "SLICE_CELLS", 1)
    monkeypatch.setattr(encoding, "FEWEST_SLICE_ROWS", 5)
    found = load_table(tmp_path, content)
    assert_same_fields(found.training.fields, expected.training.fields)
    assert found.notes == expected.notes

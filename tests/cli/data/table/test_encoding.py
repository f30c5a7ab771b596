import pytest

from lockgrad_cli.data import Task
from lockgrad_cli.errors import InputError
from tests.data_files import assert_same_fields, load_table, read_new, written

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
    for encoding in ("cp1251", "utf-8"):
        path = written(tmp_path, "Москва:?\n".encode(encoding), "new.csv")
        assert read_new(dataset, path).fields["x"].tolist() == [[0, 1, 0]]

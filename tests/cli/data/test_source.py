import pytest

from lockgrad_cli.data import LoadOptions, Table, Task
from tests.data_files import SALES, load_table, written


def test_the_fingerprint_ignores_how_the_file_was_saved(tmp_path):
    resaved = SALES.replace(",", ";").replace(".", ",").encode("utf-16")
    assert load_table(tmp_path, resaved, name="b.txt").fingerprint == load_table(tmp_path, SALES).fingerprint


@pytest.mark.parametrize(
    ("before", "after", "keys"),
    [
        (SALES, SALES.replace("12000", "12001"), {}),
        (SALES, SALES + "Zürich,1,1,2024-01-01,1\n", {}),
        (SALES, SALES, {"validation": 0.25}),
        ("a,price\n1,1\n2,3\n", "a,price\n1,10\n2,30\n", {}),
    ],
)
def test_the_fingerprint_follows_the_data(tmp_path, before, after, keys):
    assert load_table(tmp_path, before).fingerprint != load_table(tmp_path, after, **keys).fingerprint


@pytest.mark.parametrize("task", [Task.VALUES, Task.CLASSES])
def test_with_the_saved_encoding_it_is_the_same_until_the_data_changes(tmp_path, task):
    source = Table(path=written(tmp_path, "a,price\n1,1\n2,3\n4,3\n5,1\n"), target="price", validation=0.25)
    first = source.load(LoadOptions(task=task))
    resumed = LoadOptions(task=task, encoding=first.encoding)
    assert source.load(resumed).fingerprint == first.fingerprint
    written(tmp_path, "a,price\n2,1\n4,3\n8,3\n10,1\n")
    assert source.load(resumed).fingerprint != first.fingerprint

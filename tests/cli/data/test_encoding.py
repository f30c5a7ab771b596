import json

import numpy as np
import pytest

from lockgrad_cli.data import Encoding, NewData, Task
from lockgrad_cli.errors import InputError
from tests.data_files import SALES, load_table, written

# As format 1 saved it. Every later release must read this.
FORMAT_1 = """
{"format": 1, "type": "table", "task": "values", "dtype": "float32", "prebatched": false, "target": "price",
 "fields": {"x": {"shape": [4], "dtype": "float32", "vocabulary": null},
            "shop": {"shape": [], "dtype": "int64", "vocabulary": 3},
            "price": {"shape": [], "dtype": "float32", "vocabulary": null}},
 "classes": null, "target_mean": 10.0, "target_deviation": 2.0,
 "features": [{"kind": "number", "name": "a", "mean": 1.0, "deviation": 2.0, "decimal": ".", "unit": ""},
              {"kind": "category", "name": "b", "values": ["p", "q"]},
              {"kind": "date", "name": "c", "mean": 0.0, "deviation": 86400.0, "order": null, "cycles": []}],
 "ids": [{"name": "shop", "values": ["7", "8"]}],
 "target_column": {"kind": "number", "name": "price", "mean": 10.0, "deviation": 2.0,
                   "decimal": null, "unit": ""},
 "dialect": {"separator": ",", "decimal": null, "encoding": null, "header_row": null, "date_order": null,
             "blanks": null}}
"""


def test_format_1_still_reads_new_data(tmp_path):
    from_file = written(tmp_path, "a,b,c,shop,price\n5,q,1970-01-04,8,16\n")
    encoding = Encoding.from_json(FORMAT_1)
    fields = encoding.read(NewData(path=from_file, fields=list(encoding.fields))).fields
    assert {name: field.tolist() for name, field in fields.items()} == {
        "x": [[2, 0, 1, 3]],
        "shop": [1],
        "price": [3],
    }


def test_an_encoding_comes_back_equal(tmp_path):
    encoding = load_table(tmp_path, SALES, ids=["count"]).encoding
    assert Encoding.from_json(encoding.to_json()) == encoding


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(json.loads(FORMAT_1) | {"format": 2}), "has format 2: upgrade"),
        (json.dumps(json.loads(FORMAT_1) | {"features": 3}), "is damaged"),
        (FORMAT_1[:100], "is damaged"),
        ("[]", "is damaged"),
    ],
)
def test_a_newer_or_damaged_encoding_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Encoding.from_json(text)


def test_logits_become_a_probability_for_each_class(tmp_path):
    table = "a,price\n1,no\n2,yes\n"
    logits = np.array([[np.log(3)], [1000.0]])
    binary = load_table(tmp_path, table, Task.BINARY).encoding
    np.testing.assert_allclose(binary.probabilities(logits), [[0.25, 0.75], [0, 1]])
    several = load_table(tmp_path, table, Task.CLASSES).encoding
    np.testing.assert_allclose(several.probabilities(logits * [1, 0]), [[0.75, 0.25], [1, 0]])
    assert (binary.output_width, several.output_width) == (1, 2)

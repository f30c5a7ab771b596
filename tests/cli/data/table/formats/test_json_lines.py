import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import SALES, assert_same_fields, damaged, feature_values, load_table
from tests.table_cells import opened, rows

RECORDS = [
    {"city": "Zürich", "weight": 1234.5, "count": 3, "day": "2024-01-15", "price": 10.5},
    {"city": "São Paulo", "weight": -99.25, "count": 12000, "day": "2024-02-20", "price": 20},
    {"city": "Zürich", "weight": None, "count": 7, "day": "2024-03-05", "price": 3000.75},
    {"price": 40, "city": "New York", "weight": 0.75, "count": 9, "day": "2024-12-31"},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
TWINS = {
    "plain": LINES,
    "gzipped": gzip.compress(LINES.encode(), mtime=0),
    "windows": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "a missing key": LINES.replace('"weight": null, ', ""),
    "NaN": LINES.replace("null", "NaN"),
    "text among numbers": LINES.replace("null", '"NA"').replace("12000", '"12000"'),
    "a float among whole numbers": LINES.replace('"count": 9', '"count": 9.0'),
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_file_reads_as_its_csv_twin(tmp_path, twin, chunks):
    assert_same_fields(
        load_table(tmp_path, TWINS[twin]).training.fields, load_table(tmp_path, SALES).training.fields
    )


def test_nested_objects_are_dotted_columns(tmp_path, chunks):
    content = '{"a": {"b": 1}, "price": 1}\n{"a": {"b": 3}, "price": 2}\n'
    assert feature_values(load_table(tmp_path, content), "a.b") == [1, 3]


@pytest.mark.parametrize(
    ("late", "key"),
    [('{"b": 4}', "b"), ('{"x": 4}', "x"), ('{"n": {"a": 4}}', "n.a"), ('{"a": {"x": 4}}', "a.x")],
)
def test_a_key_that_comes_late_is_a_column(tmp_path, late, key, chunks):
    table = opened(tmp_path, '{"a": "\\"b\\":", "n": {"x": [1]}}\n' * 3 + late)
    assert (table.names, rows(table)[-1]) == (["a", "n.x", key], ["", "", "4"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES[:-9], "line 4: .* is not valid JSON"),
        (LINES + "null\n", "line 5: `null` is not a JSON object"),
        (LINES + '{"city":' + "[" * 100_000, "line 5: .* is not valid JSON"),
        (LINES.replace(" 0.75", '"twelve"'), r"row 4 \(line 4\), column `weight`"),
        (LINES.replace("New", "\\ud800"), "line 4: .* has half of a surrogate pair"),
        (json.dumps(RECORDS), "is one JSON array"),
    ],
    ids=["cut short", "no object", "too deep", "a word among numbers", "a surrogate", "an array"],
)
def test_refusals(tmp_path, content, message, chunks):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, content)


@settings(max_examples=100)
@given(
    content=damaged(
        LINES.encode(), [b"{", b"}", b"[]", b'"', b"\n", b"\\ud800", b"true", b"9" * 30, b"1e999"]
    )
)
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, content):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "CHUNK_CHARACTERS", 100)
        try:
            fields = load_table(tmp_path_factory.getbasetemp(), content, name="table.jsonl").training.fields
        except InputError as error:
            assert "table.jsonl" in str(error)
        else:
            assert all(np.isfinite(field).all() for field in fields.values())

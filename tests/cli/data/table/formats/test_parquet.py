import datetime
import decimal
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings

from lockgrad_cli.errors import InputError
from tests.data_files import SALES, assert_same_fields, damaged, feature_values, load_table, read_new, written

DAYS = [datetime.datetime(2024, month, day) for month, day in ((1, 15), (2, 20), (3, 5), (12, 31))]
COLUMNS = {
    "city": ["Zürich", "São Paulo", "Zürich", "New York"],
    "weight": [1234.5, -99.25, None, 0.75],
    "count": [3, 12000, 7, 9],
    "day": [day.date() for day in DAYS],
    "price": [10.5, 20, 3000.75, 40],
}


def parquet_bytes(columns, **options):
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"city": pa.array(COLUMNS["city"]).dictionary_encode()},
        {"city": pa.array(COLUMNS["city"], pa.large_string())},
        {"weight": pa.array([1234.5, -99.25, np.nan, 0.75], pa.float32())},
        {"count": pa.array(COLUMNS["count"], pa.uint16())},
        {"count": list(map(str, COLUMNS["count"]))},
        {"day": pa.array(DAYS, pa.timestamp("ns", "Asia/Tokyo"))},
        {"price": [decimal.Decimal(str(price)) for price in COLUMNS["price"]]},
        {"__index_level_0__": [7, 3, 9, 1], "tags": [[1], [], None, [2]], "photo": [b"\xff"] * 4},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_a_file_reads_as_its_csv_twin(tmp_path, changes):
    dataset = load_table(tmp_path, parquet_bytes(COLUMNS | changes, row_group_size=3))
    assert_same_fields(dataset.training.fields, load_table(tmp_path, SALES).training.fields)


def test_a_gzipped_file_with_records_and_durations(tmp_path):
    waits = [{"wait": datetime.timedelta(minutes=minutes)} for minutes in (1, 3)]
    content = gzip.compress(parquet_bytes({"a": waits, "price": [1, 2]}))
    assert feature_values(load_table(tmp_path, content), "a.wait") == [60, 180]


def test_labels_match_across_formats(tmp_path):
    dataset = load_table(tmp_path, "user,ok,price\n7,TRUE,1\n12345678901234,FALSE,2\n", ids=["user"])
    new = parquet_bytes({"user": [12345678901234.0, None, 7.0], "ok": [False, True, True]})
    fields = read_new(dataset, written(tmp_path, new, "new.parquet")).fields
    assert (fields["user"].tolist(), fields["x"].tolist()) == ([1, 2, 0], [[1, 0], [0, 1], [0, 1]])


@settings(max_examples=100)
@given(
    content=damaged(parquet_bytes(COLUMNS, compression="none", store_schema=False, write_statistics=False))
)
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, content):
    try:
        fields = load_table(tmp_path_factory.getbasetemp(), content, name="table.parquet").training.fields
    except InputError as error:
        assert "table.parquet" in str(error)
    else:
        assert all(np.isfinite(field).all() for field in fields.values())

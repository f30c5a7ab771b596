import csv
import decimal
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.table_cells import opened, rows


def parquet(columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "size,pool\n51,1\n,\n\n55,\n,\n\n",
        "size\tpool\n51\t1\n\t\n55\t\n\t\n",
        "size\n51\n\n55\n\n",
        '{"size": 51}\n{}\n\n{"size": 55}\n{"size": null}\n',
        parquet({"size": [51, None, 55, None], "pool": ["1", None, None, ""]}),
    ],
    ids=["csv", "tsv", "one column", "json lines", "parquet"],
)
def test_an_empty_record_is_a_row_of_new_data_and_not_of_training(tmp_path, content, chunks):
    for keep_empty, sizes in [(True, ["51", "", "55", ""]), (False, ["51", "55"])]:
        table = opened(tmp_path, content, ["size"], keep_empty)
        assert [row[0] for row in rows(table)] == sizes
        assert sum(map(len, table.blocks())) == len(sizes)


def test_a_record_may_begin_with_a_hash(tmp_path, chunks):
    assert rows(opened(tmp_path, "order,n\n#12,1\n# note\n#red,2\n")) == [["#12", "1"], ["#red", "2"]]


def test_typed_cells_are_spelt_with_all_their_digits(tmp_path):
    table = opened(tmp_path, '{"a": 1.50, "b": true, "c": [1]}\n{"a": 9007199254740993}\n')
    assert rows(table) == [["1.50", "true", "[1]"], ["9007199254740993", "", ""]]
    long = "12345678901234567890123"
    assert rows(opened(tmp_path, parquet({"id": [decimal.Decimal(long)], "n": [3.0]}))) == [[long, "3"]]


WORDS = [
    "Zürich",
    "a, b",
    "x;y",
    '9"',
    '"so" then',
    "two\nlines",
    "a\tb",
    " pad ",
    "#1",
    "Total",
    "007",
    "NA",
    "",
]


@pytest.mark.parametrize("seed", range(40))
def test_a_table_saved_another_way_has_the_same_cells(tmp_path, seed, chunks):
    draw = random.Random(seed)
    names = ["first name", "n", "note"][: draw.randint(2, 3)]
    cells = [
        [draw.choice(WORDS), f"{draw.uniform(-9, 9):.2f}", draw.choice(WORDS)][: len(names)]
        for _ in range(draw.randint(1, 12))
    ]
    files = [parquet(dict(zip(names, zip(*cells, strict=True), strict=True)))]
    texts = ["".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in cells)]
    for separator in ",;\t|":
        text = io.StringIO()
        quoting, end = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n", "\n\n"])
        csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end).writerows([names, *cells])
        texts.append(draw.choice(["", "Our table\n\n"]) + text.getvalue())
    encodings = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]
    for content in files + [text.encode(draw.choice(encodings)) for text in texts]:
        table = opened(tmp_path, draw.choice([bytes, gzip.compress])(content), ["n"])
        assert (table.names, rows(table)) == (names, cells)

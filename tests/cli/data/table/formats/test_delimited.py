import gzip

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad_cli.data import Task
from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import SALES, assert_same_fields, damaged, feature_values, load_table
from tests.table_cells import opened, rows

HEADER, *ROWS = SALES.splitlines(keepends=True)
BODY = "".join(ROWS)
EUROPEAN = SALES.replace(",", ";").replace(".", ",")
TWINS = {
    "bom": SALES.encode("utf-8-sig"),
    "utf-16 with tabs": SALES.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": SALES.encode("cp1252"),
    "gzipped": gzip.compress(SALES.encode(), mtime=0),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5").replace("12000", "12.000"),
    "thousands commas": SALES.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "bars": SALES.replace(",", "|"),
    "old mac lines": SALES.replace("\n", "\r"),
    "no last line end": SALES.strip(),
    "a title": "Sales, by city\n\n" + SALES,
    "a padded title": "Sales,,,,\n,,,,\n" + SALES,
    "a title that names the target": "price\nexported,2024-01-01\n" + SALES,
    "group names": "Place,Goods,,,Money\n" + SALES,
    "a separator line": "sep=;\n" + EUROPEAN,
    "comments": "# made by hand\n" + HEADER + "# the first half\n" + BODY,
    "a header as a comment": "# " + SALES,
    "empty rows": HEADER + "\n" + ROWS[0] + ",,,,\n  \n" + "".join(ROWS[1:]) + "\n\n,,,,\n",
    "an empty last column": SALES.replace("\n", ",\n"),
    "separators after the rows": HEADER + BODY.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in SALES.splitlines()),
    "spaces": SALES.replace(",", ", ").replace("3000.75", '"3,000.75"'),
    "a line break in a cell": SALES.replace("New York", '"New\nYork"'),
    "decomposed accents": SALES.replace("ü", "u\u0308", 1),
    "a NUL after a cell": SALES.replace("York", "York\0"),
    "capital names": HEADER.upper() + BODY,
    "a repeated header": HEADER + ROWS[0] + SALES.replace(ROWS[0], ""),
    "units": HEADER + ",kg/m3,-,,EUR\n" + BODY,
    "full-width digits": SALES.replace("1234.5", "１２３４．５").replace("2024-01-15", "２０２４／１／１５"),
    "totals": SALES + "Total,1136,12019,,3071.25\n",
    "a footnote": SALES + "\nSource: our own books\n",
    "a database console": HEADER + "----,----\n" + BODY + "(4 rows)\n",
    "totals above empty rows": SALES + "Total,1136,12019,,3071.25\n,,,,\n,,,,\n",
    "two colons": SALES.replace(",", "::"),
    "a pandas index": "," + HEADER + "".join(f"{number},{row}" for number, row in enumerate(ROWS)),
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_file_reads_as_its_clean_twin(tmp_path, twin, chunks):
    assert_same_fields(
        load_table(tmp_path, TWINS[twin]).training.fields, load_table(tmp_path, SALES).training.fields
    )


@pytest.mark.parametrize(
    ("twin", "note"),
    [
        ("a title", "Took line 3"),
        ("units", "Skipped line 2"),
        ("totals", "row of totals"),
        ("a footnote", "from line 7"),
        ("comments", "comment"),
    ],
)
def test_what_is_skipped_is_noted(tmp_path, twin, note):
    assert note in " ".join(load_table(tmp_path, TWINS[twin]).notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SALES.replace("0.75,9", "0,75,9"), "line 5: .* has 6 cells, and the table 5 columns"),
        (SALES.replace(",12000", ""), "line 3: .* has 4 cells"),
        (SALES.replace(ROWS[1], "Lost\n"), "line 3: the row `Lost` has 1 cell"),
        (SALES + "-" * 100_000 + "1\n", "line 6: .* has 1 cell"),
        (SALES.replace(",20\n", ',"20\n'), "line 3: a quote opens a cell and never closes it"),
        (SALES.replace(",40\n", ',"40'), "line 5: a quote opens"),
        (SALES.replace("São", '"São').replace("New York", '"New York"'), "line 3: a quote opens"),
        (SALES.replace("count", "weight"), "columns 2 and 3 are both called `weight`"),
        (SALES.replace("price", "prize"), r"has no column `price`; did you mean `prize`\?"),
        (SALES.replace("1234.5,3,", "twelve,,"), "`twelve` is not a number"),
        (SALES.replace("1234.5,3,2024-01-15,10.5", "heavy,few,2024-01-15,low"), "`heavy` is not a number"),
        (HEADER, "has column names, but no rows"),
        ("\n\n", "is empty"),
        (b"PK\x03\x04" + bytes(30), "is a damaged workbook"),
        (bytes(range(256)), "is not text in UTF-8"),
        (TWINS["gzipped"][:-10], "gzip file is damaged"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals(tmp_path, content, message, chunks):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, content)


def test_a_bad_cell_is_named_by_its_own_line(tmp_path, chunks):
    content = "Title\n\n" + TWINS["a line break in a cell"] + "\nOslo,twelve,1,2024-01-01,5\n"
    with pytest.raises(InputError, match=r"row 5 \(line 10\), column `weight`: `twelve`"):
        load_table(tmp_path, content)


def test_an_overlong_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "LONGEST_LINE", 100)
    with pytest.raises(InputError, match="a line of more than 100 characters"):
        load_table(tmp_path, SALES + "x" * 1000)


def test_a_title_is_told_from_the_header_with_no_name_to_go_by(tmp_path):
    assert feature_values(load_table(tmp_path, "Report, 2024\n\na,b,c\n1,2,3\n3,4,4\n", target=None)) == [
        1,
        3,
    ]


def test_the_header_row_can_be_given(tmp_path):
    assert feature_values(load_table(tmp_path, "b,price\na,price\n1,2\n3,4\n", header_row=2)) == [1, 3]


def test_two_separators_that_both_fit_ask_for_the_key(tmp_path):
    content = "a;b,c\n1;2,3\n4;5,6\n"
    with pytest.raises(InputError, match=r"set `data.separator`"):
        load_table(tmp_path, content, target=None)
    assert feature_values(load_table(tmp_path, content, target=None, separator=";")) == [1, 4]


def test_the_targets_name_settles_the_separator(tmp_path):
    assert feature_values(load_table(tmp_path, "a, kg;price\n1,5;2\n3,5;4\n"), "a, kg") == [1.5, 3.5]


PIECES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"\t",
    b"NA",
    b"1e999",
    b"-",
    b"/",
    b":",
    b"sep=",
    b"\xef\xbb\xbf",
]


@settings(max_examples=200)
@given(
    content=damaged(SALES.encode(), PIECES)
    | damaged(TWINS["quotes"].encode(), PIECES)
    | damaged(TWINS["thousands points"].encode(), PIECES)
    | damaged(TWINS["utf-16 with tabs"])
    | damaged(TWINS["gzipped"])
)
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, content):
    for task in (Task.VALUES, Task.CLASSES):
        try:
            fields = load_table(tmp_path_factory.getbasetemp(), content, task).training.fields
        except InputError as error:
            assert "table.csv" in str(error)
            assert str(error).isprintable()
        else:
            assert all(
                np.isfinite(field).all() and len(field) == len(fields["x"]) for field in fields.values()
            )


SHOPS = "shop;staff;sales\nAldi;1;1.200,50\nLidl;2;(200,25)\nSpar;4;30 €\n"


@pytest.mark.parametrize(
    ("last", "is_record"),
    [
        ("Total;7;1.030,25", False),
        ("Summe:;;1030,25 €", False),
        ("Total;2,33;1.030,25", False),
        ("Total;3;55,00", True),
        ("Total;7;55,00", True),
        ("Total;;", True),
        ("Esso;7;1.030,25", True),
    ],
)
def test_only_a_true_sum_is_a_row_of_totals(tmp_path, last, is_record, chunks):
    table = opened(tmp_path, f"{SHOPS}{last}\n")
    assert rows(table)[3:] == [last.split(";")] * is_record
    assert is_record or "as a row of totals" in table.notes[0]


def test_a_copy_of_the_only_other_row_is_no_sum(tmp_path):
    assert len(rows(opened(tmp_path, "shop,sales\nAldi,5\nTotal,5\n"))) == 2


def test_the_key_settles_what_a_labelled_row_is(tmp_path, chunks):
    assert len(rows(opened(tmp_path, SHOPS + "Total;3;5\n", totals=True))) == 3
    assert len(rows(opened(tmp_path, SHOPS + "Total;3;5\nTotal;3;5\n", totals=True))) == 5
    assert len(rows(opened(tmp_path, SHOPS + "Total;7;\n", totals=False))) == 4

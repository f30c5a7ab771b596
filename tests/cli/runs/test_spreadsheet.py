import csv
import io

import pytest

from lockgrad_cli.runs import csv_text, safe_cell


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t1", "\r1", "＝1", "-1\n=2", "+-A1", "-1e1+A1"]
)
def test_a_formula_is_marked_as_text(text):
    assert safe_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text",
    [
        "-1",
        "+2.5",
        "-1e-3",
        "-.5",
        "-1,5",
        "a=b",
        "<script>",
        "",
        "+",
        "-",
        "++",
        "+/-",
        "=",
        "+4912345",
        "+49 30 1234",
        " -5",
        "-1,234.5",
        "-2%",
    ],
)
def test_numbers_and_plain_text_are_left_alone(text):
    assert safe_cell(text) == text


def test_cells_read_back_whatever_they_hold():
    text = csv_text([["a,b", 'say "x"', "one\r=two"], [-0.1, None, "=1"]])
    assert text.endswith("\n-0.1,,'=1\n")
    assert next(csv.reader(io.StringIO(text, newline=""))) == ["a,b", 'say "x"', "one\r=two"]

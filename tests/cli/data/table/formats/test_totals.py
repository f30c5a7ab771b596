import pytest

from tests.table_cells import opened, rows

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

import pytest

from lockgrad_cli.errors import InputError
from tests.table_cells import opened, rows


def lines(cells, separator):
    return "".join(f"{cell}{separator}{row}{separator}{row}.5\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("separator", ["\t", "|", "::"])
@pytest.mark.parametrize(
    "cells",
    [
        ["bolt", '"best nut', "screw", 'nail 9"', "hook"],
        ["fine", '"So" he said', '"and then', "fine"],
        ['"', '"', 'a "b" c', '""x'],
    ],
    ids=["inches", "speech", "ditto"],
)
def test_quotes_that_enclose_no_cell_stay_as_written(tmp_path, cells, separator, chunks):
    table = opened(tmp_path, separator.join(["item", "count", "price\n"]) + lines(cells, separator))
    assert rows(table) == [[cell, f"{row}", f"{row}.5"] for row, cell in enumerate(cells)]


def test_a_quoted_tsv_is_unquoted(tmp_path, chunks):
    content = '"item"\t"count"\t"price"\n' + lines(['"a\tb"', '"two\nlines"', '"9"""', '""'], "\t")
    assert [row[0] for row in rows(opened(tmp_path, content))] == ["a\tb", "two\nlines", '9"', ""]


def test_a_csv_quote_that_swallows_rows_is_asked_about(tmp_path, chunks):
    content = "item,count,price\n" + lines(['"best nut', "screw", 'nail 9"', '"pin"'], ",")
    with pytest.raises(InputError, match=r"line 2: a quoted cell runs on to line 4.*`data.quotes: false`"):
        rows(opened(tmp_path, content))
    as_written = [row[0] for row in rows(opened(tmp_path, content, quotes=False))]
    assert as_written == ['"best nut', "screw", 'nail 9"', '"pin"']
    assert len(rows(opened(tmp_path, content, quotes=True))) == 2


def test_an_address_of_two_lines_is_one_cell(tmp_path, chunks):
    content = 'n,address,kind\n1,"Oak Road, Ely\nEssex, UK",home\n'
    assert rows(opened(tmp_path, content)) == [["1", "Oak Road, Ely\nEssex, UK", "home"]]


def test_cells_keep_their_spaces(tmp_path, chunks):
    content = 'id,name\n 007 , a\n\n 008,"b "\n'
    assert rows(opened(tmp_path, content)) == [[" 007 ", " a"], [" 008", "b "]]

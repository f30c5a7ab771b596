import numpy as np
import pytest

from lockgrad_cli.data.table.formats import reader
from lockgrad_cli.errors import InputError
from tests.data_files import column_table, feature_values, load_table, read_new, written


def numbers(folder, cells, separator=",", **keys):
    return pytest.approx(
        feature_values(load_table(folder, column_table(cells, separator), **keys)),
        abs=0.02,
        rel=1e-5,
        nan_ok=True,
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+2", " .5 ", "-4."], [1000, 2, 0.5, -4]),
        (["1,234.5", "12,345", "1,23,456"], [1234.5, 12345, 123456]),
        (["1.234,5", "12.345", "1,5E-1"], [1234.5, 12345, 0.15]),
        (["1\xa0234,5", "12\u202f345", "1'234"], [1234.5, 12345, 1234]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "6"], [1200.5, -3, -4, -5.25, 6]),
        (["R$ 6", "R$7"], [6, 7]),
        (["6 €", "7€"], [6, 7]),
        (["−3", "(4)", "5-", "1e-1"], [-3, -4, -5, 0.1]),
        (["１，２３４．５", "－７", "١٢٫٥", "१२"], [1234.5, -7, 12.5, 12]),
        (["50%", "-250 %", "0"], [0.5, -2.5, 0]),
        (["1.5 kg", "20 kg", "3"], [1.5, 20, 3]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.125", "1.250"], [1.125, 1.25]),
    ],
)
def test_spellings(tmp_path, cells, expected):
    assert numbers(tmp_path, cells) == expected


@pytest.mark.parametrize("blank", ["", " ", "NA", "N/A", "n/a", "NaN", "null", "NULL", "#N/A", "None", "\\N"])
def test_a_blank_takes_the_mean_and_is_flagged(tmp_path, blank):
    dataset = load_table(tmp_path, column_table([1, blank, 5, blank]))
    assert dataset.training.fields["x"].tolist() == [[-1, 0], [0, 1], [1, 0], [0, 1]]
    assert dataset.notes == ["Filled 2 blank cells of table.csv with the training rows' mean: 2 in `a`."]


def test_more_blanks_can_be_named(tmp_path):
    assert numbers(tmp_path, [1, "?", 5, "-999.0"], blanks=["?", "-999"]) == [1, np.nan, 5, np.nan]


@pytest.mark.parametrize(
    "cell", ["12..5", "twelve", "1,2,3", "#DIV/0!", "0x10", "4 kg", "inf", "1e999", "1,5"]
)
@pytest.mark.parametrize("row", [1, 30])
def test_one_bad_cell_is_named_and_never_makes_categories(tmp_path, monkeypatch, cell, row):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 64)
    cells = [cell if number == row else f"{number % 3}.5" for number in range(1, 31)]
    with pytest.raises(InputError) as refusal:
        load_table(tmp_path, column_table(cells))
    assert f"row {row} (line {row + 1}), column `a`: `{cell}` is " in str(refusal.value)


@pytest.mark.parametrize(
    ("cells", "separator", "point", "comma"),
    [
        (["1,234", "5"], ",", 1234, 1.234),
        (["1,234", "5"], "\t", 1234, 1.234),
        (["1.234", "5"], ";", 1.234, 1234),
    ],
)
def test_an_ambiguous_mark_asks_for_the_key(tmp_path, cells, separator, point, comma):
    with pytest.raises(InputError, match=f"`{cells[0]}` may have .* set `data.decimal`"):
        numbers(tmp_path, cells, separator)
    assert numbers(tmp_path, cells, separator, decimal=".") == [point, 5]
    assert numbers(tmp_path, cells, separator, decimal=",") == [comma, 5]


def test_another_column_settles_the_mark_but_does_not_overrule_it(tmp_path):
    assert feature_values(load_table(tmp_path, "a;price\n1.000;0,5\n3.000;2\n")) == [1000, 3000]
    assert feature_values(load_table(tmp_path, "a;price\n1.5;0,5\n3.5;2\n")) == [1.5, 3.5]


def test_a_mark_that_first_comes_far_down_is_judged_there(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 4)
    assert numbers(tmp_path, [1, 2, 3, "4,5"], ";") == [1, 2, 3, 4.5]
    with pytest.raises(InputError, match=r"set `data.decimal`"):
        numbers(tmp_path, [1, 2, 3, "4.500"], ";")


@pytest.mark.parametrize(("new", "expected"), [("a;b\n1.500;x\n", 1500), ("a,b\n1.500,x\n", 1.5)])
def test_new_data_takes_the_training_mark_only_in_the_same_dialect(tmp_path, new, expected):
    dataset = load_table(tmp_path, "a;price\n-0,5;1\n0,5;2\n")
    assert read_new(dataset, written(tmp_path, new, "new.csv")).fields["x"].tolist() == [[2 * expected]]

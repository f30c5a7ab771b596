import pytest

from lockgrad_cli.data import Task
from lockgrad_cli.errors import InputError
from tests.data_files import load_table, read_new, written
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


PEOPLE = "".join(
    f"{20 + 3 * row}, {'ab'[row % 2]}-town, {1000 + 17 * row}, {'low' if row < 4 else 'high'}\n"
    for row in range(8)
)
CARS = "".join(
    f'{18.5 + row}   {4 + row % 3}   {95.0 + 9 * row:<10} 2{row}00.\t"car {row}"\n' for row in range(8)
)
# The content, and the cells of its first row.
HEADERLESS = {
    "words and numbers": (PEOPLE, ["20", " a-town", " 1000", " low"]),
    "a title": ("|held-out rows\n" + PEOPLE, ["20", " a-town", " 1000", " low"]),
    "comments": ("# made, as it is, in May, by us, twice\n" + PEOPLE, ["20", " a-town", " 1000", " low"]),
    "a question mark": (PEOPLE.replace("1000", "?"), ["20", " a-town", " ?", " low"]),
    "blanks in the first row": (",,7,\n" + PEOPLE, ["", "", "7", ""]),
    "falling numbers": (
        "5.1,3.5,1.4,oak\n4.9,3.0,1.4,oak\n6.3,3.3,6.0,elm\n\n",
        ["5.1", "3.5", "1.4", "oak"],
    ),
    "numbers alone": ("196\t242\t3\t881\n186\t302\t3\t891\n", ["196", "242", "3", "881"]),
    "words alone": ("p,x,s\ne,x,y\ne,b,s\np,x,y\n", ["p", "x", "s"]),
    "a label and a text": ("ham\tSee you, Jo\nspam\tWin 100 now\nham\tOk then\n", ["ham", "See you, Jo"]),
    "dates": ("2024-01-01,5.5\n2024-01-02,6.5\n", ["2024-01-01", "5.5"]),
    "spaces and a tab": (CARS, ["18.5", "4", "95.0", "2000.", "car 0"]),
    "leading spaces": (" 0.006  18.00   2.3  0\n 0.027   0.00   7.0  0\n", ["0.006", "18.00", "2.3", "0"]),
    "runs of tabs": ("15.2\t14.8\t\t20.8\n14.8\t14.5\t0.8\n14.2\t14.0\t0.9\n", ["15.2", "14.8", "20.8"]),
    "two colons": ("1::10::1::978\n2::11::2::979\n", ["1", "10", "1", "978"]),
}


@pytest.mark.parametrize("expected", [[], ["column_2"]], ids=["no target", "a target"])
@pytest.mark.parametrize("kind", HEADERLESS)
def test_a_file_with_no_header_keeps_its_first_row(tmp_path, kind, expected, chunks):
    content, first = HEADERLESS[kind]
    table = opened(tmp_path, content, expected)
    assert table.names == [f"column_{place + 1}" for place in range(len(first))]
    assert rows(table)[0] == first
    assert "`data.header_row`" in table.notes[0]
    assert rows(opened(tmp_path, content, header_row=0)) == rows(table)


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("country,2019,2020\nChad,1,2\nPeru,3,4\n", "2020"),
        ("gene,57,1017,203\na,1,2,3\nb,3,4,5\n", "gene"),
        ("0,1,2\n1,1,2\n0,1,5\n", "1"),
        ("0,1,label\n1,1,2\n0,1,5\n", None),
        ("colour,shape\nred,round\nblue,round\nred,flat\nblue,flat\n", None),
        ("word,tag\nword,noun\ngo,verb\nrun,verb\ncat,noun\n", "tag"),
        ("word,tag\nword,noun\ngo,verb\nrun,verb\ncat,noun\n", "word"),
        ("a,b\na,x\nb,y\n", "b"),
        ("full name\nJo Ray\nAl Fox\n", "full name"),
        ("date and time\tn\n2024-01-01 at 10:00\t1\n2024-01-02 at 10:00\t2\n", None),
    ],
)
def test_names_that_could_pass_for_a_row(tmp_path, content, target):
    table = opened(tmp_path, content, [target] if target else [])
    assert table.names == content.split("\n")[0].replace("\t", ",").split(",")


@pytest.mark.parametrize("target", ["low", "high", "1000", "income"])
def test_a_cell_of_the_first_rows_is_no_name(tmp_path, target):
    with pytest.raises(InputError, match=r"has no column .*`data.header_row`"):
        load_table(tmp_path, PEOPLE, target=target)


def test_a_stray_word_in_the_first_row_does_not_make_it_a_header(tmp_path):
    assert len(rows(opened(tmp_path, "1,inf,5\n2,3,4\n3,4,5\n", ["column_3"]))) == 3


def test_numbers_that_could_be_names_are_asked_about(tmp_path):
    with pytest.raises(InputError, match=r"numbers where the column names should be; set `data.header_row`"):
        opened(tmp_path, "2019,2020\n3,4\n")
    assert opened(tmp_path, "2019,2020\n3,4\n", header_row=1).names == ["2019", "2020"]
    assert len(rows(opened(tmp_path, "2019,2020\n3,4\n", ["column_2"]))) == 2


@pytest.mark.parametrize(
    "new", ["23, c-town, 1017\n", "|new rows\n23, c-town, 1017\n", "column_3,column_2,column_1\n1017,c,23\n"]
)
def test_new_data_has_no_header_if_training_had_none(tmp_path, new):
    dataset = load_table(tmp_path, PEOPLE, Task.CLASSES, target="column_4", features=["column_1"])
    found = read_new(dataset, written(tmp_path, new, "new.data")).fields["x"]
    assert found.tolist() == dataset.training.fields["x"][1:2].tolist()


def test_the_training_files_separator_settles_a_tie(tmp_path):
    dataset = load_table(tmp_path, "1,5;7\n3,5;8\n", target="column_2", separator=";")
    assert read_new(dataset, written(tmp_path, "3,5;8\n", "new.csv")).fields["x"].tolist() == [[1]]


@pytest.mark.parametrize("top", ["", "Cars of the year\n\n", "# "])
def test_columns_that_are_lined_up_under_a_header(tmp_path, top, chunks):
    content = top + "speed   gears  weight\n18.5    4      2100\n# the rest\n\t20.0    6      2230 \n"
    table = opened(tmp_path, content + "21.5 8 2360\n" * 3)
    assert table.names == ["speed", "gears", "weight"]
    assert rows(table)[:2] == [["18.5", "4", "2100"], ["20.0", "6", "2230"]]


@pytest.mark.parametrize(
    ("first", "is_record"),
    [
        *((f"Ann,{cells},", True) for cells in ("tbd,tbd", "?,n.a.", "tbd,(none)", "5 kg,<2 m")),
        *((",tbd,later,", True), ("Ann,kg,m,2023-02-03", True)),
        *((",kg,kg,", False), ("name,[m/s2],°C,UTC", False), ("-,years,1/s,-", False)),
    ],
)
def test_only_known_units_in_a_line_without_values_are_skipped(tmp_path, first, is_record):
    content = f"who,a,b,day\n{first}\nBob,1,2,2023-02-01\nCy,3,4,2023-02-02\n"
    assert len(rows(opened(tmp_path, content))) == 2 + is_record


@pytest.mark.parametrize("blank", ["?", "-", "unknown"])
def test_a_first_record_of_unknowns_is_no_row_of_units(tmp_path, blank):
    assert len(rows(opened(tmp_path, f"a,b\n{blank},{blank}\n1,2\n3,4\n"))) == 3

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
import xlwt

from lockgrad_cli.data import Dialect, NewData
from lockgrad_cli.data.table.formats import open_table
from lockgrad_cli.data.table.keys import TableFile
from lockgrad_cli.errors import InputError
from tests.data_files import written
from tests.tables import load

ROWS = [
    ["zip", "day", "share", "note", "y"],
    *(
        [
            f"0213{row % 3}",
            datetime.date(2024, 1, row + 1),
            row / 8,
            ["a, b", 'say "c"'][row % 2],
            "pq"[row % 2],
        ]
        for row in range(8)
    ),
]
CSV = "zip,day,share,note,y\n" + "".join(
    f'{code},{day},{share * 100}%,"{note.replace(chr(34), 2 * chr(34))}",{y}\n'
    for code, day, share, note, y in ROWS[1:]
)


def xlsx(path, edit=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(sheet)
    book.save(path)
    return path


def xls(path, data):
    book, day = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    sheet = book.add_sheet("data")
    for line, row in enumerate(data):
        for place, cell in enumerate(row):
            if cell is not None:
                sheet.write(line, place, cell, *[day] * isinstance(cell, datetime.date))
    book.save(path)
    return path


def ods(path, data):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, datetime.date):
            return f'<table:table-cell office:value-type="date" office:date-value="{value}"/>'
        keys = f'table:formula="of:={value}*1" office:value-type="percentage" office:value="{value}"'
        return f"<table:table-cell {keys}/>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, row or [None]))}</table:table-row>" for row in data)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="data">{rows}</table:table>'
        file.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    return path


def spelt(path, **keys):
    table = open_table(path, Dialect(**keys), [])
    blocks = list(table.blocks(spelt=True))
    columns = ([cell for block in blocks for cell in block.columns[place].to_pylist()] for place in range(99))
    return dict(zip(table.names, columns, strict=False)), table.notes


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_a_sheet_with_a_title_and_a_footnote_reads_as_its_twin_in_csv(tmp_path, write):
    framed = [[], [None, "Sales\nreport"], [], *([None, *row] for row in ROWS), [], [None, "Source: us"]]
    path, twin = write(tmp_path / "book", data=framed), written(tmp_path, CSV, "twin.csv")
    ours, theirs = load(path), load(twin)
    assert ours.fingerprint == theirs.fingerprint
    assert load(path, header_row=4).fingerprint == theirs.fingerprint
    assert spelt(path)[0]["zip"][:2] == ["02130", "02131"]
    for trained, new in ((ours, twin), (theirs, path)):
        rows = trained.encoding.read(NewData(path=new, fields=["x"]))
        np.testing.assert_array_equal(rows.fields["x"], theirs.training.fields["x"])


def test_points_of_a_percentage_do_not_pass_for_fractions(tmp_path):
    trained = load(written(tmp_path, CSV, "twin.csv")).encoding
    path = xlsx(tmp_path / "new.xlsx", data=[ROWS[0], [*ROWS[1][:2], 12.5, *ROWS[1][3:]]])
    with pytest.raises(InputError, match="lacks the `%`"):
        trained.read(NewData(path=path, fields=["x"]))


def test_the_sheet_is_the_only_one_with_a_table_or_is_named(tmp_path):
    path = xlsx(tmp_path / "one.xlsx", about=[["Read me"], ["Twice"]], data=ROWS)
    assert load(path).encoding.dialect.sheet == "data"
    path = xlsx(tmp_path / "two.xlsx", train=ROWS, test=ROWS[:4])
    with pytest.raises(InputError, match=r"has tables in `train`.*`test`; set `data.sheet`"):
        load(path)
    with pytest.raises(InputError, match=r"has no sheet `tran`.*train"):
        load(path, sheet="tran")
    dataset = load(path, sheet="Train", validation=TableFile(path=path, sheet="test"))
    assert (len(dataset.training), len(dataset.validation)) == (8, 3)
    with pytest.raises(InputError, match="is no workbook"):
        load(written(tmp_path, CSV, "twin.csv"), sheet="train")


def test_cells_are_spelt_as_they_are_meant(tmp_path):
    def edit(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = "00000"
        sheet.merge_cells("B2:B3")

    rows = [
        ["zip", "shop", "note", "paid", "at", "twice"],
        [2139, "north", "two\nlines", True, datetime.datetime(2024, 1, 2, 3, 4), "=A2*2"],
        [10001, None, "#DIV/0!", False, datetime.time(5, 6), "=A3*2"],
    ]
    columns, notes = spelt(xlsx(tmp_path / "book.xlsx", edit, data=rows))
    assert columns == {
        "zip": ["02139", "10001"],
        "shop": ["north", "north"],
        "note": ["two\nlines", ""],
        "paid": ["TRUE", "FALSE"],
        "at": ["2024-01-02 03:04:00", "05:06:00"],
        "twice": ["", ""],
    }
    assert notes[0].startswith("The formulas in `twice` have no values")


def test_a_number_is_never_read_under_the_decimal_comma_of_text(tmp_path):
    rows = [["a", "b", "y"], [1.234, "1,5", "p"], [2.345, "2,25", "q"], [3.456, "3,5", "q"]]
    features = load(xlsx(tmp_path / "book.xlsx", data=rows), validation=None).encoding.features
    assert [column.limits for column in features] == [(1.234, 3.456), (1.5, 3.5)]
    rows[1][1] = 1.234
    with pytest.raises(InputError, match="decimal mark"):
        load(xlsx(tmp_path / "mixed.xlsx", data=rows), validation=None)


def test_an_empty_a_cut_and_a_sprawling_workbook_are_refused(tmp_path):
    with pytest.raises(InputError, match="is empty"):
        load(xlsx(tmp_path / "empty.xlsx", data=[]))
    path = xlsx(tmp_path / "book.xlsx", lambda sheet: sheet.cell(20_000, 16_000, "stray"), data=ROWS)
    with pytest.raises(InputError, match="reaches row 20,000 and column 16,000"):
        load(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged workbook"):
        load(path)

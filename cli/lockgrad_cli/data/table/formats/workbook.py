"""Workbooks: .xlsx, .xls and .ods. A sheet is spelt out as CSV, and then read as any CSV file is."""

import contextlib
import csv
import dataclasses
import datetime
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from lockgrad.messages import choices, listed, quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.files import opened
from lockgrad_cli.data.table.formats.delimited import MOST_LINES, Delimited
from lockgrad_cli.data.table.formats.reader import RowBlock, loose
from lockgrad_cli.errors import InputError

# A sheet is held whole, with all the empty cells between its first and its last.
MOST_CELLS = 50_000_000
# This stands for a line break in a cell, so that each row of the sheet is one line of the text.
LINE_BREAK = "\x1c"
COMMA_IN_NUMBER = re.compile(r"\d,\d")
MAY_BE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")


class Workbook(Delimited):
    """Reads one sheet. Its cells give their values: a formula its result, and a percentage its fraction."""

    hides_units = True

    def __init__(self, path: Path, given: Dialect, expected: Collection[str], trained: Dialect) -> None:
        notes: list[str] = []
        with opened(path) as file:
            book = Book(path, file.read())
        self._sheet = SheetText(book, book.choose(given.sheet, trained.sheet, notes))
        as_csv = Dialect(separator=",", quotes=True).over(given)
        super().__init__(path, "utf-8", as_csv, expected, trained)
        self.notes += notes
        self.dialect = dataclasses.replace(self.dialect, sheet=self._sheet.name)
        self.set_names(name.replace(LINE_BREAK, "\n") for name in self.spelt_names)
        if self.header_advice:
            self.header_advice = f" (in the sheet {quoted(self._sheet.name)}; see `data.header_row`)"
        if unsaved := [self.names[place] for place in self._sheet.unsaved]:
            self.note(
                f"The formulas in {listed(unsaved)} have no values; "
                f"if they should, open {path.name} in a spreadsheet program and save it."
            )

    def open_text(self) -> contextlib.AbstractContextManager[io.TextIOBase]:
        return io.TextIOWrapper(io.BytesIO(self._sheet.content), "utf-8")

    def read_blocks(self, spelt: bool) -> Iterator[RowBlock]:
        for block in super().read_blocks(spelt):
            columns = [pc.replace_substring(cells, LINE_BREAK, "\n") for cells in block.columns]
            for place, cells in enumerate([] if spelt else columns):
                # As floats, numbers are not subject to the decimal mark of other columns' text.
                if self._sheet.last_text[place] <= self.header.lines_above_rows:
                    columns[place] = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
            yield RowBlock(columns, block.lines)


class Book:
    """A workbook's file, and its sheets."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self._content = path, content
        self._is_xlsx = content.startswith(b"PK") and b"xl/workbook.xml" in content
        self._is_ods = content.startswith(b"PK") and not self._is_xlsx
        self._sheets: dict[str, calamine.CalamineSheet] = {}
        with self._refusing():
            self._book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
            self._styled = self._open_styled() if self._is_xlsx else None

    def _open_styled(self) -> Any:
        """The workbook as openpyxl streams it, which is slow, but tells formats and formulas."""
        import openpyxl

        return openpyxl.load_workbook(io.BytesIO(self._content), read_only=True, keep_links=False)

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # openpyxl tells of each feature that it skips
                yield
        except calamine.PasswordError as error:
            raise InputError(f"{self.path}: the workbook has a password; save a copy without it") from error
        except (InputError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A parser in Rust may panic, which is no `Exception`.
            raise InputError(
                f"{self.path}: is a damaged workbook, or another kind of archive ({quoted(error)}); "
                "save the table as .xlsx, CSV or Parquet"
            ) from error

    def choose(self, given: str | None, trained: str | None, notes: list[str]) -> str:
        """The sheet that is named, or else the only one with a table, or else the training file's."""
        sheets = [each for each in self._book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        if given is not None:
            names = [each.name for each in sheets]
            if (
                alike := [given]
                if given in names
                else [name for name in names if loose(name) == loose(given)]
            ):
                return alike[0]
            raise InputError(f"{self.path}: has no sheet {quoted(given)}; {choices(given, names)}")
        shown = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]
        filled = [name for name in shown if self.sheet(name).height]
        tables = [name for name in filled if self._holds_table(name)] or filled
        if not tables:
            raise InputError(f"{self.path}: is empty")
        if len(tables) == 1:
            return tables[0]
        if trained is not None and trained in tables:
            notes.append(f"Read the sheet {quoted(trained)}, as in training; `data.sheet` names another.")
            return trained
        raise InputError(f"{self.path}: has tables in {listed(tables, 30)}; set `data.sheet` to one of them")

    def _holds_table(self, name: str) -> bool:
        """Whether two rows near the top have two cells or more, as a sheet of notes has not."""
        rows = self.sheet(name).to_python(nrows=MOST_LINES)
        return sum(len(row) - row.count("") > 1 for row in rows) > 1

    def sheet(self, name: str) -> calamine.CalamineSheet:
        if name not in self._sheets:
            with self._refusing():
                self._check_extent(name)
                self._sheets[name] = self._book.get_sheet_by_name(name, load_merged_cells=not self._is_ods)
        return self._sheets[name]

    def _check_extent(self, name: str) -> None:
        styled = self._styled[name] if self._styled else None
        if styled is None or (styled.max_row or 0) * (styled.max_column or 0) <= MOST_CELLS:
            return
        styled.reset_dimensions()  # The stated ones count cells that have only a format.
        width = 0
        for number, row in enumerate(styled.iter_rows(values_only=True), 1):
            if places := [place for place, cell in enumerate(row, 1) if cell is not None]:
                width = max(width, places[-1])
                if number * width > MOST_CELLS:
                    raise InputError(
                        f"{self.path}: the sheet {quoted(name)} reaches row {number:,} and column {width:,}, "
                        f"and may span {MOST_CELLS:,} cells; delete stray cells, or save the table as CSV"
                    )

    def merged_down(self, name: str) -> list[tuple[int, int, int]]:
        """The column, the first row and the last row of each cell that is merged with those below it."""
        ranges = [] if self._is_ods else self.sheet(name).merged_cell_ranges
        return [(left, top, bottom) for (top, left), (bottom, right) in ranges if left == right]

    def top_cells(self, name: str) -> list[Any]:
        """The filled cells of an .xlsx sheet's first rows, as openpyxl's cells. Other formats give none."""
        with self._refusing():
            if self._styled is None:
                return []
            self._styled[name].reset_dimensions()
            rows = self._styled[name].iter_rows(max_row=MOST_LINES)
            return [cell for row in rows for cell in row if cell.value is not None]


class SheetText:
    """A sheet as CSV, with a line for each of its rows, and from its first filled column on."""

    def __init__(self, book: Book, name: str) -> None:
        self.name, self._sheet = name, book.sheet(name)
        self._top, self._left = self._sheet.start or (0, 0)
        self._merged = book.merged_down(name)
        cells = book.top_cells(name)
        self._digits = {
            cell.column - 1 - self._left: len(cell.number_format)
            for cell in cells
            if cell.data_type == "n" and re.fullmatch("00+", cell.number_format)
        }
        """The columns whose format pads numbers with zeros, as that of postal codes does."""
        self.last_text: dict[int, int] = defaultdict(int)
        """For each column, the line of its last cell that is neither a number nor empty."""
        self._with_commas: set[int] = set()
        self.content = self._spelt()
        if self._with_commas:  # which is known only now, and bears on the cells above
            self.content = self._spelt()
        self.unsaved = self._without_results([cell for cell in cells if cell.data_type == "f"])
        """The columns whose formulas were saved without their results, as some libraries leave them."""

    def _without_results(self, formulas: list[Any]) -> list[int]:
        rows = self._sheet.to_python(skip_empty_area=False, nrows=MOST_LINES) if formulas else []
        filled = {
            (line, place) for line, row in enumerate(rows) for place, cell in enumerate(row) if cell != ""
        }
        places = {cell.column - 1 for cell in formulas}
        places -= {cell.column - 1 for cell in formulas if (cell.row - 1, cell.column - 1) in filled}
        return [place - self._left for place in sorted(places) if 0 <= place - self._left < self._sheet.width]

    def _spelt(self) -> bytes:
        text = io.StringIO()
        writer, ending = csv.writer(text, lineterminator="\n"), list[list[str]]()
        text.write("\n" * self._top)
        for line, row in enumerate(self._rows(), self._top + 1):
            cells = [self._cell(value, place, line) for place, value in enumerate(row)]
            # Below an empty row, lone first cells are footnotes, unless the table goes on.
            if len(cells) > 1 and not any(cells[bool(ending) :]):
                ending.append(cells)
            else:
                writer.writerows([*ending, cells])
                ending = []
        writer.writerows(row[:1] if any(map(str.isalpha, row[0])) else row for row in ending if row[0])
        return text.getvalue().encode(errors="replace")

    def _rows(self) -> Iterator[list[Any]]:
        """The rows from the first filled one. A cell that is merged downwards is in each of its rows."""
        starts = defaultdict(list)
        for column, top, bottom in self._merged:
            if 0 <= column - self._left < self._sheet.width:
                starts[top].append((column - self._left, bottom))
        spans: list[tuple[int, int, Any]] = []
        for number, row in enumerate(self._sheet.iter_rows() if self._sheet.height else []):
            if number >= self._top:
                spans = [span for span in spans if number <= span[1]]
                spans += [(place, bottom, row[place]) for place, bottom in starts.get(number, ())]
                for place, _, value in spans:
                    row[place] = value
                yield row

    def _cell(self, value: Any, place: int, line: int) -> str:
        if isinstance(value, datetime.timedelta):
            value = value.total_seconds()
        if type(value) in (float, int):
            text = repr(value).removesuffix(".0")
            if place not in self._digits or not text.isdigit():
                # Beside text such as `1,5`, the number 1.234 must not pass for a thousand.
                return text + "0" if place in self._with_commas and MAY_BE_THOUSANDS.fullmatch(text) else text
            value = text.zfill(self._digits[place])
        if value == "":
            return ""
        self.last_text[place] = line
        if not isinstance(value, str):
            return str(value).upper()
        if len(value) < 30 and COMMA_IN_NUMBER.search(value):
            self._with_commas.add(place)
        return value.replace("\r\n", "\n").replace("\r", "\n").replace("\n", LINE_BREAK)

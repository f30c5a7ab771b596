"""CSV and its kin.

pyarrow reads each chunk that has one tidy row on each line. Any other chunk goes through the standard
library's slower parser, which can tell an empty line from a short row and a long cell from a lost quote.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lockgrad.core.wording import counted, quoted
from lockgrad_cli.data.charset import opened_text
from lockgrad_cli.data.table.formats.header import find_header, find_units
from lockgrad_cli.data.table.formats.reader import LONGEST_LINE, Block, Reader
from lockgrad_cli.data.table.keys import Dialect

HEADER_SEARCH_LINES = 100
TOTAL = re.compile(
    r"(grand )?(totals?|sum|totale|totaal|totalt|summe|gesamt|gesamtergebnis"
    r"|suma|razem|итого|всего|合计|合計|总计|합계):?",
    re.IGNORECASE,
)
# Comments, code fences, and the rulers and row counts that database consoles print.
REMARK = re.compile(r"#.*|```\w*|(?=.*---)[-+|=, ;\t]+|\(\d+ rows?( affected)?\)|\x1a")


class Delimited(Reader):
    def __init__(
        self, path: Path, encoding: str, keys: Dialect, expected: Collection[str], usual: Dialect
    ) -> None:
        super().__init__(path)
        self.encoding = encoding
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        with opened_text(path, encoding) as file:
            lines = list(
                itertools.islice(self._lines(file), HEADER_SEARCH_LINES + min(keys.header_row or 0, 10**6))
            )
        self.header = find_header(self, lines, keys, expected, usual)
        self.dialect = Dialect(separator=self.header.separator, header_row=None if self.header.line else 0)
        self.set_names(self.header.names)
        above = [line for line in lines[: max(self.header.line - 1, 0)] if line.strip()]
        if above and keys.header_row is None:
            self.note(
                f"Took line {self.header.line} of {path.name} as its header; `data.header_row` changes that."
            )
        units = find_units(lines, self.header, keys.blanks or usual.blanks or [])
        self._lines_above_rows = (units or self.header).last_line
        if units:
            self.note(f"Skipped line {units.line} of {path.name}, as the units of its columns.")

    @property
    def header_advice(self) -> str:
        if self.header.expected or not self.header.line:
            return ""
        how = f"line {self.header.line}, split at {quoted(self.header.separator)}"
        return f" (the names come from {how}; `data.header_row` and `data.separator` change that)"

    def read_blocks(self) -> Iterator[Block]:
        kept = (block if self.keep_empty else _without_empty_rows(block) for block in self._all_blocks())
        tidied = map(self._without_repeated_header, kept)
        blocks = filter(len, tidied)
        if (first := next(blocks, None)) is None:
            return
        held = first
        for block in blocks:
            yield held
            held = block
        yield self._without_total(held, first)

    def _all_blocks(self) -> Iterator[Block]:
        with opened_text(self.path, self.encoding) as file:
            for _ in range(self._lines_above_rows):
                self.read_line(file)
            line = self._lines_above_rows + 1
            footer: list[tuple[int, list[str]]] = []
            while text := self.read_chunk(file):
                block = None if footer else self._read_tidy(text, line)
                if block is None:
                    block, line = self._read_untidy(text, line, file, footer)
                else:
                    line += len(block)
                yield block
        if footer:
            line, cells = footer[0]
            self.note(
                f"Skipped the end of {self.path.name}, from line {line}: {quoted(cells[0])} is not a row."
            )

    def _read_tidy(self, text: str, first_line: int) -> Block | None:
        if self.header.separator == " " or (
            '"' in text and (f'{self.header.separator} "' in text or '\n "' in text)
        ):
            return None
        if len(self.names) == 1 and re.search(r"(?m)^\s*$\n", text):
            return None
        content = text.encode()
        names = [str(place) for place in range(len(self.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.header.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != content.count(b"\n") or "\n" in table.columns[-1][-1].as_py():
            return None
        columns = [cells.chunk(0) for cells in table.combine_chunks().columns]
        return Block(columns, np.arange(first_line, first_line + len(table)))

    def _read_untidy(
        self, text: str, line: int, file: io.TextIOBase, footer: list[tuple[int, list[str]]]
    ) -> tuple[Block, int]:
        """The rows that start in `text`, and the number of the line after them.

        A line with one cell may be a footnote, so it waits in `footer`; a row below it proves it damaged.
        """
        width, end = len(self.names), line + text.count("\n")
        rows, lines = [], []
        for cells, taken in self._records(itertools.chain(io.StringIO(text), self._lines(file)), line):
            if len(cells) >= width and taken[0].strip() and not "".join(cells[width:]).strip():
                if footer and "".join(cells).strip():
                    raise self._ragged(*footer[0])
                rows.append(cells[:width])
                lines.append(line)
            elif REMARK.fullmatch(taken[0].strip()):
                self.note(f"Skipped the comment or ruler lines of {self.path.name}.")
            elif "".join(cells).strip():
                if len(cells) > 1 or not any(map(str.isalpha, cells[0])):
                    raise self._ragged(line, cells)
                footer[:] = footer or [(line, cells)]
            line += len(taken)
            if line >= end:
                break
        columns = [
            pa.array(cells, pa.string()) for cells in (zip(*rows, strict=True) if rows else [()] * width)
        ]
        return Block(columns, np.array(lines, np.int64)), line

    def _records(self, lines: Iterator[str], line: int) -> Iterator[tuple[list[str], list[str]]]:
        """Each record's cells, and the lines that it takes."""
        taken: list[str] = []

        def recorded() -> Iterator[str]:
            # With one more line, a quote that is open at the end spans lines like any other lost quote.
            for text in itertools.chain(lines, ["\n"]):
                taken.append(text)
                yield text.strip() if self.header.separator == " " else text

        try:
            for cells in csv.reader(recorded(), delimiter=self.header.separator, skipinitialspace=True):
                if len(taken) > 1:
                    next(
                        csv.reader(taken, delimiter=self.header.separator, skipinitialspace=True, strict=True)
                    )
                yield cells, taken
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            raise self.refusal(
                'a quote opens a cell and never closes it (write a quote in a cell as "")', line
            ) from error

    def _lines(self, file: io.TextIOBase) -> Iterator[str]:
        return iter(lambda: self.read_line(file), "")

    def _ragged(self, line: int, cells: list[str]) -> Exception:
        return self.refusal(
            f"the row {quoted(self.header.separator.join(cells))} has {counted(len(cells), 'cell')}, and the table "
            f"{counted(len(self.names), 'column')}. Mend the row (a cell that holds {quoted(self.header.separator)} "
            "needs quotes), or set `data.separator` or `data.header_row`",
            line,
        )

    def _without_repeated_header(self, block: Block) -> Block:
        """Files that were joined end to end repeat their header."""
        repeats = np.full(len(block), self.header.line > 0 and len(self.names) > 1)
        for cells, name in zip(block.columns[::-1], self.header.names[::-1], strict=True):
            if not repeats.any():
                return block
            repeats &= np.asarray(pc.equal(pc.utf8_ltrim(cells, "\ufeff "), name))
        if repeats.any():
            self.note(f"Skipped the rows of {self.path.name} that repeat its header.")
        return block.where(~repeats)

    def _without_total(self, last: Block, first: Block) -> Block:
        """A last row that starts with a word such as `Total` is no data, unless other rows use that word."""
        place = next((place for place, cells in enumerate(last.columns) if cells[-1].as_py().strip()), 0)
        label = last.columns[place][-1].as_py()
        others = pa.concat_arrays(
            [last.columns[place][:-1], first.columns[place][: 0 if first is last else None]]
        )
        if not TOTAL.fullmatch(label.strip()) or not len(others) or label in others.to_pylist():
            return last
        self.note(f"Skipped the last row of {self.path.name}, {quoted(label)}, as a row of totals.")
        return last.where(np.arange(len(last)) < len(last) - 1)


def _without_empty_rows(block: Block) -> Block:
    """In a table of one column, an empty line never gets here, and `""` is a row with a blank."""
    empty = np.full(len(block), len(block.columns) > 1)
    for cells in block.columns:
        if not empty.any():
            break
        empty &= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0
    return block.where(~empty)

"""CSV and its kin.

pyarrow reads each chunk that has one tidy row on each line. Any other chunk goes through the slower
`RecordSplitter`, which can tell an empty line from a short row and a long cell from a lost quote.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lockgrad.messages import counted, quoted
from lockgrad_cli.data.decoding import opened_text
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.encoding import Floats
from lockgrad_cli.data.table.formats.reader import LONGEST_LINE, RowBlock, TableReader
from lockgrad_cli.data.table.formats.records import SPACES, TextRecord
from lockgrad_cli.data.table.formats.sniffing import NUMBER, find_header

# How much of the file's top is searched for the header. A few rows of a wide table tell enough.
FEWEST_LINES, MOST_LINES, ENOUGH_CHARACTERS = 8, 100, 1 << 18
# Comments, code fences, and the rulers and row counts that database consoles print.
REMARK = re.compile(r"#(?!\d).*|```\w*|(?=.*---)[-+|=, ;\t]+|\(\d+ rows?( affected)?\)|\x1a")
QUOTE_ADVICE = 'write a quote in a cell as "", or set `data.quotes: false` if no cell is quoted'
TOTAL = re.compile(
    r"(grand )?(totals?|sum|totale|totaal|totalt|summe|gesamt|gesamtergebnis"
    r"|suma|razem|итого|всего|合计|合計|总计|합계):?",
    re.IGNORECASE,
)


class Delimited(TableReader):
    """Reads delimited text, whose separator and header it finds from the first lines."""

    def __init__(
        self, path: Path, encoding: str, given: Dialect, expected: Collection[str], trained: Dialect
    ) -> None:
        super().__init__(path)
        self.encoding, self.totals = encoding, given.totals
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        with self.open_text() as file:
            following = self.read_lines(file)
            lines = list(itertools.islice(following, FEWEST_LINES + min(given.header_row or 0, 10**6)))
            size = sum(map(len, lines[-FEWEST_LINES:]))
            for text in itertools.islice(following, MOST_LINES - FEWEST_LINES):
                lines.append(text)
                if (size := size + len(text)) > ENOUGH_CHARACTERS:
                    break
        self.header = find_header(self, lines, given, expected, trained)
        self.splitter, self.header_advice = self.header.splitter, self.header.advice
        self.dialect = Dialect(separator=self.splitter.separator, header_row=None if self.header.line else 0)
        self.set_names(self.header.names)

    def open_text(self) -> AbstractContextManager[io.TextIOBase]:
        return opened_text(self.path, self.encoding)

    def read_blocks(self, spelt: bool) -> Iterator[RowBlock]:
        """Every record. The last filled row may be one of totals, so each block waits for a later one."""
        held: list[RowBlock] = []
        count = 0
        for block in self._all_blocks():
            if not block.empty.all():
                yield from held
                count += len(held)
                held = []
            held.append(block)
        if held:
            yield self._without_totals(held[0], itertools.islice(self._all_blocks(), count))
            yield from held[1:]

    def _all_blocks(self) -> Iterator[RowBlock]:
        with self.open_text() as file:
            for _ in itertools.islice(self.read_lines(file), self.header.lines_above_rows):
                pass
            line = self.header.lines_above_rows + 1
            footer: list[TextRecord] = []
            while text := self.read_chunk(file):
                block = None if footer else self._read_tidy(text, line)
                if block is None:
                    block, line = self._read_untidy(text, line, file, footer)
                else:
                    line += len(block)
                yield self._without_repeated_header(block)
        if footer:
            line, text = footer[0].line, footer[0].texts[0].strip()
            self.note(f"Skipped the end of {self.path.name}, from line {line}: {quoted(text)} is not a row.")

    def _read_tidy(self, text: str, first_line: int) -> RowBlock | None:
        splitter = self.splitter
        has_quotes = splitter.quotes is not False and '"' in text
        if splitter.separator == SPACES or (has_quotes and not splitter.has_tidy_quotes(text)):
            return None
        content = text.replace(splitter.separator, splitter.delimiter).encode()
        line_ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        # pyarrow takes an empty line for a row of empty cells.
        if len(self.names) > 1 and (np.diff(line_ends, prepend=-1) == 1).any():
            return None
        names = [str(place) for place in range(len(self.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=splitter.delimiter, quote_char=has_quotes and '"', ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(line_ends) or "\n" in table.columns[-1][-1].as_py():
            return None
        columns = [cells.chunk(0) for cells in table.combine_chunks().columns]
        return RowBlock(columns, np.arange(first_line, first_line + len(table)))

    def _read_untidy(
        self, text: str, line: int, file: io.TextIOBase, footer: list[TextRecord]
    ) -> tuple[RowBlock, int]:
        """The rows that start in `text`, and the number of the line after them.

        A line of words may be a footnote, so it waits in `footer`; a row below it proves it damaged.
        """
        width = len(self.names)
        rows, lines = [], []
        for record in self.splitter.records(io.StringIO(text), line, self.read_lines(file), width):
            if len(record.texts) > 1 or record.lost_quote:
                self._check_quotes(record)
            cells, line = record.cells or [""], record.last_line + 1
            # Where spaces part the cells, a comment or a footnote may have any number of them.
            is_prose = self.splitter.separator == SPACES and not any(map(NUMBER.fullmatch, cells))
            is_comment = is_prose and cells[0] == "#"
            if len(cells) >= width and not "".join(cells[width:]).strip() and not is_comment:
                if footer and record.filled:
                    raise self._ragged(footer[0])
                rows.append(cells[:width])
                lines.append(record.line)
            elif REMARK.fullmatch(record.texts[0].strip()):
                self.note(f"Skipped the comment or ruler lines of {self.path.name}.")
            elif record.filled:
                if not (len(cells) == 1 or is_prose) or not any(map(str.isalpha, record.texts[0])):
                    raise self._ragged(record)
                footer[:] = footer or [record]
        columns = zip(*rows, strict=True) if rows else [()] * width
        return RowBlock([pa.array(cells, pa.string()) for cells in columns], np.array(lines, np.int64)), line

    def _check_quotes(self, record: TextRecord) -> None:
        if record.lost_quote:
            raise self.refusal(f"a quote opens a cell and never closes it ({QUOTE_ADVICE})", record.line)
        if not self.splitter.are_rows(record.texts, len(self.names)):
            return
        rows = [self.splitter.split(text) for text in record.texts if text != "\n"]
        if any(all(NUMBER.fullmatch(cell.strip()) for cell in column) for column in zip(*rows, strict=True)):
            problem = f"a quoted cell runs on to line {record.last_line}, over lines that look like rows"
            if self.splitter.quotes is None:
                raise self.refusal(f"{problem}; {QUOTE_ADVICE}, or to `true` if this one is", record.line)
            self.note(f"In {self.path.name}, {problem}; `data.quotes: false` reads them as rows.")

    def _ragged(self, record: TextRecord) -> Exception:
        return self.refusal(
            f"the row {quoted(''.join(record.texts).strip())} has {counted(len(record.cells), 'cell')}, and "
            f"the table {counted(len(self.names), 'column')}. Mend the row (a cell that holds "
            f"{quoted(self.splitter.separator)} needs quotes), or set `data.separator` or `data.header_row`",
            record.line,
        )

    def _without_repeated_header(self, block: RowBlock) -> RowBlock:
        """The block without copies of the header, which files that were joined end to end have."""
        repeats = np.full(len(block), self.header.line > 0 and len(self.names) > 1)
        for cells, name in zip(block.columns[::-1], self.header.names[::-1], strict=True):
            if not repeats.any():
                return block
            repeats &= np.asarray(pc.equal(pc.utf8_trim(cells, "\ufeff "), name.strip(" ")))
        if repeats.any():
            self.note(f"Skipped the rows of {self.path.name} that repeat its header.")
        return block.where(~repeats)

    def _without_totals(self, block: RowBlock, earlier: Iterator[RowBlock]) -> RowBlock:
        """The block without its last filled row, if that is labelled as a total and holds the sums."""
        is_last = np.arange(len(block)) == np.flatnonzero(~block.empty).max(initial=-1)
        if self.totals is False or not is_last.any():
            return block
        row = block.where(is_last)
        place = next((place for place, cells in enumerate(row.columns) if cells[0].as_py().strip()), 0)
        cell = row.columns[place][0]
        if not TOTAL.fullmatch(label := cell.as_py().strip()):
            return block
        others, where = block.where(~is_last), f"the last row of {self.path.name}, {quoted(label)}"
        above = itertools.chain(earlier, [others])
        if self.totals and any(pc.equal(each.columns[place], cell).true_count for each in above):
            return block
        if not self.totals and not _holds_sums(row, above):
            self.note(
                f"Kept {where}, as a record: its numbers are not the sums of their columns. "
                "`data.totals` settles whether such a row is one of totals."
            )
            return block
        self.note(f"Skipped {where}, as a row of totals.")
        return others


def _holds_sums(row: RowBlock, above: Iterable[RowBlock]) -> bool:
    """Whether most numbers of the row are the sums of their columns. Those that are means do not count."""
    claims = {place: _numbers(cells)[:, 0] for place, cells in enumerate(row.columns)}
    claims = {place: claim for place, claim in claims.items() if not np.isnan(claim).all()}
    tallies = {place: np.zeros((3, 2)) for place in claims}
    for block in above:
        for place, tally in tallies.items():
            values = _numbers(block.columns[place])
            tally += [np.nansum(values, 1), np.sum(~np.isnan(values), 1), np.sum(abs(values) > 0, 1)]
    votes = 0
    for place, (total, count, addends) in tallies.items():
        # Each addend may have been rounded to the decimals that the total shows.
        decimals = re.search(r"[.,](\d+)\D*$", row.columns[place][0].as_py())
        step = 10.0 ** -len(decimals[1]) if decimals else 0.0
        claim = claims[place]
        slack = np.maximum(np.minimum(step * np.sqrt(count), abs(claim) / 1000), abs(claim) * 1e-9)
        if (sums := abs(claim - total) <= slack).any():
            votes += bool((addends[sums] > 1).any())
        elif not (abs(claim * count - total) <= (step or 1) * count / 2).any():
            votes -= 1
    return votes > 0


def _numbers(cells: pa.Array) -> Floats:
    """The cells' values with a decimal point and with a decimal comma, in two rows; NaN for no number."""
    signed = pc.replace_substring_regex(cells, r"^\s*[(−]|^(.*\d)-\s*$", r"-\1")
    digits = pc.replace_substring_regex(signed, r"[^-\d.,]", "")
    readings = []
    for decimal, thousands in (".,", ",."):
        text = pc.replace_substring(pc.replace_substring(digits, thousands, ""), decimal, ".")
        valid = pc.if_else(pc.match_substring_regex(text, r"^-?(\d{1,40}(\.\d*)?|\.\d+)$"), text, None)
        readings.append(valid.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.array(readings)

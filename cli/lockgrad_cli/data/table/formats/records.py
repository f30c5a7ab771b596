"""Splitting the lines of delimited text into records, by a separator and its rule for quotes."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow.compute as pc

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
# The standard library and pyarrow split at one character, so this one stands in for a longer separator.
UNIT_SEPARATOR = "\x1f"
QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*+)" *')


@dataclass(frozen=True)
class TextRecord:
    """The cells of one line, or of several if a quoted cell runs on."""

    cells: list[str]
    line: int
    """The number of its first line, from 1."""
    texts: list[str]
    """The lines that it takes."""
    lost_quote: bool = False
    """Whether a quote opens a cell and never closes it."""

    @property
    def last_line(self) -> int:
        return self.line + len(self.texts) - 1

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class RecordSplitter:
    """Splits lines into records under one separator."""

    separator: str
    quotes: bool | None = None
    """The key `data.quotes`."""

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator) == 1 else UNIT_SEPARATOR

    @property
    def allows_bare_quotes(self) -> bool:
        """Whether a cell may hold a quote without being quoted, as TSV and its kin often do, unlike CSV."""
        return self.quotes is None and self.separator not in (",", ";")

    def records(
        self, lines: Iterable[str], line: int = 1, more: Iterator[str] | None = None, width: int | None = None
    ) -> Iterator[TextRecord]:
        """The records that start in `lines`. A quoted cell may go on into `more`."""
        waiting = collections.deque(lines)
        while waiting:
            texts = [waiting.popleft()]
            if self.quotes is False or '"' not in texts[0]:
                record = TextRecord(self.split(texts[0]), line, texts)
            else:
                cells = self._unquoted(texts, _taking(waiting, more or iter(()), texts))
                if self.allows_bare_quotes and (cells is None or self.are_rows(texts, width or len(cells))):
                    waiting.extendleft(reversed(texts[1:]))
                    record = TextRecord([*map(_without_quotes, self.split(texts[0]))], line, texts[:1])
                else:
                    record = TextRecord(cells or [], line, texts, lost_quote=cells is None)
            yield record
            line += len(record.texts)

    def split(self, text: str) -> list[str]:
        """A line's cells, with quotes taken as any other character."""
        if self.separator == SPACES:
            return re.findall(r"[^ \t\n]+", text)
        return text.removesuffix("\n").split(self.separator)

    def are_rows(self, texts: list[str], width: int) -> bool:
        """Whether the several lines of one record would each be a whole row, but for its quotes."""
        return len(texts) > 1 and {len(self.split(text)) for text in texts if text != "\n"} == {width} != {1}

    def _unquoted(self, texts: list[str], following: Iterator[str]) -> list[str] | None:
        """The cells of the record that starts in `texts`, or None if its quotes do not pair up."""
        try:
            return self._parse(itertools.chain(texts[:1], following), texts[0], strict=True)
        except csv.Error:
            if self.allows_bare_quotes or len(texts) > 1:
                return None
        # Text follows a closing quote. A line end in the last cell means that a later quote is left open.
        cells = self._parse(texts, texts[0], strict=False)
        return None if "\n" in cells[-1] else cells

    def has_tidy_quotes(self, text: str) -> bool:
        """Whether any CSV parser would make of the quotes in these lines what `records` does."""
        if self.separator != self.delimiter or self._has_padded_quote(text):
            return False
        mark = f"\\x{ord(self.delimiter):02x}"
        cells = f'^(("([^"\\n]|"")*"|[^"{mark}\\n][^{mark}\\n]*)?[{mark}\\n])*$'
        return not self.allows_bare_quotes or bool(pc.match_substring_regex(text, cells).as_py())

    def _has_padded_quote(self, text: str) -> bool:
        """Whether spaces stand before a cell's opening quote, as in `a, "b"`. Only then are they dropped."""
        if " " not in text or ' "' not in text:  # one character is found far quicker than two
            return False
        return bool(re.search(f'(?m)(^|{re.escape(self.separator)}) +"', text))

    def _parse(self, texts: Iterable[str], first: str, strict: bool) -> list[str]:
        skips = self.separator == SPACES or self._has_padded_quote(first)
        lines = map(self._delimited, texts)
        cells = next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=skips, strict=strict))
        return [cell.replace(self.delimiter, self.separator) for cell in cells]

    def _delimited(self, text: str) -> str:
        if self.separator == SPACES:
            return text.replace("\t", SPACES).strip(" \n") + "\n"
        return text.replace(self.separator, self.delimiter)


def _taking(waiting: collections.deque[str], more: Iterator[str], taken: list[str]) -> Iterator[str]:
    """The next lines, each added to `taken` as it is read."""
    while text := waiting.popleft() if waiting else next(more, ""):
        taken.append(text)
        yield text


def _without_quotes(cell: str) -> str:
    quoted = QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell

"""What the readers of all table formats share."""

import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lockgrad.messages import choices, quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.encoding import Integers, Mask
from lockgrad_cli.errors import InputError

CHUNK_CHARACTERS = 1 << 21
LONGEST_LINE = 1 << 24
MOST_COLUMNS = 20_000


@dataclass(frozen=True)
class RowBlock:
    """Some consecutive rows."""

    columns: list[pa.Array]
    """The cells under each of the reader's names: text, or typed values where the format has types."""
    lines: Integers | None = None
    """The line of the file on which each row starts, in a format that has lines."""

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def empty(self) -> Mask:
        """Which rows have nothing in any cell."""
        empty = np.ones(len(self), bool)
        for cells in self.columns:
            if not empty.any():
                break
            if pa.types.is_string(cells.type):
                empty &= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells)).fill_null(0)) == 0
            else:
                empty &= np.asarray(cells.is_null(nan_is_null=True))
        return empty

    def where(self, keep: Mask) -> "RowBlock":
        if keep.all():
            return self
        lines = None if self.lines is None else self.lines[keep]
        return RowBlock([cells.filter(keep) for cells in self.columns], lines)


class TableReader:
    """A table's column names, and its rows by blocks, as often as they are asked for."""

    names: list[str]
    spelt_names: list[str]
    """The names as the file has them, before their spaces were tidied."""
    dialect = Dialect()
    """What was found out about how the file is written."""
    header_advice = ""
    """What to add to the refusal of an unknown column, where the header may have been misread."""
    hides_units = False
    """Whether a bare number may be shown as a percentage or with a currency, as in a workbook."""
    keep_empty = False
    """Whether a record whose cells are all empty is a row, as it must be to get a prediction."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self._places: dict[str, list[int]] = {}

    def blocks(self, spelt: bool = False) -> Iterator[RowBlock]:
        """The rows. With `spelt`, each cell is text that is spelt as in the file, or null."""
        blocks = self.read_blocks(spelt)
        return filter(len, blocks if self.keep_empty else (block.where(~block.empty) for block in blocks))

    def read_blocks(self, spelt: bool) -> Iterator[RowBlock]:
        """Every record of the file, the empty ones too."""
        raise NotImplementedError

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def refusal(self, problem: str, line: int | None = None) -> InputError:
        return InputError(f"{self.path}{'' if line is None else f', line {line}'}: {problem}")

    def matches(self, name: str) -> list[int]:
        """The places of the columns of that name, or else of those that differ only in case or spaces."""
        alike = self._places.get(loose(name), [])
        return [place for place in alike if self.names[place] == name] or alike

    def place(self, name: str) -> int:
        places = self.matches(name)
        if not places:
            raise self.refusal(
                f"has no column {quoted(name)}; {choices(name, self.names)}{self.header_advice}"
            )
        if len(places) > 1:
            numbers = " and ".join(str(place + 1) for place in places[:2])
            raise self.refusal(f"columns {numbers} are both called {quoted(name)}; rename one")
        return places[0]

    def set_names(self, names: Iterable[str]) -> None:
        self.spelt_names, self._places = list(names), {}
        tidy = [" ".join(unicodedata.normalize("NFC", name).split()) for name in self.spelt_names]
        self.names = [name or f"unnamed_{place}" for place, name in enumerate(tidy, 1)]
        for place, name in enumerate(self.names):
            self._places.setdefault(loose(name), []).append(place)
        if not 0 < len(self.names) <= MOST_COLUMNS:
            raise self.refusal(f"has {len(self.names):,} columns; a table has from 1 to {MOST_COLUMNS:,}")

    def read_lines(self, file: io.TextIOBase) -> Iterator[str]:
        """The file's next lines, each with its line end."""
        while line := file.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise self.refusal(f"has a line of more than {LONGEST_LINE:,} characters")
            yield line.removesuffix("\n") + "\n"

    def read_chunk(self, file: io.TextIOBase) -> str:
        """Some whole lines, each with its line end."""
        text = file.read(CHUNK_CHARACTERS)
        return text if not text or text.endswith("\n") else text + next(self.read_lines(file), "\n")


def loose(name: str) -> str:
    """A column's name without its case, and with underscores as spaces."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()

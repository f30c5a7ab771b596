"""The keys that settle how a table's file is written."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from lockgrad.component import Natural
from lockgrad.errors import ArgumentError
from lockgrad_cli.data.decoding import check_encoding_name

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a file is written. Each key is found out from the file, and is asked for if that is ambiguous."""

    sheet: str | None = None
    """The name of a workbook's sheet. Default: the only one with a table."""
    separator: str | None = None
    """What parts the cells, such as `;`, `tab` or `::`. A space stands for any run of spaces and tabs."""
    quotes: bool | None = None
    """Whether quotes enclose cells, as in CSV. With `false`, a quote is a character like any other."""
    decimal: DecimalMark | None = None
    """The decimal mark, which settles whether `1,234` is a little over one or over a thousand."""
    encoding: str | None = None
    """The text encoding, such as `cp1251` or `shift_jis`. UTF-8, UTF-16 and Windows-1252 are found out."""
    header_row: Natural | None = None
    """The line that holds the column names, from 1. With 0 there is none: they are `column_1` and so on."""
    totals: bool | None = None
    """Whether a last row that alone is labelled `Total` is skipped. Default: if it holds the sums."""
    date_order: DateOrder | None = None
    """The order of day, month and year, which settles `01/02/2024`."""
    blanks: list[str] | None = None
    """More spellings of a missing value: `?` in any column, `-999 in depth` in one, or `<text> in depth`."""

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", "\\t") else self.separator

    def check(self) -> None:
        check_encoding_name(self.encoding)
        mark = self.delimiter
        if mark is not None and not (mark and mark.isascii() and set(mark).isdisjoint('"\r\n\0')):
            raise ArgumentError("separator", "must be `tab` or ASCII characters, and hold no quote")

    def over(self, other: "Dialect") -> "Dialect":
        """These keys, and the other's where these are not given."""
        names = [key.name for key in dataclasses.fields(Dialect)]
        return Dialect(
            **{name: getattr(other if getattr(self, name) is None else self, name) for name in names}
        )

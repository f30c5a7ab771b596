"""CSV in which a user's text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# Digits with no operator between them, as in an amount or a telephone number; or signs with no operand.
_INERT = re.compile(r" *([+-][0-9., ]*([0-9.][eE][+-]?[0-9]+|%)?|[-+/]+|[=@＝＋－＠])")


def safe_cell(text: str) -> str:
    """The text, after a `'` if a spreadsheet would run it as a formula. Neither -1 nor a lone + is one."""
    return f"'{text}" if _FORMULA.match(text) and not _INERT.fullmatch(text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV lines. Text passes through `safe_cell`, and None is an empty cell."""
    text = _UnixLines()
    csv.writer(text).writerows([safe_cell(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


class _UnixLines(io.StringIO):
    """Ends each row with LF. Told to do that itself, `csv` would stop quoting a CR within a cell."""

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")

"""Values as text: numbers and times as a person reads them, and CSV that is safe in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable

NO_BETTER = "no better than the baseline"

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# Digits with no operator between them, as in an amount or a telephone number; or signs with no operand.
_INERT = re.compile(r" *([+-][0-9., ]*([0-9.][eE][+-]?[0-9]+|%)?|[-+/]+|[=@＝＋－＠])")


def number(value: float | None) -> str:
    """Four significant digits, or a whole number if it has more."""
    if value is None or not math.isfinite(value):
        return "NaN" if value is None or math.isnan(value) else str(value)
    if value == 0:
        return "0"
    if 999.95 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return _short_exponent(f"{value:#.4g}")


def round_number(value: float) -> str:
    """A number without trailing zeros, for a setting or a tick on an axis."""
    return f"{value:,.10g}" if 1000 <= abs(value) < 1e9 else _short_exponent(f"{value:.6g}")


def metric(name: str, value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return number(value)
    if "accuracy" in name.split("_"):
        return f"{value:.2%}"
    return round_number(float(f"{value:.3g}")) if name == "lr" else number(value)


def baseline_name(metric: str) -> str:
    """What the baseline of a metric always predicts."""
    return "the mean" if re.match(r"(val_|train_)?(rmse|mae|r2)", metric) else "the commonest class"


def visible(name: str) -> str:
    """A class's name, quoted if it would not show: a character model has the space and the newline."""
    return name if name.strip() and name.isprintable() else repr(name)


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 59.95:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def speed(steps: int, seconds: float) -> str:
    if steps <= 0 or seconds <= 0:
        return ""
    rate = steps / seconds
    if rate < 1:
        return f"{1 / rate:,.1f} s/step"
    return f"{rate:,.0f} steps/s" if rate >= 100 else f"{rate:.1f} steps/s"


def _short_exponent(text: str) -> str:
    digits, _, exponent = text.partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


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

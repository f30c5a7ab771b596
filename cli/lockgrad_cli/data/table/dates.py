"""Dates and times as seconds since 1970, in UTC where they name a time zone."""

import contextlib
import datetime
import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lockgrad_cli.data.table.cells import as_floats, refuse_first, trimmed
from lockgrad_cli.data.table.keys import DateOrder

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
DAY_AND_TIME = r"(?s)^(?P<day>.*?)(?:(?:^|[T ,]+)(?P<time>\d{1,2}:\d\d.*))?$"
TIME = re.compile(
    r"(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[.日]?|[-/](\d\d))")
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
NAMED_MONTH = (
    re.compile(
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})[.,]?[- /]?(?P<year>\d{4}|\d\d)"
    ),
    re.compile(r"(?P<month>[a-z]{3,9})\.?[- ](?:(?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<year>\d{4})"),
)


def day_seconds(text: str, order: DateOrder | None) -> float:
    """The start of a day, or NaN. Without an order, a day is read only if every order agrees on it."""
    if not text:
        return 0.0
    text = WEEKDAY.sub("", text.lower())
    if match := YEAR_FIRST.fullmatch(text):
        return _midnight(match[1], match[2] or match[4], match[3] or 1)
    if match := YEAR_LAST.fullmatch(text):
        readings = {_in_order(match, each) for each in ([order] if order else _usual_orders(match))}
        valid = [seconds for seconds in readings if not math.isnan(seconds)]
        return valid[0] if len(valid) == 1 else math.nan
    for pattern in NAMED_MONTH:
        if match := pattern.fullmatch(text):
            month = next(
                (number for number, name in enumerate(MONTHS, 1) if name.startswith(match["month"])), 0
            )
            return _midnight(match["year"], month, match["day"] or 1)
    return math.nan


def _usual_orders(match: re.Match[str]) -> tuple[DateOrder, ...]:
    """Those who write points put the day first, and a short year comes first only with dashes."""
    if match[2] == ".":
        return ("dmy",) if len(match[4]) == 4 or len(match[0]) == 8 else ()  # 1.2.10 is a version
    return ORDERS if match[2] == "-" and len(match[4]) == 2 else ("dmy", "mdy")


def _in_order(match: re.Match[str], order: DateOrder) -> float:
    parts = dict(zip(order, (match[1], match[3], match[4]), strict=True))
    return _midnight(parts["y"], parts["m"], parts["d"])


def _midnight(year: str, month: str | int, day: str | int) -> float:
    # Spreadsheets read a short year as one from 1930 to 2029.
    full_year = int(year) if len(year) > 2 else 1930 + (int(year) - 30) % 100
    try:
        return datetime.datetime(full_year, int(month), int(day), tzinfo=datetime.UTC).timestamp()
    except ValueError:
        return math.nan


def time_seconds(text: str) -> float:
    match = TIME.fullmatch(text)
    if match is None:
        return math.nan if text else 0.0
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "p")
    ahead = (int(zone_hours) * 3600 + int(zone_minutes) * 60) * (-1 if sign == "-" else 1)
    return hours * 3600 + int(minute) * 60 + float(second.replace(",", ".")) - ahead


def _by_distinct(text: pa.Array, read: Callable[[str], float]) -> NDArray[np.float64]:
    encoded = text.dictionary_encode()
    return as_floats(
        pa.array(list(map(read, encoded.dictionary.to_pylist())), pa.float64()).take(encoded.indices)
    )


def seconds(text: pa.Array, order: DateOrder | None) -> NDArray[np.float64]:
    """Each cell's moment; NaN for a null, and for what is not a date."""
    with contextlib.suppress(pa.ArrowInvalid):
        text[:32].cast(pa.timestamp("us"))
        return as_floats(text.cast(pa.timestamp("us")).cast(pa.int64())) / 1e6
    days, times = pc.extract_regex(text, DAY_AND_TIME).flatten()
    return _by_distinct(days, lambda day: day_seconds(day, order)) + _by_distinct(times, time_seconds)


def look_like_dates(text: pa.Array) -> NDArray[np.bool_]:
    """Which cells are dates in some order."""
    days, times = pc.extract_regex(text, DAY_AND_TIME).flatten()
    valid = _by_distinct(days, lambda day: 0.0 if possible_orders([day]) else math.nan)
    return ~np.isnan(valid + _by_distinct(times, time_seconds))


def distinct_days(text: pa.Array) -> list[str]:
    days: list[str] = (
        pc.extract_regex(text.drop_null().unique(), DAY_AND_TIME).field("day").unique().to_pylist()
    )
    return days


def possible_orders(days: Iterable[str]) -> list[DateOrder]:
    """The orders under which the most of these days are valid; none, if no day is."""
    counts = dict.fromkeys(ORDERS, 0)
    for day in days:
        match = YEAR_LAST.fullmatch(WEEKDAY.sub("", day.lower()))
        for order in _usual_orders(match) if match else ORDERS:
            counts[order] += not math.isnan(day_seconds(day, order))
    return [order for order in ORDERS if counts[order] == max(counts.values()) > 0]


def first_ambiguous(days: Iterable[str], orders: list[DateOrder]) -> str | None:
    """A day that these orders read differently."""
    for day in days:
        readings = (day_seconds(day, order) for order in orders)
        if len({reading for reading in readings if not math.isnan(reading)}) > 1:
            return day
    return None


@dataclass
class DateParser:
    """Reads a column as seconds, with NaN for a blank."""

    blanks: Collection[str]
    order: DateOrder | None
    advice: str = ""

    def parse(self, cells: pa.Array) -> pa.Array:
        text = trimmed(cells, self.blanks)
        values = seconds(text, self.order)
        how = (
            f" in the order {self.order} (`data.date_order`)"
            if self.order
            else " in a known form, or needs `data.date_order`"
        )
        refuse_first(np.isnan(values) & np.asarray(text.is_valid()), f"is not a date{how}{self.advice}")
        return pa.array(values)

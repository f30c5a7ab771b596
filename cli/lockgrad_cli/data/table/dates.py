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

from lockgrad_cli.data.dialect import DateOrder
from lockgrad_cli.data.encoding import Floats, Integers, Mask
from lockgrad_cli.data.table.cells import MEND, as_floats, matching, refuse_first, trimmed
from lockgrad_cli.data.table.columns import DAY

Moments = tuple[Floats, Floats]
"""Each cell's seconds, with NaN for what is no date; and its zone's offset, with NaN for a local time."""

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
CLOCK = r"(?s)\d{1,2}:\d\d.*"
TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s?(?:([ap])\.?m\.?)? ?", re.IGNORECASE)
ZONE = re.compile(r"(?:(?:z|utc|gmt)?([-+])(\d\d):?(\d\d)?|z|utc|gmt)$", re.IGNORECASE)
WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[.日]?|[-/](\d\d))")
COMPACT = re.compile(r"((?:1[89]|2[01])\d\d)(0[1-9]|1[0-2])([0-3]\d)")
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
NAMED_MONTH = (
    re.compile(
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})[.,]?[- /]?(?P<year>\d{4}|\d\d)"
    ),
    re.compile(r"(?P<month>[a-z]{3,9})\.?[- ](?:(?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<year>\d{4})"),
)
# How every date above starts. It spares Python a look at each cell of free text or identifiers.
DATE_START = (
    r"(?i)^([a-z]{3,9},? )?(\d\d?([-/.] ?\d\d?[-/.]|:\d\d)|\d{4}([-/]\d\d?(\D|$)|[.年] ?\d\d?[.月])"
    rf"|{COMPACT.pattern}(\D|$)|(\d\d?[a-z.]{{0,2}}[- /]?)?({'|'.join(month[:3] for month in MONTHS)}))"
)
DASHED = r"^\d\d?-\d\d?-\d\d?$"
NUMBER = r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$"
# Spreadsheets count days from 30 December 1899. These are their counts for 1927 and for 2100.
SERIAL_DAYS = (10_000, 73_051)
SERIAL_OF_1970 = 25_569


def day_seconds(text: str, order: DateOrder | None) -> float:
    """The start of a day, or NaN. Without an order, a day is read only if every order agrees on it."""
    if not text:
        return 0.0
    text = WEEKDAY.sub("", text.lower())
    if match := YEAR_FIRST.fullmatch(text):
        return _midnight(match[1], match[2] or match[4], match[3] or 1)
    if match := COMPACT.fullmatch(text):
        return _midnight(*match.groups())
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


def _clock_seconds(time: str) -> float:
    match = TIME.fullmatch(ZONE.sub("", time))
    if match is None:
        return math.nan if time else 0.0
    hour, minute, second, half = match.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "p")
    return hours * 3600 + int(minute) * 60 + float(second.replace(",", "."))


def _offset_seconds(time: str) -> float:
    """How far a time's zone is ahead of UTC; NaN if it names none."""
    if (match := ZONE.search(time)) is None:
        return math.nan
    sign, hours, minutes = match.groups("0")
    return (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)


def _by_distinct(text: pa.Array, read: Callable[[str], float]) -> Floats:
    encoded = text.dictionary_encode()
    return as_floats(
        pa.array(list(map(read, encoded.dictionary.to_pylist())), pa.float64()).take(encoded.indices)
    )


def _offsets(times: pa.Array) -> Floats:
    return _by_distinct(pc.utf8_slice_codeunits(times, -len("+01:00")), _offset_seconds)


def _iso_moments(text: pa.Array) -> Moments | None:
    """The quick way, for ISO 8601 with a zone in every cell or in none."""
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:32].cast(pa.timestamp("us", zone))
            seconds = as_floats(text.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
            return seconds, _offsets(text) if zone else np.full(len(text), math.nan)
    return None


def _days_and_times(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    times = pc.extract_regex(text, f"(?P<time>{CLOCK})").flatten()[0].fill_null("")
    return pc.replace_substring_regex(text, f"(?:^|[T ,]+){CLOCK}", ""), times


def _moments(days: pa.Array, times: pa.Array, read_day: Callable[[str], float]) -> Moments:
    offsets = _offsets(times)
    seconds = _by_distinct(days, read_day) + (_by_distinct(times, _clock_seconds) - np.nan_to_num(offsets))
    return seconds, offsets


def moments(text: pa.Array, order: DateOrder | None) -> Moments:
    if iso := _iso_moments(text):
        return iso
    days, times = _days_and_times(text)
    return _moments(days, times, lambda day: day_seconds(day, order))


def _numbers(text: pa.Array) -> Floats:
    """The cells that are bare numbers, and NaN for the others."""
    return as_floats(pc.replace_substring(pc.if_else(matching(text, NUMBER), text, None), ",", "."))


def _possible_orders(days: Iterable[str]) -> list[DateOrder]:
    """The orders under which the most of these days are valid; none, if no day is."""
    counts = dict.fromkeys(ORDERS, 0)
    for day in days:
        match = YEAR_LAST.fullmatch(WEEKDAY.sub("", day.lower()))
        for order in _usual_orders(match) if match else ORDERS:
            counts[order] += not math.isnan(day_seconds(day, order))
    return [order for order in ORDERS if counts[order] == max(counts.values()) > 0]


def _is_ambiguous(day: str, orders: list[DateOrder]) -> bool:
    readings = (day_seconds(day, order) for order in orders)
    return len({reading for reading in readings if not math.isnan(reading)}) > 1


@dataclass(frozen=True)
class DateEvidence:
    """What a column's text shows of being dates."""

    cells: int
    """How many cells are dates in some order."""
    orders: list[DateOrder]
    example: str | None
    """The orders under which the most days are valid, and a day that they read differently."""
    reversible: str | None
    """A day that two orders read differently, whether or not the other days allow both."""
    offsets: list[int]
    """The zones that the cells name, in seconds ahead of UTC."""
    has_local_times: bool
    largest_number: float
    are_codes: bool
    """Whether the cells are like `10-10-10`, and either a few that keep coming or often no valid day."""

    @classmethod
    def of(cls, spellings: pa.Array, counts: Integers) -> "DateEvidence":
        """From a column's distinct cells, and how often each occurs."""
        likely = matching(spellings, DATE_START)
        text, names = spellings.filter(likely), []
        if (found := _iso_moments(text)) is None:
            days, times = _days_and_times(text)
            found = _moments(days, times, lambda day: 0.0 if _possible_orders([day]) else math.nan)
            names = sorted(days.unique().to_pylist())
        valid = ~np.isnan(found[0])
        offsets, orders = found[1][valid], _possible_orders(names)
        is_few = len(spellings) <= min(20, counts.sum() / 2)
        return cls(
            cells=int(counts[likely][valid].sum()),
            orders=orders,
            example=next((day for day in names if len(orders) > 1 and _is_ambiguous(day, orders)), None),
            reversible=next((day for day in names if _is_ambiguous(day, ["dmy", "mdy"])), None),
            offsets=np.unique(offsets[~np.isnan(offsets)]).astype(int).tolist(),
            has_local_times=bool(np.isnan(offsets).any()),
            largest_number=float(np.nanmax(np.abs(_numbers(spellings.filter(~likely))), initial=0)),
            are_codes=bool(matching(text, DASHED).all() and (is_few or (~valid).sum() > 5)),
        )


@dataclass(frozen=True, kw_only=True)
class DateParser:
    """Reads a column as seconds, with NaN for a blank."""

    blanks: Collection[str]
    order: DateOrder | None
    offsets: list[int] | None
    """The zones of the training data. With None, a local time is taken as UTC."""
    largest_number: float
    """Tells whether the column's numbers count seconds since 1970, or thousandths of them, or less."""
    origin: str = "the column's other cells"
    """What the zones were taken from."""
    advice: str = MEND

    @property
    def problem(self) -> str:
        return "is not a date" + (f" in the order {self.order} (`data.date_order`)" if self.order else "")

    def parse(self, cells: pa.Array) -> tuple[Floats, Mask]:
        """The values, and which cells are neither dates nor blank."""
        text = trimmed(cells, self.blanks)
        seconds, offsets = moments(text, self.order)
        filled, since_1970 = np.asarray(text.is_valid()), np.full(len(text), math.nan)
        if (unread := filled & np.isnan(seconds)).any():
            numbers = np.where(unread, _numbers(text), math.nan)
            is_serial = (numbers >= SERIAL_DAYS[0]) & (numbers < SERIAL_DAYS[1])
            seconds[is_serial] = ((numbers[is_serial] - SERIAL_OF_1970) * DAY).round()
            since_1970 = numbers / self._ticks_a_second
        seconds = self._in_utc(seconds, offsets)
        seconds = np.where(np.isnan(seconds), since_1970, seconds)
        return seconds, filled & np.isnan(seconds)

    @property
    def _ticks_a_second(self) -> float:
        """The unit that puts the largest number between 1973 and 2286; NaN if none does."""
        units = (1.0, 1e3, 1e6, 1e9)
        return next((ticks for ticks in units if 1e8 <= self.largest_number / ticks < 1e10), math.nan)

    def _in_utc(self, seconds: Floats, offsets: Floats) -> Floats:
        if self.offsets is None:
            return seconds
        is_read, is_local = ~np.isnan(seconds), np.isnan(offsets)
        if not self.offsets:
            refuse_first(
                is_read & ~is_local,
                f"names a time zone, unlike {self.origin}; write it in their local time, with no offset",
            )
            return seconds
        if len(self.offsets) > 1:
            refuse_first(
                is_read & is_local,
                f"names no time zone, and {self.origin} name several; give it a time with its offset, "
                "such as `09:30+01:00`",
            )
        return np.where(is_local, seconds - self.offsets[0], seconds)

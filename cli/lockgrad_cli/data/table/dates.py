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

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTHS, 1) for length in range(3, 10)}
CLOCK = r"(?s)\d{1,2}:\d\d.*"
TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?\s?(?:([ap])\.?m\.?)? ?", re.IGNORECASE)
ZONE = re.compile(r"(?:(?:z|utc|gmt)?([-+])(\d\d):?(\d\d)?|z|utc|gmt)$", re.IGNORECASE)
WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
COMPACT = r"(?P<y>(?:1[89]|2[01])\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>[0-3]\d)"
# The spellings of a day that show which number is which.
UNAMBIGUOUS = (
    re.compile(r"(?P<y>\d{4})[-/.年] ?(?P<m>\d\d?)[-/.月] ?(?P<d>\d\d?)[.日]?"),
    re.compile(r"(?P<y>\d{4})[-/](?P<m>\d\d)"),
    re.compile(COMPACT),
    re.compile(r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>[a-z]{3,9})[.,]?[- /]?(?P<y>\d{4}|\d\d)"),
    re.compile(r"(?P<m>[a-z]{3,9})\.?[- ](?:(?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<y>\d{4})"),
)
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
YEAR_MONTH_DAY = {"dmy": (4, 3, 1), "mdy": (4, 1, 3), "ymd": (1, 3, 4)}
"""Which groups of `YEAR_LAST` are the year, the month and the day in each order."""
# How every date above starts. It spares Python a look at each cell of free text or identifiers.
DATE_START = (
    r"(?i)^([a-z]{3,9},? )?(\d\d?([-/.] ?\d\d?[-/.]|:\d\d)|\d{4}([-/]\d\d?(\D|$)|[.年] ?\d\d?[.月])"
    rf"|{COMPACT}(\D|$)|(\d\d?[a-z.]{{0,2}}[- /]?)?({'|'.join(month[:3] for month in MONTHS)}))"
)
DASHED = r"^\d\d?-\d\d?-\d\d?$"
BARE_NUMBER = r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$"
# Spreadsheets count days from 30 December 1899. These are their counts for 1927 and for 2100.
SERIAL_DAYS = (10_000, 73_051)
SERIAL_OF_1970 = 25_569


def day_seconds(text: str, order: DateOrder | None) -> float:
    """The start of a day, or NaN. Without an order, a day is read only if every order agrees on it."""
    if not text:
        return 0.0
    text = WEEKDAY.sub("", text.lower())
    if match := YEAR_LAST.fullmatch(text):
        orders = [order] if order else _usual_orders(match)
        readings = {_midnight(*match.group(*YEAR_MONTH_DAY[each])) for each in orders}
        valid = [seconds for seconds in readings if not math.isnan(seconds)]
        return valid[0] if len(valid) == 1 else math.nan
    for pattern in UNAMBIGUOUS:
        if match := pattern.fullmatch(text):
            return _midnight(**match.groupdict("1"))
    return math.nan


def _usual_orders(match: re.Match[str]) -> tuple[DateOrder, ...]:
    """The orders a day may be in: points put the day first, and only dashes may put a short year first."""
    if match[2] == ".":
        return ("dmy",) if len(match[4]) == 4 or len(match[0]) == 8 else ()  # 1.2.10 is a version
    return ORDERS if match[2] == "-" and len(match[4]) == 2 else ("dmy", "mdy")


def _midnight(y: str, m: str, d: str = "1") -> float:
    # Spreadsheets read a short year as one from 1930 to 2029.
    year = int(y) if len(y) > 2 else 1930 + (int(y) - 30) % 100
    try:
        month = int(m) if m.isdigit() else MONTH_NUMBERS.get(m, 0)
        return datetime.datetime(year, month, int(d), tzinfo=datetime.UTC).timestamp()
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
    values = pa.array(list(map(read, encoded.dictionary.to_pylist())), pa.float64())
    return as_floats(values.take(encoded.indices))


def _offsets(times: pa.Array) -> Floats:
    return _by_distinct(pc.utf8_slice_codeunits(times, -len("+01:00")), _offset_seconds)


def moments(text: pa.Array, read_day: Callable[[str], float]) -> tuple[Floats, Floats, pa.Array]:
    """Each cell's seconds (NaN for no date), its zone's offset (NaN for none), and what `read_day` read."""
    for zone in (None, "UTC"):  # the quick way, for ISO 8601 with a zone in every cell or in none
        with contextlib.suppress(pa.ArrowInvalid):
            text[:32].cast(pa.timestamp("us", zone))
            seconds = as_floats(text.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
            return seconds, _offsets(text) if zone else np.full(len(text), math.nan), text[:0]
    times = pc.extract_regex(text, f"(?P<time>{CLOCK})").flatten()[0].fill_null("")
    days, offsets = pc.replace_substring_regex(text, f"(?:^|[T ,]+){CLOCK}", ""), _offsets(times)
    seconds = _by_distinct(days, read_day) + (_by_distinct(times, _clock_seconds) - np.nan_to_num(offsets))
    return seconds, offsets, days


def _numbers(text: pa.Array) -> Floats:
    """The cells that are bare numbers, and NaN for the others."""
    return as_floats(pc.replace_substring(pc.if_else(matching(text, BARE_NUMBER), text, None), ",", "."))


def _possible_orders(days: Iterable[str]) -> list[DateOrder]:
    """The orders under which the most of these days are valid; none, if no day is."""
    counts = dict.fromkeys(ORDERS, 0)
    for day in days:
        match = YEAR_LAST.fullmatch(WEEKDAY.sub("", day.lower()))
        for order in _usual_orders(match) if match else ORDERS:
            counts[order] += not math.isnan(day_seconds(day, order))
    return [order for order in ORDERS if counts[order] == max(counts.values()) > 0]


def _first_ambiguous(days: list[str], orders: list[DateOrder]) -> str | None:
    """The first of the days that two of these orders read differently."""
    for day in days if len(orders) > 1 else []:
        if len({seconds for order in orders if not math.isnan(seconds := day_seconds(day, order))}) > 1:
            return day
    return None


class DateEvidence:
    """What a column's text shows of being dates, from its distinct cells and how often each occurs."""

    def __init__(self, spellings: pa.Array, counts: Integers) -> None:
        likely = matching(spellings, DATE_START)
        text = spellings.filter(likely)
        seconds, offsets, days = moments(text, lambda day: 0.0 if _possible_orders([day]) else math.nan)
        valid, names = ~np.isnan(seconds), sorted(days.unique().to_pylist())
        self.cells = int(counts[likely][valid].sum())
        """How many cells are dates in some order."""
        self.orders = _possible_orders(names)
        self.ambiguous_example = _first_ambiguous(names, self.orders)
        self.reversible = _first_ambiguous(names, ["dmy", "mdy"])
        """A day that two orders read differently, whether or not the other days allow both."""
        self.offsets: list[int] = np.unique(offsets[valid & ~np.isnan(offsets)]).astype(int).tolist()
        """The zones that the cells name, in seconds ahead of UTC."""
        self.has_local_times = bool(np.isnan(offsets[valid]).any())
        self.largest_number = float(np.nanmax(np.abs(_numbers(spellings.filter(~likely))), initial=0))
        is_few = len(spellings) <= min(20, counts.sum() / 2)
        self.are_codes = bool(matching(text, DASHED).all() and (is_few or (~valid).sum() > 5))
        """Whether the cells are like `10-10-10`, and either a few that keep coming or often no valid day."""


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
        seconds, offsets, _ = moments(text, lambda day: day_seconds(day, self.order))
        filled, since_1970 = np.asarray(text.is_valid()), np.full(len(text), math.nan)
        if (unread := filled & np.isnan(seconds)).any():
            numbers = np.where(unread, _numbers(text), math.nan)
            is_serial = (numbers >= SERIAL_DAYS[0]) & (numbers < SERIAL_DAYS[1])
            seconds[is_serial] = ((numbers[is_serial] - SERIAL_OF_1970) * DAY).round()
            # The unit is the one that puts the largest number between 1973 and 2286.
            units = (ticks for ticks in (1, 1e3, 1e6, 1e9) if 1e8 <= self.largest_number / ticks < 1e10)
            since_1970 = numbers / next(units, math.nan)
        seconds = self._in_utc(seconds, offsets)
        seconds = np.where(np.isnan(seconds), since_1970, seconds)
        return seconds, filled & np.isnan(seconds)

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

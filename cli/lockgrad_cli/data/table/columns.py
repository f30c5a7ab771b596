"""The fitted columns of a table: what each learns from the training rows, and how it becomes numbers."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lockgrad.core.wording import counted, listed
from lockgrad_cli.data.labels import BLANKS, are_numbers, in_sorted_order
from lockgrad_cli.data.table.keys import DateOrder, DecimalMark

MOST_CATEGORIES = 256
MOST_LISTED_CATEGORIES = 2000
# Only so that a wild value in new data cannot overflow float32.
FARTHEST = 1e12
DAY = 86_400
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
UNKNOWN = -1


@dataclass(frozen=True)
class Labels:
    """A column of labels, with each distinct spelling held once."""

    codes: NDArray[np.int32]
    names: list[str]
    """Each code's canonical spelling, which is empty for a blank."""
    spellings: list[str]

    def distinct(self, rows: NDArray[np.int64] | slice = slice(None)) -> list[str]:
        """The labels of these rows in sorted order, with the blank last. Among numbers, `NA` is a blank."""
        used = np.zeros(len(self.names), bool)
        used[self.codes[rows]] = True
        found = {self.names[code] for code in np.flatnonzero(used).tolist()}
        filled = {name for name in found if name.lower() not in BLANKS}
        if not (filled and are_numbers(filled)):
            filled = found - {""}
        return in_sorted_order(filled) + [""] * (filled != found)

    def numbered(self, known: list[str]) -> NDArray[np.int32]:
        """Each row's place among the known labels, or `UNKNOWN`."""
        places = {name: place for place, name in enumerate(known)}
        blank = places.get("", UNKNOWN)
        numbers = [places.get(name, blank if name.lower() in BLANKS else UNKNOWN) for name in self.names]
        return np.array(numbers, np.int32)[self.codes]

    def spelled(self, rows: NDArray[np.bool_]) -> list[str]:
        return sorted({self.spellings[code].strip() for code in np.unique(self.codes[rows]).tolist()})


def why_no_categories(distinct: int, filled: int) -> str | None:
    if distinct == filled >= 10:
        return "every row has another value, as in free text or an identifier"
    if distinct > MOST_CATEGORIES or distinct > max(20, filled / 2):
        return "it has too many different values for categories. To learn from it, list it in `data.ids`"
    return None


def mean_and_deviation(values: NDArray[np.float64]) -> tuple[float, float]:
    """Of the values that are not blank. A constant's deviation is exactly 0, whatever rounding would give."""
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 0.0
    return float(values.mean()), float(values.std())


@dataclass(frozen=True, kw_only=True)
class Standardized:
    name: str
    mean: float
    deviation: float

    def standardize(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """A blank takes the mean. A column that was constant is always 0: nothing was learned of it."""
        if not self.deviation:
            return np.zeros_like(values)
        with np.errstate(over="ignore"):
            scaled = ((values - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        scaled[np.isnan(scaled)] = 0
        return scaled


@dataclass(frozen=True, kw_only=True)
class Number(Standardized):
    kind: Literal["number"] = "number"
    decimal: DecimalMark | None = None
    unit: str = ""

    @property
    def width(self) -> int:
        return 1

    def write(self, values: NDArray[np.float64], out: NDArray[Any]) -> None:
        out[:, 0] = self.standardize(values)

    def decode(self, encoded: NDArray[np.float64]) -> NDArray[Any]:
        return encoded[:, 0] * self.deviation + self.mean

    def describe(self) -> str:
        if not self.deviation:
            return f"always {self.mean:.6g}{self.unit}"
        return f"mean {self.mean:.6g}{self.unit}, deviation {self.deviation:.6g}{self.unit}"


@dataclass(frozen=True, kw_only=True)
class Date(Standardized):
    """A moment, and its place in each cycle that the training rows cover, as a sine and a cosine."""

    kind: Literal["date"] = "date"
    order: DateOrder | None = None
    cycles: list[Literal["day", "week", "year"]]

    @classmethod
    def fit(cls, name: str, seconds: NDArray[np.float64], order: DateOrder | None) -> "Date":
        seconds = seconds[~np.isnan(seconds)]
        mean, deviation = mean_and_deviation(seconds)
        span = np.ptp(seconds) if deviation else 0
        covered = {
            "day": deviation > 0 and np.ptp(seconds % DAY) > 0,
            "week": span >= 2 * CYCLES["week"] and np.ptp(seconds // DAY % 7) > 0,
            "year": span >= 0.9 * CYCLES["year"],
        }
        cycles: Any = [cycle for cycle in CYCLES if covered[cycle]]
        return cls(name=name, mean=mean, deviation=deviation, order=order, cycles=cycles)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def write(self, seconds: NDArray[np.float64], out: NDArray[Any]) -> None:
        out[:, 0] = self.standardize(seconds)
        for place, cycle in enumerate(self.cycles):
            angle = seconds % CYCLES[cycle] * (math.tau / CYCLES[cycle])
            out[:, 1 + 2 * place] = np.nan_to_num(np.sin(angle))
            out[:, 2 + 2 * place] = np.nan_to_num(np.cos(angle))

    def decode(self, encoded: NDArray[np.float64]) -> NDArray[Any]:
        seconds = encoded[:, 0] * self.deviation + self.mean
        unit, length = ("s", 1) if "day" in self.cycles else ("D", DAY)
        return np.datetime_as_string((seconds / length).round().astype(np.int64).view(f"datetime64[{unit}]"))

    def describe(self) -> str:
        places = f", with the place in the {', '.join(self.cycles)}" if self.cycles else ""
        middle = np.datetime64(round(self.mean), "s").astype("datetime64[D]")
        if 0 <= self.mean < DAY and self.deviation < DAY:
            clock = f"{self.mean // 3600:02.0f}:{self.mean % 3600 // 60:02.0f}"
            return f"mean {clock}, deviation {self.deviation / 3600:.4g} hours{places}"
        return f"mean {middle}, deviation {self.deviation / DAY:.4g} days{places}"


@dataclass(frozen=True, kw_only=True)
class Category:
    """One-hot. A blank is a category of its own, and an unknown one sets no column."""

    kind: Literal["category"] = "category"
    name: str
    values: list[str]

    @property
    def width(self) -> int:
        return len(self.values)

    def write(self, numbers: NDArray[Any], out: NDArray[Any]) -> None:
        out[:] = numbers[:, np.newaxis] == np.arange(self.width)

    def decode(self, encoded: NDArray[np.float64]) -> NDArray[Any]:
        names: NDArray[Any] = np.array(self.values)[encoded.argmax(axis=1)]
        return names

    def describe(self) -> str:
        named = listed(filter(None, self.values), 6) + (", and blank" if "" in self.values else "")
        return f"{counted(self.width, 'category', 'categories')}: {named}"


@dataclass(frozen=True, kw_only=True)
class Id:
    """Numbered from 0, for an embedding. Blank and unseen ids share one more row."""

    name: str
    values: list[str]

    def describe(self) -> str:
        return f"{counted(len(self.values), 'id')}, and one row for unknown ones"


Feature = Number | Date | Category

"""The fitted columns of a table: what each learns from the training rows, and how it becomes numbers.

Runs store these. A field that a stored run lacks takes its default, which must keep that run's encoding.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lockgrad.messages import counted, listed
from lockgrad.outliers import without_wild
from lockgrad_cli.data.dialect import DateOrder, DecimalMark
from lockgrad_cli.data.encoding import Array, Floats, Integers, Mask
from lockgrad_cli.data.labels import (
    BLANKS,
    UNKNOWN,
    are_numbers,
    in_sorted_order,
    loose_numbering,
    loose_spelling,
    unpadded,
)

MOST_CATEGORIES = 256
# For a network that takes ids, a column with more values than this is ids, and not one-hot.
MOST_BEFORE_IDS = 60
MOST_LISTED_CATEGORIES = 2000
# Only so that a wild value in new data cannot overflow float32.
FARTHEST = 1e12
DAY = 86_400
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


@dataclass(frozen=True)
class Labels:
    """A dictionary-encoded column of labels: a code for each row, and a spelling for each code."""

    codes: NDArray[np.int32]
    names: list[str]
    """Each code's canonical spelling, which is empty for a blank."""
    spellings: list[str]

    def distinct(self, rows: Integers | slice = slice(None)) -> list[str]:
        """The labels of these rows in sorted order, with the blank last. Among numbers, `NA` is a blank."""
        used = np.zeros(len(self.names), bool)
        used[self.codes[rows]] = True
        found = {self.names[code] for code in np.flatnonzero(used).tolist()}
        filled = {name for name in found if name.lower() not in BLANKS}
        if not (filled and are_numbers(filled)):
            filled = found - {""}
        return in_sorted_order(filled) + [""] * (filled != found)

    def numbered(self, known: list[str], loosened: Callable[[str], str] | None = None) -> NDArray[np.int32]:
        """Each row's place among the known labels, or `UNKNOWN`.

        A label that is not known takes the place of the only one that is the same once both are loosened.
        """
        places = {name: place for place, name in enumerate(known)}
        blank = places.get("", UNKNOWN)
        numbers = [places.get(name, blank if name.lower() in BLANKS else UNKNOWN) for name in self.names]
        if loosened and UNKNOWN in numbers:
            loosely = loose_numbering(known, loosened)
            pairs = zip(self.names, numbers, strict=True)
            numbers = [loosely(name) if name and number == UNKNOWN else number for name, number in pairs]
        return np.array(numbers, np.int32)[self.codes]

    @property
    def blanks(self) -> Mask:
        """Which rows are empty, or have a word such as `NA`."""
        return np.array([name.lower() in BLANKS for name in self.names])[self.codes]

    def spelled(self, rows: Mask) -> list[str]:
        """The different labels of these rows, as the file spells them."""
        return sorted({self.spellings[code].strip() for code in np.unique(self.codes[rows]).tolist()})


def as_numbers(values: Floats | Labels) -> Floats:
    """A column's numbers, or its labels' places in sorted order. A blank is NaN."""
    if not isinstance(values, Labels):
        return values
    known = values.distinct()
    places = values.numbered(known).astype(np.float64)
    return np.where(places == len(known) - 1, np.nan, places) if known[-1] == "" else places


def statistics(values: Floats) -> dict[str, Any]:
    """The fields of a `Standardized` column that is fitted on these values."""
    filled = values[~np.isnan(values)]
    low, high = (float(filled.min()), float(filled.max())) if len(filled) else (0.0, 0.0)
    # A constant's deviation is exactly 0, whatever rounding would give.
    mean, deviation = (low, 0.0) if low == high else (float(filled.mean()), float(filled.std()))
    flags_blanks = 0 < len(filled) < len(values)
    return {"mean": mean, "deviation": deviation, "limits": (low, high), "flags_blanks": flags_blanks}


@dataclass(frozen=True, kw_only=True)
class Standardized:
    """A column of numbers or dates, scaled to mean 0 and deviation 1."""

    name: str
    mean: float
    deviation: float
    limits: tuple[float, float] | None = None
    """The least and the greatest value of the training rows."""
    flags_blanks: bool = False
    """Whether one more input is 1 for a blank. It is there if some training rows are blank."""

    def write(self, values: Floats, out: Array) -> None:
        """Encode into `out`, which holds zeros. A blank takes the mean, and a constant column stays 0."""
        blank = np.flatnonzero(np.isnan(values))
        if self.deviation:
            with np.errstate(over="ignore"):
                scaled = values - self.mean
                scaled /= self.deviation
            scaled[blank] = 0
            scaled.clip(-FARTHEST, FARTHEST, out=out[:, 0])
        if self.flags_blanks:
            out[blank, -1] = 1

    def decode(self, encoded: Floats) -> Array:
        """The values that these inputs stand for, with NaN for a blank."""
        blank = self.flags_blanks & (encoded[:, -1] > 0.5)
        return np.where(blank, np.nan, encoded[:, 0] * self.deviation + self.mean)

    def far_outside(self, values: Floats) -> Mask:
        """Which values are farther from the training rows' range than that range is wide."""
        low, high = self.limits or (-np.inf, np.inf)
        return (values < low - (high - low)) | (values > high + (high - low))

    @property
    def has_two_values(self) -> bool:
        """Whether all the training rows were at the limits. Only then is the variance the most it can be."""
        low, high = self.limits or (-np.inf, np.inf)
        return math.isclose(self.deviation**2, (self.mean - low) * (high - self.mean), rel_tol=1e-9)

    @property
    def _flag(self) -> str:
        return ", and a flag for a blank" if self.flags_blanks else ""


@dataclass(frozen=True, kw_only=True)
class Number(Standardized):
    """A column of numbers, and how the training file wrote them."""

    kind: Literal["number"] = "number"
    decimal: DecimalMark | None = None
    unit: str = ""
    symbol: str | None = None
    """The currency or percent sign of the training data, or "" if it had none. With None, any will do."""
    ignores_wild: bool = False
    """Whether the mean and the deviation leave out a few values that are vastly far from the rest."""

    def tamed(self, values: Floats) -> "Number":
        """The column, scaled without wild values. With them, float32 would round the others to one number."""
        filled = values[~np.isnan(values)]
        if len(tame := without_wild(filled)) == len(filled):
            return self
        return replace(self, mean=float(tame.mean()), deviation=float(tame.std()), ignores_wild=True)

    @property
    def width(self) -> int:
        return 1 + self.flags_blanks

    @property
    def is_checkbox(self) -> bool:
        """Whether the training rows were 1 or blank, so that a 0 means what a blank did."""
        return self.flags_blanks and self.limits == (1, 1)

    def spell(self, value: float) -> str:
        return f"{value * 100:.6g}%" if self.symbol == "%" else f"{value:.6g}{self.unit}"

    def describe(self) -> str:
        mean = self.spell(self.mean)
        if not self.deviation:
            return f"{mean} or blank" if self.flags_blanks else f"always {mean}"
        aside = " but for wild values" if self.ignores_wild else ""
        return f"mean {mean}, deviation {self.spell(self.deviation)}{aside}{self._flag}"


@dataclass(frozen=True, kw_only=True)
class Date(Standardized):
    """A moment, and its place in each cycle that the training rows cover, as a sine and a cosine."""

    kind: Literal["date"] = "date"
    order: DateOrder | None = None
    offsets: list[int] | None = None
    """The zones that the training data named, in seconds ahead of UTC. With None, a local time is UTC."""
    cycles: list[Literal["day", "week", "year"]]
    cycle_dtype: Literal["float32", "float64"] = "float64"
    """What the sines are rounded to. Systems differ in a float64's last bit, which `resume` would take for
    changed data, so only format 1 has that."""

    @classmethod
    def fit(cls, name: str, seconds: Floats, order: DateOrder | None, offsets: list[int] | None) -> "Date":
        fitted = statistics(seconds)
        seconds = seconds[~np.isnan(seconds)]
        span = np.ptp(fitted["limits"])
        covered = {
            "day": span > 0 and np.ptp(seconds % DAY) > 0,
            "week": span >= 2 * CYCLES["week"] and np.ptp(seconds // DAY % 7) > 0,
            "year": span >= 0.9 * CYCLES["year"],
        }
        cycles: Any = [cycle for cycle in CYCLES if covered[cycle]]
        return cls(name=name, order=order, offsets=offsets, cycles=cycles, cycle_dtype="float32", **fitted)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.flags_blanks

    def write(self, values: Floats, out: Array) -> None:
        super().write(values, out)
        for place, cycle in enumerate(self.cycles):
            angle = values % CYCLES[cycle] * (math.tau / CYCLES[cycle])
            out[:, 1 + 2 * place] = np.nan_to_num(np.sin(angle)).astype(self.cycle_dtype)
            out[:, 2 + 2 * place] = np.nan_to_num(np.cos(angle)).astype(self.cycle_dtype)

    def decode(self, encoded: Floats) -> Array:
        seconds = super().decode(encoded)
        return np.where(np.isnan(seconds), "", self._spelled(np.nan_to_num(seconds)))

    def spell(self, value: float) -> str:
        return str(self._spelled(np.array([value]))[0])

    def _spelled(self, seconds: Floats) -> Array:
        unit, length = ("s", 1) if "day" in self.cycles else ("D", DAY)
        return np.datetime_as_string((seconds / length).round().astype(np.int64).view(f"datetime64[{unit}]"))

    def describe(self) -> str:
        places = (f", with the place in the {', '.join(self.cycles)}" if self.cycles else "") + self._flag
        middle = np.datetime64(round(self.mean), "s").astype("datetime64[D]")
        if 0 <= self.mean < DAY and self.deviation < DAY:
            clock = f"{self.mean // 3600:02.0f}:{self.mean % 3600 // 60:02.0f}"
            return f"mean {clock}, deviation {self.deviation / 3600:.4g} hours{places}"
        return f"mean {middle}, deviation {self.deviation / DAY:.4g} days{places}"


@dataclass(frozen=True, kw_only=True)
class Category:
    """A one-hot column. A blank is a category of its own, and an unknown one sets no column."""

    kind: Literal["category"] = "category"
    name: str
    values: list[str]
    matches_loosely: bool = False
    """Whether `Yes` may stand for `yes` or `true`, and `2139` for `02139`."""

    @property
    def width(self) -> int:
        return len(self.values)

    def numbered(self, labels: Labels) -> NDArray[np.int32]:
        return labels.numbered(self.values, loose_spelling(self.values) if self.matches_loosely else None)

    def write(self, numbers: Array, out: Array) -> None:
        """Encode into `out`, which holds zeros."""
        known = np.flatnonzero(numbers != UNKNOWN)
        out[known, numbers[known]] = 1

    def decode(self, encoded: Floats) -> Array:
        names: Array = np.array(self.values)[encoded.argmax(axis=1)]
        return names

    def describe(self) -> str:
        named = listed(filter(None, self.values), 6) + (", and blank" if "" in self.values else "")
        return f"{counted(self.width, 'category', 'categories')}: {named}"


@dataclass(frozen=True, kw_only=True)
class Id:
    """A column of ids, numbered from 0 for an embedding. Blank and unseen ids share one more row."""

    name: str
    values: list[str]
    matches_loosely: bool = False
    """Whether `2139` may stand for `02139`. Ids that differ in case are different ids."""
    rare: list[str] = field(default_factory=list)
    """Ids of one training row each. They share the row of the unknown ones, which is how that is trained."""

    @classmethod
    def fit(cls, name: str, labels: Labels, rows: Integers, *, pools_rare: bool) -> "Id":
        known = [*filter(None, labels.distinct(rows))]
        counts = np.bincount(labels.numbered(known)[rows] + 1, minlength=len(known) + 1)[1:]
        is_rare = ((counts == 1) & pools_rare).tolist()
        values = [label for label, rare in zip(known, is_rare, strict=True) if not rare]
        return cls(name=name, values=values, matches_loosely=True, rare=[*itertools.compress(known, is_rare)])

    def numbered(self, labels: Labels) -> NDArray[np.int32]:
        """Each row's id, which is one past the `values` for a rare one, or `UNKNOWN`."""
        places = labels.numbered(self.values + self.rare, unpadded if self.matches_loosely else None)
        return np.minimum(places, len(self.values))

    def describe(self) -> str:
        rare = f" and {counted(len(self.rare), 'rare one')}" if self.rare else ""
        return f"{counted(len(self.values), 'id')}, and one row for unknown ones{rare}"


@dataclass(frozen=True, kw_only=True)
class Text:
    """A column of free text. A row is the ids of its different terms, from 1, and then zeros for padding."""

    name: str
    terms: list[str]
    """The words and then the pairs of words, each the rarest first: a row keeps its lowest ids."""
    length: int
    """How many terms a row has room for."""

    def describe(self) -> str:
        return f"{len(self.terms):,} words and pairs of words, up to {self.length} in a row"


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """A column of text, or a pair of them, that a pretrained model reads as its own tokens."""

    names: list[str]
    most: int
    """How many tokens a row keeps, with the marks around its texts."""
    fields: list[str]
    """The fields that hold them: the ids, their mask, and for some pairs which text each belongs to."""

    def describe(self) -> str:
        return f"the model's tokens, up to {self.most:,} in a {'pair' if self.names[1:] else 'row'}"


@dataclass(frozen=True)
class Target:
    """A column to predict."""

    column: Number | Category
    classes: list[str] | None
    """The classes as the data spells them; None for a number."""

    @property
    def encoding_keys(self) -> dict[str, Any]:
        """The keys of an encoding that has this target alone."""
        column = self.column
        mean, deviation = (column.mean, column.deviation or 1.0) if isinstance(column, Number) else (0.0, 1.0)
        return {
            "target_column": column,
            "classes": self.classes,
            "target_mean": mean,
            "target_deviation": deviation,
        }


Feature = Number | Date | Category
Column = Feature | Id | Text

"""Columns that make validation flatter: one that gives the target away, and an id whose rows share it.

Both are found the same way. The rows are sorted by the column, and each is compared with its neighbour:
a leak shows as neighbours whose targets differ far less than those of any two rows.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lockgrad_cli.data.hashing import Hashes, hash_numbers, rounded, scrambled
from lockgrad_cli.data.splitting import Mask, told_apart
from lockgrad_cli.data.table.columns import Labels
from lockgrad_cli.data.table.identifiers import ID_NAME
from lockgrad_cli.data.table.parsed import Parsed
from lockgrad_cli.data.table.survey import Survey

PERSON_NAME = re.compile(
    r"(?i)id|(patient|subject|subj|participant|person|respondent|student|speaker|animal).?(id|no|nr|name)?"
)
THING_NAME = re.compile(r"(?i)user|item|movie|product|customer|store|zip|(zip|post|postal).?code")
CATEGORY_NAME = re.compile(
    r"(?i)(.*[\W_])?(city|country|state|region|type|category|class|kind|species|brand|make|model|colou?r)"
    r"([\W_]?(name|code|id))?"
)
RATING_NAME = re.compile(r"(?i)rating|stars")
SAMPLE_ROWS = 10_000
FEWEST_PAIRS = 20
FEWEST_PEOPLE, FEWEST_IDS = 5, 20
# Differences between neighbours' targets, as fractions of the difference between any two rows' targets.
GIVEN_AWAY = {"classes": 0.02, "numbers": 0.002}
SHARED = {"classes": 0.4, "numbers": 0.05, "ratings": 0.1}
UNRELATED = 0.5


def has_id_name(name: str) -> bool:
    return bool(ID_NAME.search(name) or PERSON_NAME.fullmatch(name) or THING_NAME.fullmatch(name))


def is_named_as_id(survey: Survey) -> bool:
    """Whether a column is named for people or things, and holds words or whole numbers."""
    return has_id_name(survey.name) and _may_hold_ids(survey)


def _may_hold_ids(survey: Survey) -> bool:
    return not survey.holds_dates and (not survey.holds_numbers or survey.holds_whole_numbers)


def repeats(survey: Survey) -> bool:
    return 1 < survey.distinct <= 0.75 * survey.filled


def as_numbers(values: NDArray[np.float64] | Labels) -> NDArray[np.float64]:
    """A column's numbers, or its labels' places in sorted order. A blank is NaN."""
    if not isinstance(values, Labels):
        return values
    known = values.distinct()
    places = values.numbered(known).astype(np.float64)
    return np.where(places == len(known) - 1, np.nan, places) if known[-1] == "" else places


@dataclass(frozen=True)
class Neighbours:
    """Pairs of rows that are next to each other once they are sorted by a column."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    tied: Mask
    """Which pairs have the same value in the column."""
    filled: Mask
    """Which pairs have no blank in it."""
    copies: Mask


class Leaks:
    """Tests a table's columns against its target, on a sample that does not depend on the rows' order.

    `keys` is equal for the copies of a row. `ids` names the columns known to hold ids.
    """

    def __init__(
        self, parsed: Parsed, target: str, holds_classes: bool, keys: Hashes, ids: Collection[str]
    ) -> None:
        self.parsed, self.target, self.ids = parsed, target, ids
        self.kind = "classes" if holds_classes else "numbers"
        values = as_numbers(parsed.labels(target) if holds_classes else parsed.values(target))
        drawn = scrambled(keys) <= np.uint64(min(2**64 * SAMPLE_ROWS // len(keys), 2**64 - 1))
        rows = np.flatnonzero(drawn & ~np.isnan(values))
        self.rows = rows[np.argsort(told_apart(keys[rows] + hash_numbers(values[rows])))][: 2 * SAMPLE_ROWS]
        self.keys = keys[self.rows]
        _, self.codes, self.counts = np.unique(
            rounded(values[self.rows]), return_inverse=True, return_counts=True
        )
        self.ranks = (np.cumsum(self.counts) - self.counts / 2)[self.codes]
        self.inequality = 1 - float(np.square(self.counts / len(self.rows)).sum())
        """The chance that any two rows have different targets."""

    def gives_away(self, name: str, groups: Hashes) -> bool:
        """Whether this column alone predicts a row's target all but perfectly, from rows of other groups."""
        values = self.parsed.values(name)
        pairs = self._neighbours(values)
        chosen = groups[self.rows[pairs.first]] != groups[self.rows[pairs.second]]
        boundaries = len(self.counts) - 1
        if np.count_nonzero(pairs.tied & chosen) >= 0.8 * np.count_nonzero(chosen):
            chosen, boundaries = chosen & pairs.tied, 0
        elif isinstance(values, Labels):
            return False
        return self._difference(pairs, chosen, self.kind, boundaries) <= GIVEN_AWAY[self.kind]

    def leaking_ids(self, names: Collection[str]) -> list[str]:
        """The ids among these columns whose rows nearly always share the target, the likeliest first."""
        found = [self.parsed.survey(name) for name in names if self._leaks(name, names)]
        found.sort(key=lambda each: (not self._is_named(each), each.holds_numbers, each.distinct, each.name))
        return [survey.name for survey in found]

    def looks_like_id(self, name: str) -> bool:
        """Whether a column's values name individuals. A category has few values, with many rows each."""
        survey = self.parsed.survey(name)
        if not _may_hold_ids(survey) or not repeats(survey) or CATEGORY_NAME.fullmatch(name):
            return False
        values, rows_each = survey.distinct, survey.filled / survey.distinct
        if PERSON_NAME.fullmatch(name):
            return values >= FEWEST_PEOPLE
        if values < FEWEST_IDS or rows_each > 2 * values:
            return False
        is_coded = survey.holds_numbers or all(
            re.search(r"\d", label) for label in self.parsed.labels(name).names if label
        )
        return self._is_named(survey) or is_coded or rows_each <= 10 or rows_each <= values > 60

    def _is_named(self, survey: Survey) -> bool:
        return survey.name in self.ids or is_named_as_id(survey)

    def _leaks(self, name: str, others: Collection[str]) -> bool:
        survey = self.parsed.survey(name)
        if not survey.filled or not _may_hold_ids(survey) or not (survey.plain or repeats(survey)):
            return False
        if not survey.plain and survey.distinct < FEWEST_PEOPLE:
            return False
        is_amount = survey.holds_numbers and not self._is_named(survey)
        if is_amount and not survey.plain:
            return False
        values = self._id_values(name)
        pairs = self._neighbours(values)
        within = pairs.tied & pairs.filled & ~(pairs.copies & is_amount)
        # The fewer of the table's rows a sample has, the fewer of them find another of their id in it.
        if np.count_nonzero(within) < 0.2 * len(self.rows) ** 2 / self.parsed.count:
            return False
        inequality = self._difference(pairs, within, "classes")
        is_shared = inequality <= SHARED["classes"] or (
            self.kind == "numbers" and self._difference(pairs, within, "numbers") <= SHARED["numbers"]
        )
        if not is_shared or not self.looks_like_id(name):
            return False
        if self._holds_ratings(pairs, within, others, is_constant=inequality <= SHARED["ratings"]):
            return False
        return not is_amount or self._is_no_amount(pairs, as_numbers(values))

    def _id_values(self, name: str) -> NDArray[np.float64] | Labels:
        plain = self.parsed.survey(name).plain
        # A column that is not in use must not be refused for an ambiguous decimal mark.
        is_exact = plain and plain.largest < 2**53 and (plain.mark is None or name in self.parsed.parsers)
        return self.parsed.values(name) if is_exact else self.parsed.labels(name)

    def _holds_ratings(
        self, pairs: Neighbours, within: Mask, names: Collection[str], is_constant: bool
    ) -> bool:
        """Whether an id's rows are ratings: by their name, or as they vary and each has another second id."""
        if is_constant and not RATING_NAME.search(self.target):
            return False
        for name in names:
            survey = self.parsed.survey(name)
            is_id = self._is_named(survey) or (not survey.holds_numbers and self.looks_like_id(name))
            if is_id and repeats(survey):
                values = as_numbers(self._id_values(name))[self.rows]
                if np.mean((values[pairs.first] != values[pairs.second])[within]) > 0.5:
                    return True
        return not is_constant and bool(RATING_NAME.search(self.target))

    def _is_no_amount(self, pairs: Neighbours, values: NDArray[np.float64]) -> bool:
        """Close amounts have close targets. So have ids that were handed out class by class, in one run."""
        if self._difference(pairs, ~pairs.tied & pairs.filled, self.kind, fewest=10) >= UNRELATED:
            return True
        distinct, sizes = np.unique(values[~np.isnan(values)], return_counts=True)
        is_one_run = len(distinct) == np.ptp(distinct) + 1 >= 50
        # Measurements would fall on their values less evenly, and seldom on so many.
        return bool(
            self.kind == "classes" and is_one_run and (sizes.var() < sizes.mean() / 2 or len(sizes) > 150)
        )

    def _neighbours(self, values: NDArray[Any] | Labels) -> Neighbours:
        sample = np.fmin(as_numbers(values)[self.rows], np.inf)  # blanks tie, and come last
        order = np.argsort(sample, kind="stable")
        first, second = order[:-1], order[1:]
        copies = self.keys[first] == self.keys[second]
        return Neighbours(first, second, sample[first] == sample[second], sample[second] < np.inf, copies)

    def _difference(
        self, pairs: Neighbours, chosen: Mask, kind: str, boundaries: int = 0, fewest: int = FEWEST_PAIRS
    ) -> float:
        """How much the chosen pairs' targets differ, over how much any pairs' do. NaN if too few can tell.

        `boundaries` pairs are expected to differ, since one class must end where the next begins.
        """
        first, second = pairs.first[chosen], pairs.second[chosen]
        expected = len(first) * self.inequality
        if len(first) < fewest or expected < 5:
            return np.nan
        if kind == "numbers":
            return float(np.square(self.ranks[first] - self.ranks[second]).mean() / (2 * self.ranks.var()))
        if expected < 5 * boundaries:
            return np.nan
        return float((np.count_nonzero(self.codes[first] != self.codes[second]) - boundaries) / expected)

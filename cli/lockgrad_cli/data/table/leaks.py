"""Target leakage: a column that gives the target away, and an id whose rows share the target.

Both are found the same way. The rows are sorted by the column, and each is compared with its neighbour:
a leak shows as neighbours whose targets differ far less than those of any two rows.
"""

import dataclasses
import re

import numpy as np

from lockgrad_cli.data.encoding import Floats, Mask, Task
from lockgrad_cli.data.hashing import Hashes, hash_numbers, rounded, scrambled
from lockgrad_cli.data.splitting import unique_keys
from lockgrad_cli.data.table.columns import Labels, as_numbers
from lockgrad_cli.data.table.parsing import ParsedTable
from lockgrad_cli.data.table.profile import PERSON_NAME, ColumnProfile, has_id_name

CATEGORY_NAME = re.compile(
    r"(?i)(.*[\W_])?(city|country|state|region|type|category|class|kind|species|brand|make|model|colou?r)"
    r"([\W_]?(name|code|id))?"
)
RATING_NAME = re.compile(r"(?i)rating|stars")
SAMPLE_ROWS = 10_000
FEWEST_PAIRS = 20
FEWEST_PEOPLE, FEWEST_RECOGNIZED, FEWEST_IDS = 5, 10, 20
MOST_COMPARED = 20
# Differences between neighbours' targets, as fractions of the difference between any two rows' targets.
GIVEN_AWAY = {"classes": 0.02, "numbers": 0.002}
SIMILAR, CONSTANT, SHARED, UNRELATED = 0.05, 0.1, 0.4, 0.5


class Neighbours:
    """The pairs of sampled rows that are next to each other once they are sorted by a column's values."""

    def __init__(self, values: Floats) -> None:
        order = values.argsort(kind="stable")
        self.values, self.first, self.second = values, order[:-1], order[1:]
        self.tied: Mask = values[self.first] == values[self.second]


class LeakDetector:
    """Tests a table's columns against its target, on a sample that does not depend on the rows' order.

    `keys` is equal for the copies of a row. `inputs` names the model's columns, and `ids` those with ids.
    `outcomes` names the other targets and the weight, which are never taken for ids.
    """

    def __init__(
        self,
        parsed: ParsedTable,
        target: str,
        task: Task,
        keys: Hashes,
        inputs: list[str],
        ids: list[str],
        outcomes: list[str],
    ) -> None:
        self.parsed, self.target, self.inputs, self.ids = parsed, target, inputs, ids
        apart = {parsed.table.place(name) for name in (target, *outcomes, *parsed.texts)}
        self.others = [
            each for name, each in parsed.profiles.items() if parsed.table.place(name) not in apart
        ]
        self.kind = "numbers" if task is Task.VALUES else "classes"
        values = as_numbers(parsed.values(target) if task is Task.VALUES else parsed.labels(target))
        drawn = scrambled(keys) <= np.uint64(min(2**64 * SAMPLE_ROWS // len(keys), 2**64 - 1))
        rows = np.flatnonzero(drawn & ~np.isnan(values))
        self.rows = rows[np.argsort(unique_keys(keys[rows] + hash_numbers(values[rows])))][: 2 * SAMPLE_ROWS]
        self.keys = keys[self.rows]
        targets = rounded(values[self.rows])
        _, self.codes, self.counts = np.unique(targets, return_inverse=True, return_counts=True)
        ranks = (np.cumsum(self.counts) - self.counts / 2)[self.codes]
        self.ranks = ranks / np.sqrt(2 * ranks.var()) if len(self.counts) > 1 else ranks
        self.inequality = 1 - float(np.square(self.counts / len(self.rows)).sum())
        """The chance that any two rows have different targets."""

    def giving_away(self, groups: Hashes) -> list[str]:
        """The inputs that alone predict a row's target all but perfectly, from rows of other groups."""
        sampled = groups[self.rows]
        return [name for name in self.inputs if self._gives_away(self.parsed.values(name), sampled)]

    def _gives_away(self, values: Floats | Labels, groups: Hashes) -> bool:
        pairs = Neighbours(self._sample(values))
        chosen = groups[pairs.first] != groups[pairs.second]
        kind, boundaries = "classes" if isinstance(values, Labels) else self.kind, len(self.counts) - 1
        if np.count_nonzero(pairs.tied & chosen) >= 0.8 * np.count_nonzero(chosen):
            chosen, boundaries = chosen & pairs.tied, 0
        elif isinstance(values, Labels):
            return False
        return self._difference(pairs, chosen, kind, boundaries) <= GIVEN_AWAY[kind]

    def leaking_ids(self) -> list[str]:
        """The columns of ids whose rows nearly always share the target, the likeliest first."""
        found = [each for each in self.others if each.may_hold_ids and self._leaks(each)]
        found.sort(key=lambda each: (not self._is_named(each), each.holds_numbers, each.distinct, each.name))
        # A case that comes again under another date repeats in all its fractions, so one column can tell.
        fractions = {each.name for each in self.others if each.plain and not each.plain.are_whole}
        probe = [self.parsed.profiles[name] for name in sorted(fractions.intersection(self.inputs))[:1]]
        return [profile.name for profile in found or filter(self._leaks, probe)]

    def looks_like_id(self, profile: ColumnProfile) -> bool:
        """Whether a column's name or its shape is that of an id."""
        return any(self._signs(profile))

    def _signs(self, profile: ColumnProfile) -> tuple[bool, bool]:
        """Whether a column is named as an id, and whether it has many values with few rows each."""
        if not profile.repeats or profile.holds_dates or CATEGORY_NAME.fullmatch(profile.name):
            return False, False
        values, rows_each = profile.distinct, profile.filled / profile.distinct
        if PERSON_NAME.fullmatch(profile.name):
            return (values >= FEWEST_PEOPLE,) * 2
        is_named = self._is_named(profile) if profile.holds_numbers else has_id_name(profile.name)
        if values < FEWEST_IDS or rows_each > 2 * values:
            return is_named and values >= FEWEST_RECOGNIZED, False
        is_coded = profile.holds_numbers or all(
            re.search(r"\d", label) for label in self.parsed.labels(profile.name).names if label
        )
        return is_named, is_coded or rows_each <= 10 or rows_each <= values > 60

    def _is_named(self, profile: ColumnProfile) -> bool:
        return profile.name in self.ids or profile.is_named_as_id

    def _leaks(self, profile: ColumnProfile) -> bool:
        """Whether a column's rows share the target, and it shows two signs of being an id and no category."""
        is_possible = profile.plain or (profile.repeats and profile.distinct >= FEWEST_PEOPLE)
        if not profile.filled or not is_possible:
            return False
        is_amount = profile.holds_numbers and not self._is_named(profile)
        if is_amount and not profile.plain:
            return False
        values = self._id_values(profile.name)
        pairs = Neighbours(self._sample(values))
        filled = pairs.values[pairs.second] < np.inf
        within = pairs.tied & filled & ((self.keys[pairs.first] != self.keys[pairs.second]) | (not is_amount))
        # The fewer of the table's rows a sample has, the fewer of them find another of their id in it.
        if np.count_nonzero(within) < 0.2 * len(self.rows) ** 2 / self.parsed.count:
            return False
        inequality = self._difference(pairs, within, "classes")
        # Similar numbers make a category a good feature, but a person is seldom met again.
        is_person = bool(PERSON_NAME.fullmatch(profile.name))
        is_similar = is_person and self._difference(pairs, within, self.kind) <= SIMILAR
        if not (inequality <= SHARED or is_similar):
            return False
        if profile.distinct < (FEWEST_PEOPLE if is_person else FEWEST_RECOGNIZED) or not profile.repeats:
            return False
        if is_amount and not self._is_no_amount(pairs, ~pairs.tied & filled, as_numbers(values)):
            return False
        is_constant = inequality <= CONSTANT
        if self._holds_ratings(profile.name, pairs, is_constant, is_person):
            return False
        signs = sum(self._signs(profile)) + is_constant - (not profile.may_hold_ids)
        return signs >= 2 or (signs == 1 and self._is_recognized(profile.name, pairs, within))

    def _is_recognized(self, name: str, pairs: Neighbours, within: Mask) -> bool:
        """Whether another input tells an id's rows from others of their class, as the id would."""
        # Where each id has a target of its own, all rows serve as one class.
        has_classes = 2 * len(self.counts) < len(np.unique(pairs.values))
        by_target = np.argsort(self.codes * has_classes, kind="stable")
        for other in sorted(set(self.inputs) - {name})[:MOST_COMPARED]:
            values = self._sample(self.parsed.values(other))
            ranks = np.searchsorted(np.sort(values), values)
            inside = np.square(ranks[pairs.first] - ranks[pairs.second])[within].mean()
            is_fine = len(np.unique(ranks)) >= FEWEST_RECOGNIZED
            if is_fine and inside < CONSTANT * np.square(np.diff(ranks[by_target])).mean():
                return True
        return False

    def _id_values(self, name: str) -> Floats | Labels:
        plain = self.parsed.profiles[name].plain
        # A column that is not in use must not be refused for an ambiguous decimal mark.
        is_exact = plain and plain.largest < 2**53 and (plain.mark is None or name in self.inputs)
        return self.parsed.values(name) if is_exact else self.parsed.labels(name)

    def _holds_ratings(self, name: str, pairs: Neighbours, is_constant: bool, is_person: bool) -> bool:
        """Whether an id's rows are ratings: by their name, or as they vary and meet each second id once."""
        is_named = bool(RATING_NAME.search(self.target))
        if (is_constant or is_person) and not is_named:
            return False
        for profile in (each for each in self.others if each.name != name):
            is_id = self._is_named(profile) or (not profile.holds_numbers and self.looks_like_id(profile))
            if is_id and profile.repeats:
                both = np.stack([pairs.values, self._sample(self._id_values(profile.name))])
                if np.unique(both, axis=1).shape[1] >= 0.95 * len(np.unique(self.keys)):
                    return True
        return is_named and not is_constant

    def _is_no_amount(self, pairs: Neighbours, between: Mask, values: Floats) -> bool:
        """Whether a column of numbers holds ids: close ones have unrelated targets, or form one run."""
        if self._difference(pairs, between, self.kind, fewest=10) >= UNRELATED:
            return True
        distinct, sizes = np.unique(values[~np.isnan(values)], return_counts=True)
        # Ids that were handed out class by class have close targets, as amounts do.
        is_one_run = len(distinct) == np.ptp(distinct) + 1 >= 50
        # Measurements would fall on their values less evenly, and seldom on so many.
        is_even = sizes.var() < sizes.mean() / 2 or len(sizes) > 150
        return bool(self.kind == "classes" and is_one_run and is_even)

    def _sample(self, values: Floats | Labels) -> Floats:
        """A column's values in the sampled rows. Blanks are infinite, so that they tie and come last."""
        if isinstance(values, Labels):
            return np.fmin(as_numbers(dataclasses.replace(values, codes=values.codes[self.rows])), np.inf)
        return np.fmin(values[self.rows], np.inf)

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
            return float(np.square(self.ranks[first] - self.ranks[second]).mean())
        if expected < 5 * boundaries:
            return np.nan
        return float((np.count_nonzero(self.codes[first] != self.codes[second]) - boundaries) / expected)

"""The config keys of the `table` source."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from lockgrad.component import Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.source import OtherPath, Source, SplitFraction, SplitName


@dataclass(frozen=True, kw_only=True)
class TableFile(Dialect, OtherPath):
    """A validation table. It takes the training table's keys for those that it does not give."""

    def __post_init__(self) -> None:
        self.check()


@dataclass(frozen=True, kw_only=True)
class SplitColumn:
    """The column by which a validation share is drawn. It need not be a feature."""

    group: str | None = None
    """Rows with the same value here stay on one side, so the model is judged on groups that it never saw."""
    time: str | None = None
    """The rows with the latest dates or highest numbers here are held out."""

    def __post_init__(self) -> None:
        if bool(self.group) == bool(self.time):
            raise ArgumentError("group", "give either `group` or `time`, with the name of a column")

    @property
    def name(self) -> str:
        return self.group or self.time or ""


@dataclass(frozen=True, kw_only=True)
class TableKeys(Dialect, Source, abstract=True):
    """Which file to read, the roles of its columns, and how to validate."""

    path: Path
    """A CSV, TSV, Parquet or JSON Lines file, plain or gzipped, or a workbook."""
    target: str | list[str] | None = None
    """The column to predict, or several: classes under the two cross entropies, and otherwise numbers.
    Beside numbers, a target of words or one in `categorical` holds classes."""
    weight: str | None = None
    """A column that tells how much each row counts, in training and in every score. It is no feature."""
    features: list[str] | None = None
    """The columns that the model reads. Default: all but the target and row identifiers."""
    exclude: list[str] = field(default_factory=list)
    """Columns to leave out of the features."""
    categorical: list[str] = field(default_factory=list)
    """Columns to encode one-hot even if they hold numbers. Columns of words need no mention."""
    ids: list[str] = field(default_factory=list)
    """Columns to number for an embedding. Each becomes a field, with one more row for unseen ids."""
    text: list[str] | None = None
    """Columns of free text. Each becomes a field of ids, for its words and pairs of words.
    Default: those that look like it, if the network reads them.
    A pretrained model reads one column, or a pair, as its own tokens."""
    max_tokens: Count | None = None
    """For a pretrained model, the tokens that are kept of a text or a pair. Default: all that it can read."""
    buckets: Count | None = None
    """For a pretrained model, the most lengths that training batches are padded to. Default: 8."""
    validation: SplitFraction | TableFile | None = None
    """A share of the rows, or the keys that differ, such as `{path: test.csv}`."""
    split: SplitName | SplitColumn | None = None
    """How a validation share is drawn: `stratified`, the default; `{group: COLUMN}`, in whole groups;
    `{time: COLUMN}`, the latest rows; or `random`, by the rows' positions."""

    def __post_init__(self) -> None:
        if isinstance(self.target, list) and len(self.target) == 1:
            object.__setattr__(self, "target", self.target[0])
        super().__post_init__()

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @property
    def outcomes(self) -> list[str]:
        """The columns that only the loss and the scores read: the targets and the weight."""
        return [*self.targets, *filter(None, [self.weight])]

    @property
    def named_columns(self) -> list[str]:
        split = [self.split.name] if isinstance(self.split, SplitColumn) else []
        lists = [self.features, self.exclude, self.categorical, self.ids, self.text]
        return [*self.outcomes, *split, *(name for names in lists for name in names or [])]

    def check(self) -> None:
        super().check()
        for key, is_empty in {
            "target": self.target == [] or "" in self.targets,
            "weight": self.weight == "",
        }.items():
            if is_empty:
                raise ArgumentError(key, "is empty; a column without a name is `unnamed_1`, by its place")
        self._check_roles()

    def _check_roles(self) -> None:
        roles = {"features": self.features or [], "categorical": self.categorical, "ids": self.ids}
        roles |= {"text": self.text or [], "target": self.targets, "weight": [*filter(None, [self.weight])]}
        for key, names in roles.items():
            if twice := [name for name in names if names.count(name) > 1]:
                raise ArgumentError(key, f"lists {quoted(twice[0])} twice")
        for key in ("features", "ids", "text"):
            if both := [name for name in self.targets if name in roles[key]]:
                raise ArgumentError(key, f"lists the target {quoted(both[0])}, which would give it away")
        for key, names in roles.items():
            if both := [name for name in names if name in self.exclude]:
                raise ArgumentError("exclude", f"lists {quoted(both[0])}, which `{key}` names too")
        self._check_encodings(roles)

    def _check_encodings(self, roles: dict[str, list[str]]) -> None:
        """Refuse a column that is to be encoded in two ways, or that is categorical and not used."""
        if others := [key for key, names in roles.items() if key != "weight" and self.weight in names]:
            raise ArgumentError("weight", f"names {quoted(self.weight)}, which `{others[0]}` names too")
        for key, other in itertools.combinations(("categorical", "ids", "text"), 2):
            if both := [name for name in roles[key] if name in roles[other]]:
                raise ArgumentError(key, f"lists {quoted(both[0])}, which is in `{other}` too")
        for name in self.categorical:
            if self.features is not None and name not in (*self.features, *self.targets):
                raise ArgumentError("categorical", f"lists {quoted(name)}, which is not in `features`")

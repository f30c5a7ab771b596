"""The `table` source."""

from dataclasses import dataclass, field
from pathlib import Path

from lockgrad.core.errors import ArgumentError
from lockgrad.core.wording import quoted
from lockgrad_cli.data.dataset import Dataset
from lockgrad_cli.data.source import Loading, OtherPath, Share, Source
from lockgrad_cli.data.table.keys import Dialect


@dataclass(frozen=True, kw_only=True)
class TableFile(Dialect, OtherPath):
    """A validation table. It takes the training table's keys for those that it does not give."""

    def __post_init__(self) -> None:
        self.check()


@dataclass(frozen=True, kw_only=True)
class Table(Dialect, Source):
    """A table: `x` holds the encoded features, and each id column and the target is a field of its own."""

    path: Path
    """A CSV, TSV, Parquet or JSON Lines file, plain or gzipped."""
    target: str | None = None
    """The column to predict: classes under the two cross entropies, and otherwise a number."""
    features: list[str] | None = None
    """The columns that make up `x`. Default: all but the target, the ids, free text and row identifiers."""
    categorical: list[str] = field(default_factory=list)
    """Columns to encode one-hot even if they hold numbers. Columns of words need no mention."""
    ids: list[str] = field(default_factory=list)
    """Columns to number for an embedding. Each becomes a field, with one more row for unseen ids."""
    validation: Share | TableFile | None = None
    """A seeded random share of the rows, or the keys that differ, such as `{path: test.csv}`."""

    @property
    def named_columns(self) -> list[str]:
        return [*filter(None, [self.target]), *(self.features or []), *self.categorical, *self.ids]

    def check(self) -> None:
        super().check()
        if self.target == "":
            raise ArgumentError("target", "is empty; a column without a name is `unnamed_1`, by its place")
        roles = {"features": self.features or [], "categorical": self.categorical, "ids": self.ids}
        for key, names in roles.items():
            if twice := [name for name in names if names.count(name) > 1]:
                raise ArgumentError(key, f"lists {quoted(twice[0])} twice")
        for key in ("features", "ids"):
            if self.target in roles[key]:
                raise ArgumentError(key, f"lists the target {quoted(self.target)}, which would give it away")
        for name in self.categorical:
            if name in self.ids:
                raise ArgumentError("categorical", f"lists {quoted(name)}, which is in `ids` too")
            if self.features is not None and name not in (*self.features, self.target):
                raise ArgumentError("categorical", f"lists {quoted(name)}, which is not in `features`")

    def load(self, loading: Loading) -> Dataset:
        from lockgrad_cli.data.table.loading import load_table

        return load_table(self, loading)

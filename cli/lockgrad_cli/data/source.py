"""The base class of data sources, and the `Dataset` that loading one yields."""

import dataclasses
import functools
import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from annotated_types import Gt, Lt

from lockgrad.component import Component, Count
from lockgrad.errors import ArgumentError
from lockgrad.messages import listed, quoted
from lockgrad_cli.data.encoding import Encoding, Fields, Integers, Task
from lockgrad_cli.data.labels import UNKNOWN, canonical, loose_numbering, loose_spelling
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.pictures import Pictures

SplitFraction = Annotated[float, Gt(0), Lt(1)]
SplitName = Literal["random", "stratified"]
EncodingType = TypeVar("EncodingType", bound=Encoding)


@dataclass(frozen=True)
class Split:
    """The rows of some fields that are for training, or those that are for validation.

    A validation share is never copied out: both splits then hold the same `fields`, and differ in
    `rows`. So a batch is always `field[split.rows[positions]]`. In prebatched data a row is a batch.

    Fields are C-contiguous. Floats have the job's dtype and whole numbers are int64, but uint8 and bool
    inputs stay as they are, and so does a memory-mapped array of any dtype that the engine takes.
    The pictures of `idx` and `images` are `Pictures`, which give floats when they are indexed by rows.
    """

    fields: Fields
    rows: Integers

    @classmethod
    def whole(cls, fields: Fields) -> "Split":
        return cls(fields, np.arange(len(next(iter(fields.values()))), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def gather(self, names: Iterable[str]) -> Fields:
        """A copy of the named fields that holds only this split's rows."""
        return {name: self.fields[name][self.rows] for name in names}


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A source's rows, ready for a network."""

    training: Split
    validation: Split | None = None
    test: Split | None = None
    """The rows of `LoadOptions.test_fold`, on which nothing trains, validates or is fitted."""
    encoding: Encoding
    notes: list[str]
    """What the user should know, such as rows that were skipped: plain text, a sentence each."""
    records: Integers | None = None
    """For each row of the training fields, its number among the file's records that are not empty."""

    @classmethod
    def whole(cls, fields: Fields, encoding: Encoding, notes: list[str]) -> "Dataset":
        """A dataset that trains on all its rows."""
        return cls(training=Split.whole(fields), encoding=encoding, notes=notes)

    @property
    def held_out_records(self) -> Integers | None:
        """The validation rows' places among the training file's records that are not empty."""
        if self.validation is None or self.validation.fields is not self.training.fields:
            return None
        return self.validation.rows if self.records is None else self.records[self.validation.rows]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all that the network sees. It ignores the files' names, dates and dialects."""
        splits = [split for split in (self.training, self.validation) if split is not None]
        arrays = {
            id(array): (name, array) for split in splits for name, array in sorted(split.fields.items())
        }
        digest = hashlib.sha256(repr(self.encoding.target_meaning()).encode())
        for name, array in [*arrays.values(), *(("rows", split.rows) for split in splits)]:
            digest.update(repr((name, array.dtype.name, array.shape)).encode())
            for part in array.identity() if isinstance(array, Pictures) else [array]:
                digest.update(part.data)
        return digest.hexdigest()[:32]


@dataclass(frozen=True)
class HeldOutFold:
    """One round of cross-validation: the fold `index`, of `count`, is set aside to score the model."""

    index: int
    count: int


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """What the rest of the job asks of its data."""

    task: Task = Task.VALUES
    own_loss: bool = False
    """Whether the model's own code reads the target, and so may need its whole numbers to stay whole."""
    dtype: str = "float32"
    seed: int = 0
    encoding: Encoding | None = None
    """An earlier run's encoding, to use instead of fitting one: to resume it, or to fine-tune its model."""
    folds: int | None = None
    """How many folds to draw if the source has no `validation`. Every row then trains, and those that have
    a fold validate too: see `Encoding.fold_field`."""
    test_fold: HeldOutFold | None = None
    inputs: Collection[str] | None = ()
    """The fields that the network asks for by name; None if it reads whichever there are."""
    pretrained: ModelFiles | None = None
    """The pretrained model to prepare the fields for, with its own tokenizer or picture preparation."""

    @property
    def is_for_ensemble(self) -> bool:
        """Whether the network is the table model, which itself clips far values and shrinks rare ids."""
        return self.inputs is None

    def is_read(self, name: str) -> bool:
        """Whether the network would read a field of this name."""
        return self.inputs is None or name in self.inputs

    def earlier(self, kind: type[EncodingType]) -> EncodingType | None:
        """The encoding to keep, if one was given for the same type of source and the same task."""
        return self.encoding if isinstance(self.encoding, kind) and self.encoding.task is self.task else None

    def new_encoding(self, kind: type[EncodingType], **keys: Any) -> EncodingType:
        return kind(task=self.task, dtype=self.dtype, pretrained=self.pretrained, **keys)


@dataclass(frozen=True, kw_only=True)
class Source(Component):
    """Where a job's rows come from, and how they are batched."""

    pretrained_batch_size: ClassVar[int] = 16
    """The default `batch_size` under a pretrained model, whose activations take far more memory."""

    batch_size: Count = 128
    """The rows in a step; an epoch's last batch may be short. A pretrained model's default is 16 or 4."""
    shuffle: bool | None = None
    """Whether each epoch has its own seeded order. The default is true, unless the data is prebatched."""
    positive: str | bool | int | float | None = None
    """Which of two classes precision, recall and `--threshold` are about. Default: the later when sorted."""

    def __post_init__(self) -> None:
        if self.shuffle is None:  # set here, so that a run's saved config shows it
            object.__setattr__(self, "shuffle", not getattr(self, "prebatched", False))
        super().__post_init__()

    @property
    def validation_batch_size(self) -> int:
        validation = getattr(self, "validation", None)
        return (isinstance(validation, OtherData) and validation.batch_size) or self.batch_size

    def with_positive(self, encoding: Encoding) -> Encoding:
        """The encoding with the class that `positive` names, in any spelling that new data may use."""
        if self.positive is None:
            return dataclasses.replace(encoding, positive=1)
        classes, given = [*map(canonical, encoding.classes or [])], canonical(str(self.positive))
        if len(classes) != 2:
            found = f"has {len(classes):,}" if classes else "is no single column of classes"
            raise ArgumentError("positive", f"names one of two classes, and the target {found}; remove it")
        loosely = loose_numbering(classes, loose_spelling(classes))
        number = classes.index(given) if given in classes else loosely(given)
        if number == UNKNOWN:
            problem = f"{quoted(given)} is no class of the target; they are {listed(encoding.classes or [])}"
            raise ArgumentError("positive", problem)
        return dataclasses.replace(encoding, positive=number)

    def load(self, options: LoadOptions) -> Dataset:
        """Read, check and encode the data, or raise `InputError`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OtherData:
    """The keys in which validation data differs from the training data."""

    batch_size: Count | None = None
    """The rows in a validation batch. Default: as in training."""


@dataclass(frozen=True, kw_only=True)
class OtherPath(OtherData):
    """Validation data that lies elsewhere."""

    path: Path
    """The validation data, in the same form as the training data."""

"""What loading a source yields."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lockgrad_cli.data.encoding import Encoding, Fields


@dataclass(frozen=True)
class Split:
    """The rows of some fields that are for training, or those that are for validation.

    A validation share is never copied out: both splits then hold the same `fields`, and differ in
    `rows`. So a batch is always `field[split.rows[positions]]`. In prebatched data a row is a batch.

    Fields are C-contiguous. Floats have the job's dtype and whole numbers are int64, but uint8 and bool
    inputs stay as they are, and so does a memory-mapped array of any dtype that the engine takes.
    """

    fields: Fields
    rows: NDArray[np.int64]

    @classmethod
    def whole(cls, fields: Fields) -> "Split":
        return cls(fields, np.arange(len(next(iter(fields.values()))), dtype=np.int64))

    @classmethod
    def where(cls, fields: Fields, chosen: NDArray[np.bool_]) -> "Split":
        return cls(fields, np.flatnonzero(chosen))

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A source's rows, ready for a network."""

    training: Split
    validation: Split | None
    encoding: Encoding
    notes: list[str]
    """What the user should know, such as rows that were skipped: plain text, a sentence each."""
    records: NDArray[np.int64] | None = None
    """For each row of the training fields, its number among the file's records that are not empty."""

    @classmethod
    def whole(cls, fields: Fields, encoding: Encoding, notes: list[str]) -> "Dataset":
        """A dataset that trains on all its rows."""
        return cls(training=Split.whole(fields), validation=None, encoding=encoding, notes=notes)

    @property
    def held_out_records(self) -> NDArray[np.int64] | None:
        """The validation share's places among the training file's records that are not empty."""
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
            digest.update(array.data)
        return digest.hexdigest()[:32]

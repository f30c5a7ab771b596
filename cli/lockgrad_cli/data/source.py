"""The family of data sources, and what its types share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
from annotated_types import Gt, Lt

from lockgrad.core.component import Component, Count
from lockgrad_cli.data.dataset import Dataset, Split
from lockgrad_cli.data.encoding import Encoding, Fields, Task
from lockgrad_cli.data.wording import counted, listed
from lockgrad_cli.errors import InputError

Share = Annotated[float, Gt(0), Lt(1)]
EncodingType = TypeVar("EncodingType", bound=Encoding)

# The validation share is drawn like the shuffle of an epoch that no run reaches.
SHARE_EPOCH = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Loading:
    """What the rest of the job asks of its data."""

    task: Task = Task.VALUES
    dtype: str = "float32"
    seed: int = 0
    encoding: Encoding | None = None
    """An earlier run's encoding, to use instead of fitting one: to resume it, or to fine-tune its model."""

    def earlier(self, kind: type[EncodingType]) -> EncodingType | None:
        """The encoding to keep, if one was given for the same type of source and the same task."""
        return self.encoding if isinstance(self.encoding, kind) and self.encoding.task is self.task else None


@dataclass(frozen=True, kw_only=True)
class Source(Component):
    """Where a job's rows come from, and how they are batched."""

    batch_size: Count = 128
    """The rows in a step. An epoch shows every row once, so its last batch may be short."""
    shuffle: bool | None = None
    """Whether each epoch has its own seeded order. The default is true, unless the data is prebatched."""

    @property
    def shuffles(self) -> bool:
        return self.shuffle is not False

    def load(self, loading: Loading) -> Dataset:
        """Read, check and encode the data, or raise `InputError`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OtherPath:
    """Validation data that lies elsewhere."""

    path: Path
    """The validation data, in the same form as the training data."""


def held_out_count(count: int, share: float) -> int:
    if count < 2:
        raise InputError(f"`data.validation` cannot take a share of {counted(count, 'row')}")
    return min(max(round(count * share), 1), count - 1)


def divide(fields: Fields, validation: object, seed: int) -> tuple[Split, Split | None]:
    """Training and validation rows, each in the data's own order. Only a share takes any rows away."""
    whole = Split.whole(fields)
    if not isinstance(validation, float):
        return whole, None
    from lockgrad.core.random import permutation

    held_out = np.zeros(len(whole), bool)
    held_out[permutation(len(whole), seed, SHARE_EPOCH)[: held_out_count(len(whole), validation)]] = True
    return Split(fields, whole.rows[~held_out]), Split(fields, whole.rows[held_out])


def check_class_count(classes: list[str], task: Task, holder: str) -> None:
    if task is Task.BINARY and len(classes) != 2:
        found = f"{counted(len(classes), 'class', 'classes')} ({listed(classes)})"
        advice = "; use `loss: cross_entropy`" if len(classes) > 2 else ""
        raise InputError(f"{holder} has {found}, and `binary_cross_entropy` needs two{advice}")

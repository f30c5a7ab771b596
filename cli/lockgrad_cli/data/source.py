"""The family of data sources, and what its types share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from annotated_types import Gt, Lt

from lockgrad.core.component import Component, Count
from lockgrad.core.errors import ArgumentError
from lockgrad.core.wording import counted, listed
from lockgrad_cli.data.dataset import Dataset
from lockgrad_cli.data.encoding import Encoding, Task
from lockgrad_cli.errors import InputError

Share = Annotated[float, Gt(0), Lt(1)]
SplitName = Literal["random", "stratified"]
EncodingType = TypeVar("EncodingType", bound=Encoding)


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "shuffle", self.shuffles)  # so that a run's saved config shows it
        if getattr(self, "split", None) and not isinstance(getattr(self, "validation", None), float):
            problem = "says how a validation share is drawn, and there is none"
            raise ArgumentError("split", f"{problem}; remove it, or set `data.validation` to a share, as 0.2")
        super().__post_init__()

    @property
    def validation_batch_size(self) -> int:
        validation = getattr(self, "validation", None)
        return (isinstance(validation, OtherData) and validation.batch_size) or self.batch_size

    @property
    def shuffles(self) -> bool:
        return self.shuffle is not False

    def load(self, loading: Loading) -> Dataset:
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


def held_out_count(count: int, share: float) -> int:
    if count < 2:
        raise InputError(f"`data.validation` cannot take a share of {counted(count, 'row')}")
    return min(max(round(count * share), 1), count - 1)


def check_class_count(classes: list[str], task: Task, holder: str) -> None:
    if task is Task.BINARY and len(classes) != 2:
        found = f"{counted(len(classes), 'class', 'classes')} ({listed(classes)})"
        advice = "; use `loss: cross_entropy`" if len(classes) > 2 else ""
        raise InputError(f"{holder} has {found}, and `binary_cross_entropy` needs two{advice}")

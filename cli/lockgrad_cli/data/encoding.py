"""The fitted encoding: what a run saves of its data, to encode new data and to decode the model's outputs."""

import enum
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lockgrad.component import Component
from lockgrad.messages import counted, listed
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.errors import InputError

if TYPE_CHECKING:
    from lockgrad.nn.losses import Loss

FORMAT = 1

NEW_CLASS = -1
"""The target of a row whose class the training data lacks. It counts as wrong, and is never trained on."""

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Fields = dict[str, Array]


class Task(enum.StrEnum):
    """What the loss takes the target for: numbers, one of several classes, or one of two."""

    VALUES = "values"
    CLASSES = "classes"
    BINARY = "binary"

    @classmethod
    def of(cls, loss: "Loss | None") -> "Task":
        by_loss = {"cross_entropy": cls.CLASSES, "binary_cross_entropy": cls.BINARY}
        return by_loss.get(loss.type_name, cls.VALUES) if loss else cls.VALUES


@dataclass(frozen=True)
class FieldInfo:
    """The shape and the type of one named input or target."""

    shape: tuple[int, ...]
    """Without the first axis: the shape of a row, or of a whole batch in prebatched data."""
    dtype: str
    vocabulary: int | None = None
    """The rows that an embedding of this field needs, where the source knows."""
    padding: int | None = None
    """For a row of several ids, the id that stands for none."""
    mask: str | None = None
    """For rows of different lengths, the field that is true at their tokens. `shape` fits the longest."""


def fields_of(arrays: Fields) -> dict[str, FieldInfo]:
    return {name: FieldInfo(array.shape[1:], array.dtype.name) for name, array in arrays.items()}


class FieldSummary(NamedTuple):
    """A line in the description of the data: a field, or a table's column. All of it is plain text."""

    name: str
    role: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class NewData:
    """Data to put through a trained model."""

    path: Path
    fields: Collection[str]
    """The fields to read: those that the network takes, and the target to evaluate it."""
    labels: Path | None = None
    """The labels that go with IDX images."""
    dialect: Dialect = field(default_factory=Dialect)
    """The user's keys on how the file is written. A text uses only `encoding`."""


@dataclass(frozen=True)
class Rows:
    """New data, encoded as the training data was. Without the target, every row is kept, in order."""

    fields: Fields
    notes: list[str] = field(default_factory=list)
    names: list[str] | None = None
    """What each row is called, where rows have names: pictures have their files'."""
    prebatched: bool = False
    new_classes: list[str] = field(default_factory=list)
    """For each row whose target is `NEW_CLASS`, in order, its class as the data spells it."""
    without_target: int = 0
    """How many rows were left out because their target is blank."""


@dataclass(frozen=True)
class SavedSplit:
    """Which rows a run held out for validation, so that a run that fine-tunes it can hold out the same."""

    seed: int
    share: float
    by_position: bool = False
    """Whether the split was `random`, which picks rows by their positions and has no use for hashes."""
    limit: int = 0
    """A row whose seeded hash is above this may have been trained on, and any other was not."""
    exceptions: str = ""
    """In base64, the hashes of the rows for which the opposite holds."""


@dataclass(frozen=True)
class SavedFolds:
    """Which fold each of a run's rows had, so that a run that fine-tunes it can keep them."""

    count: int
    seed: int
    exceptions: str
    """A row's fold follows from its seeded hash. In base64, the hashes and folds for which it does not."""


class Head(NamedTuple):
    """One of several targets."""

    name: str
    encoding: "Encoding"
    """The encoding as it would be with this target alone."""
    outputs: slice
    """Its part of the last axis of the network's output."""
    column: int
    """Its place on the last axis of the target's field."""


@dataclass(frozen=True, kw_only=True)
class Encoding(Component):
    """How a source turned its files into fields. It is saved with the run, and needs no training data."""

    task: Task
    dtype: str
    fields: dict[str, FieldInfo]
    prebatched: bool = False
    target: str | None = None
    """The field that the loss compares with."""
    weight: str | None = None
    """The field that tells how much each row counts. Its mean in the training rows is 1."""
    classes: list[str] | None = None
    """The classes as the data spells them, by class number; None unless the target holds classes."""
    positive: int = 1
    """If there are two classes, the number of the one that counts as a yes."""
    ignore_index: int = -100
    """The value of a target of class numbers that counts for nothing."""
    ignores_labels: bool = False
    """Whether training may meet that value. If not, its loss need not look for it."""
    balanced_weights: list[float] | None = None
    """What `balanced` stands for in the loss, as counted in the training rows."""
    target_mean: float = 0.0
    target_deviation: float = 1.0
    """A target in its own units is `target_mean + target_deviation * field`."""
    drawn: SavedSplit | None = None
    fold_field: str | None = None
    """The field with each training row's fold, or -1, if the network drew folds. New data has none."""
    folds: int = 0
    """How many folds were drawn. An ensemble's member `m` holds out the fold `m % folds`."""
    drawn_folds: SavedFolds | None = None
    pretrained: ModelFiles | None = None
    """The pretrained model that the fields were prepared for."""

    def read(self, data: NewData) -> Rows:
        raise NotImplementedError

    def read_validation(self, data: NewData) -> Rows:
        """Read the file that `data.validation` names."""
        return self.read(data)

    @property
    def masks(self) -> dict[str, str]:
        """The mask of each field whose rows have different lengths."""
        return {name: info.mask for name, info in self.fields.items() if info.mask}

    def case_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a field's row; or of its token, if its rows have different lengths."""
        return self.fields[name].shape[self.prebatched or name in self.masks :]

    def target_cases(self, fields: Fields, rows: Integers | slice) -> Array:
        """The target of these rows; or of their real tokens, end to end, if it has a value for each."""
        assert self.target is not None
        target: Array = fields[self.target][rows]
        return target[fields[mask][rows]] if (mask := self.masks.get(self.target)) else target

    @property
    def inputs(self) -> list[str]:
        """The fields that a model may predict from."""
        return [name for name in self.fields if name not in (self.target, self.weight, self.fold_field)]

    @property
    def heads(self) -> list[Head]:
        """Each of several targets; none for a single one. Their field is [rows, targets], NaN for a blank."""
        return []

    @property
    def output_width(self) -> int | None:
        """The size of the last axis that the target asks of the network, for `out: auto`."""
        if self.target is None:
            return None
        if self.heads:
            return int(self.heads[-1].outputs.stop)
        if self.classes is not None:
            return 1 if self.task is Task.BINARY else len(self.classes)
        row_shape = self.case_shape(self.target)
        return row_shape[-1] if row_shape else 1

    def decode(self, rows: Array) -> Fields:
        """Rows like those of the field `x`, such as a GAN's samples, as named columns in the data's terms."""
        return {f"x_{place}": values for place, values in enumerate(rows.reshape(len(rows), -1).T, 1)}

    @property
    def output_scale(self) -> tuple[Floats, Floats]:
        """The factor and the offset that put the outputs in their targets' own units. Logits keep theirs."""
        if not self.heads:
            return np.array(self.target_deviation), np.array(self.target_mean)
        widths = [head.outputs.stop - head.outputs.start for head in self.heads]
        factors, offsets = np.repeat([head.encoding.output_scale for head in self.heads], widths, axis=0).T
        return factors, offsets

    def in_own_units(self, outputs: Array) -> Floats:
        factor, offset = self.output_scale
        return outputs.astype(np.float64) * factor + offset

    def probabilities(self, logits: Array) -> Floats:
        """A probability for each of `classes`, along the last axis."""
        scores = logits.astype(np.float64)
        if self.task is Task.BINARY:
            scores = scores.reshape(-1, 1) * [0.0, 1.0]
        weights: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)
        return weights

    def target_meaning(self) -> tuple[object, ...]:
        """What the target's numbers stand for, which the numbers alone do not tell."""
        if self.heads:
            return tuple((head.name, *head.encoding.target_meaning()) for head in self.heads)
        return self.target, self.classes, f"{self.target_mean:.9g}", f"{self.target_deviation:.9g}"

    def describe(self) -> list[FieldSummary]:
        details = {name: f"{spec.dtype} {list(spec.shape)}" for name, spec in self.fields.items()}
        return [
            self._describe_target(name, detail)
            if name == self.target
            else FieldSummary(name, "input", detail)
            for name, detail in details.items()
            if name != self.fold_field
        ]

    def _describe_target(self, name: str, detail: str) -> FieldSummary:
        if self.classes:
            detail = f"{counted(len(self.classes), 'class', 'classes')}: {listed(self.classes)}"
        return FieldSummary(name, "target", detail)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "type": self.type_name, **vars(self)}, default=vars)

    @staticmethod
    def from_json(text: str | bytes) -> "Encoding":
        import pydantic

        try:
            tree = json.loads(text)
            if tree["format"] > FORMAT:
                raise InputError(f"the run's data encoding has format {tree['format']}: upgrade lockgrad")
            return pydantic.TypeAdapter(Encoding.types[tree["type"]]).validate_python(tree)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"the run's data encoding is damaged: {str(error).splitlines()[0]}") from error

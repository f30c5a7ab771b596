"""A run's model with its weights, and passes of new data through it."""

import dataclasses
import filecmp
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lockgrad.core.context import no_grad
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array
from lockgrad.step import Settings, Step
from lockgrad_cli.config import JobConfig, Parallel, load_config
from lockgrad_cli.data import Dialect, Encoding, NewData, Rows, Split, TableEncoding
from lockgrad_cli.distributed.devices import step_settings
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.build import Model
from lockgrad_cli.model.weights import load_weights
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.batches import DataLoader
from lockgrad_cli.train.buckets import longest_first
from lockgrad_cli.train.class_labels import with_ignore_index
from lockgrad_cli.train.datasets import saved_encoding
from lockgrad_cli.train.metrics import positive_class
from lockgrad_cli.train.objectives import build_objective
from lockgrad_cli.train.objectives.base import Objective
from lockgrad_cli.train.validation import Validator

_VALUES_PER_CALL = 1 << 22
_KEYS_READ = (
    *("mode", "threads", "cpu_target", "dtype", "seed", "loss", "data.batch_size"),
    *("data.path", "data.images", "data.labels", "data.validation", "data.positive"),
)


@dataclass(frozen=True)
class TrainedModel:
    """A run's model, ready to use."""

    folder: RunFolder
    config: JobConfig
    encoding: Encoding
    objective: Objective
    weights_path: Path
    dialect: Dialect
    """How new files are written, as far as the overrides say."""
    threshold: float | None = None
    """The probability from which a row is of the positive class. By default the likeliest class wins."""

    @classmethod
    def open(cls, path: Path, *, last: bool = False, overrides: Sequence[str] = ()) -> Self:
        """Load a run's best weights; or its last, if it did not validate or `last` is set."""
        folder = RunFolder.open(path)
        weights_path = folder.weights_path(last=last)
        config, encoding = load_config(folder.config_path, overrides), saved_encoding(folder)
        keys = [override.partition("=")[0].strip() for override in overrides]
        _refuse_training_keys(config, keys)
        with config.blame("data"):
            encoding = config.data.with_positive(encoding)
        with config.blame("loss"):
            encoding = with_ignore_index(encoding, config.loss)
        objective = build_objective(config, encoding)
        load_weights(objective.model, weights_path)
        objective.model.module.eval()
        return cls(folder, config, encoding, objective, weights_path, _given_dialect(config, keys))

    def at_threshold(self, threshold: float | None) -> Self:
        """This model, predicting the positive class wherever it has at least that probability."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"a threshold is a probability from 0 to 1, not {threshold}")
        if threshold is not None and positive_class(self.encoding) is None:
            classes = self.encoding.classes
            found = f"has {len(classes):,}" if classes else "predicts no classes"
            found = "has several targets" if self.encoding.heads else found
            raise InputError(f"a threshold parts two classes, and this model {found}")
        return dataclasses.replace(self, threshold=threshold)

    @property
    def settings(self) -> Settings:
        """The run's mode, on the CPU: this machine may lack the devices that trained it."""
        return step_settings(dataclasses.replace(self.config, device="cpu", parallel=Parallel()))

    @property
    def data_paths(self) -> list[Path]:
        """The files and folders that the run trained and validated on, where its config says they are."""
        return [*_paths_in(self.config.data), *_paths_in(getattr(self.config.data, "validation", None))]

    def trained_on(self, path: Path) -> bool:
        """Whether this is the training data, or a copy of a file of it. Another sheet of it is not."""
        sheet = self.encoding.dialect.sheet if isinstance(self.encoding, TableEncoding) else None
        if sheet and (self.dialect.sheet or sheet).casefold() != sheet.casefold():
            return False
        return any(
            known.exists() and (known.samefile(path) or filecmp.cmp(known, path, shallow=False))
            for known in _paths_in(self.config.data)
        )

    @property
    def predictor(self) -> Model:
        """The network that predicts from rows. A model that makes samples from noise has none."""
        if self.objective.noise:
            raise InputError(f"{self.folder.path} holds a GAN, which predicts nothing; use `trainer sample`")
        return self.objective.predictor

    @property
    def scored_fields(self) -> list[str]:
        """The fields that new data needs in order to be scored: the inputs and the target."""
        return [name for name in self.encoding.fields if name in self.objective.fields]

    def read(self, path: Path, fields: Collection[str], labels: Path | None = None) -> Rows:
        """New data, encoded as the training data was."""
        return self.encoding.read(self.new_data(path, fields, labels))

    def new_data(self, path: Path, fields: Collection[str], labels: Path | None = None) -> NewData:
        if labels is not None and self.encoding.type_name != "idx":
            raise InputError(
                f"--labels goes with IDX pictures, and this run's data is `{self.config.data.type_name}`"
            )
        fields = [name for name in fields if name != self.encoding.fold_field]
        return NewData(path=path, fields=fields, labels=labels, dialect=self.dialect)

    def evaluate(self, split: Split, prebatched: bool) -> dict[str, float]:
        """The metrics that validation would give on these rows."""
        batch_size = None if prebatched else self.config.data.validation_batch_size
        return Validator(
            self.objective, split, self.settings, batch_size, self.config.seed, threshold=self.threshold
        ).run()

    def outputs(self, rows: Rows) -> Iterator[Array]:
        """The model's output for each row, in order, some at a time. It is out of fold if they have folds."""
        split, masks = Split.whole(rows.fields), self.encoding.masks
        if not (isinstance(self.encoding, TableEncoding) and self.encoding.tokens):
            yield from self._outputs(rows, split, {})
            return
        order = longest_first(split, masks.values()).rows
        # A short last batch would be one more shape to compile, so it is filled with copies of a row.
        spare = -len(order) % min(self.config.data.batch_size, len(order))
        filled = Split(rows.fields, np.pad(order, (0, spare), "edge"))
        yield np.concatenate([*self._outputs(rows, filled, masks)])[np.argsort(order)]

    def _outputs(self, rows: Rows, split: Split, masks: Mapping[str, str]) -> Iterator[Array]:
        """The outputs in the split's order. With `masks`, each batch is cut to the length of its bucket."""
        batch_size = None if rows.prebatched else self.config.data.batch_size
        read = {*self.objective.predictor.fields, self.encoding.fold_field}
        fields = [name for name in rows.fields if name in read]
        loader = DataLoader(
            split, fields, dtype=self.config.dtype, batch_size=batch_size, masks=masks, pretrained=bool(masks)
        )

        def forward(**inputs: Tensor) -> dict[str, Tensor]:
            return {"output": self.objective.classes_last(self.apply(loader.batches(inputs)[0].fields))}

        step = Step(forward, self.settings)
        output = step.trace(**loader.example_inputs()[0]).outputs["output"]
        for numbers in loader.sampler.first_epoch(math.ceil(_VALUES_PER_CALL / output.spec.size)):
            with np.errstate(all="ignore"):
                stacked = step.many(loader.inputs(numbers))["output"]
            if not rows.prebatched and stacked.shape[:2] != numbers.shape:
                raise InputError(
                    f"the model gives {list(output.shape)} for a batch, not an output for each row"
                )
            yield stacked.reshape(-1, *stacked.shape[2:])

    def apply(self, fields: dict[str, Tensor]) -> Tensor:
        """The model's output for one batch, without gradients and with validation's random numbers."""
        with no_grad(), keyed(self.config.seed, 0):
            return self.objective.predict_step(fields)["output"]


def _paths_in(section: object) -> list[Path]:
    return [value for value in getattr(section, "__dict__", {}).values() if isinstance(value, Path)]


def _refuse_training_keys(config: JobConfig, keys: Sequence[str]) -> None:
    """Refuse an override of a key that only training reads, since it would be ignored."""
    read = {*_KEYS_READ, *(f"data.{key.name}" for key in dataclasses.fields(Dialect))}
    read |= {"device"} if config.device == "cpu" else set()
    for key in keys:
        if key.partition(".")[0] == "network":
            raise InputError(f"--set {key}: a trained model keeps the network of its weights; leave it out")
        if not any(f"{key}.".startswith(f"{known}.") for known in read):
            raise InputError(f"--set {key} would have no effect on a model that is trained; leave it out")


def _given_dialect(config: JobConfig, keys: Sequence[str]) -> Dialect:
    """The dialect that the overrides set. The run's own describes its training file, not new data."""
    names = [key.name for key in dataclasses.fields(Dialect) if f"data.{key.name}" in keys]
    return Dialect(**{name: getattr(config.data, name, None) for name in names})

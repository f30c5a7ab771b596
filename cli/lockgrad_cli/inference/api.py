"""Using a run from Python."""

import dataclasses
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import listed
from lockgrad_cli.data import Encoding, NewData, Rows
from lockgrad_cli.data.arrays import ArraysEncoding
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.evaluation import evaluate_rows
from lockgrad_cli.inference.predictions import Predictions, predict
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.files import temporary_folder
from lockgrad_cli.runs.sweeps import winning_run


def load_run(path: str | os.PathLike[str], *, last: bool = False) -> "LoadedRun":
    """The model of a run folder: the best one if the run validated, or with `last` the last.

    A sweep's folder stands for its best run.
    """
    run, _ = winning_run(Path(path))
    return LoadedRun(TrainedModel.open(run, last=last))


class LoadedRun:
    """A trained model.

    `data` is a path, as for `trainer predict`, or data in memory: for a `table` run a data frame, a dict
    of columns, a list of records or one record, and for the others a dict of encoded fields, or an array
    if the model reads just one.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    @property
    def classes(self) -> list[str] | None:
        """The classes as the data spells them, in the order of `probabilities`."""
        return self._trained.encoding.classes

    def classes_of(self, target: str) -> list[str] | None:
        """As `classes`, for one of several targets."""
        return {head.name: head.encoding.classes for head in self._trained.encoding.heads}[target]

    def predict(self, data: Any, *, threshold: float | None = None) -> Array:
        """For each row, its class, or the number in the target's own units. Numbered classes are ints.

        With a `threshold`, a row is of the positive class of two if that has at least this probability.
        Several targets give a column each: an array of objects, unless all are of one kind.
        """
        run = self._trained.at_threshold(threshold)
        parts = list(predict(run, self._read(data, run.predictor.fields)))
        columns = [_spelled([part.heads[name] for part in parts]) for name in parts[0].heads]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.stack(columns, axis=1) if columns else _spelled(parts)

    def probabilities(self, data: Any, *, target: str | None = None) -> Array:
        """For each row, the probability of each class. Of several targets, `target` names one."""
        names = [head.name for head in self._trained.encoding.heads]
        if target not in names and (names or target is not None):
            problem = f"give `target` as one of {listed(names)}" if names else "leave `target` out"
            raise InputError(f"this model has {'several targets' if names else 'one target'}; {problem}")
        parts = predict(self._trained, self._read(data, self._trained.predictor.fields))
        parts = parts if target is None else (part.heads[target] for part in parts)
        found = [part.probabilities for part in parts if part.probabilities is not None]
        if not found:
            raise InputError("this model predicts numbers, not classes, so it has no probabilities")
        return np.concatenate(found)

    def evaluate(self, data: Any, *, threshold: float | None = None) -> dict[str, Any]:
        """What `trainer eval --json` gives for data that holds the target. An undefined metric is NaN."""
        run = self._trained.at_threshold(threshold)
        return evaluate_rows(run, self._read(data, run.scored_fields)).describe()

    def _read(self, data: Any, fields: Sequence[str]) -> Rows:
        run = self._trained
        is_path = isinstance(data, str | os.PathLike)
        rows = run.read(Path(data), fields) if is_path else encode_in_memory(run, data, fields)
        for note in rows.notes:
            warnings.warn(note, stacklevel=3)
        return rows


def _spelled(parts: list[Predictions]) -> Array:
    values, classes = np.concatenate([part.values for part in parts]), parts[0].classes
    if classes is None:
        return values
    numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes)
    spelled: Array = np.array(list(map(int, classes)) if numbered else classes)[values]
    return spelled


def encode_in_memory(run: TrainedModel, data: Any, fields: Sequence[str]) -> Rows:
    """Encode data in memory by way of a file, so that it is checked and encoded exactly as files are."""
    with temporary_folder() as folder:
        path = Path(folder, "data.parquet" if run.encoding.type_name == "table" else "data.npz")
        try:
            rows = (_read_table if path.suffix == ".parquet" else _read_arrays)(run, data, fields, path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the data")) from None
    return dataclasses.replace(rows, notes=[note.replace(path.name, "the data") for note in rows.notes])


def _read_table(run: TrainedModel, data: Any, names: Sequence[str], path: Path) -> Rows:
    import pyarrow.parquet

    from lockgrad_cli.inference.frames import arrow_table

    pyarrow.parquet.write_table(arrow_table(data), path)
    return run.read(path, names)


def _read_arrays(run: TrainedModel, data: Any, names: Sequence[str], path: Path) -> Rows:
    if not isinstance(data, Mapping) and len(names) != 1:
        raise InputError(f"this model reads several fields; give a dict of {', '.join(names)}")
    np.savez(path, **(data if isinstance(data, Mapping) else {names[0]: data}))
    shared = {key.name: getattr(run.encoding, key.name) for key in dataclasses.fields(Encoding)}
    return ArraysEncoding(**shared).read(NewData(path=path, fields=names))

"""Training on a table in memory, as `init` and `run` would on its file, and keeping the run in memory."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

from lockgrad.errors import LockgradError
from lockgrad_cli.config import JobConfig, load_config
from lockgrad_cli.data import Table, Task
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.api import encode_in_memory
from lockgrad_cli.inference.frames import arrow_table
from lockgrad_cli.inference.predictions import Predictions, predict
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.init.recipe import render
from lockgrad_cli.init.suggest import suggest
from lockgrad_cli.launcher.run import preflight_new_run
from lockgrad_cli.runs.files import temporary_folder
from lockgrad_cli.runs.folder import source_copy
from lockgrad_cli.runs.summary import Summary
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.run import new_run

_TABLE_NAME = "X.parquet"


@dataclass(frozen=True, eq=False)
class StoredRun:
    """The files of a run folder that `predict` reads, which is all that a pickle holds."""

    files: dict[str, bytes] = dataclasses.field(repr=False)
    summary: Summary
    notes: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files, self.summary, self.notes)

    @functools.cached_property
    def model(self) -> TrainedModel:
        with temporary_folder() as place:
            for name, content in self.files.items():
                Path(place, name).parent.mkdir(exist_ok=True)
                Path(place, name).write_bytes(content)
            return TrainedModel.open(place)

    def predict(self, columns: Mapping[str, Any]) -> list[Predictions]:
        with _as_value_errors():
            return list(
                predict(self.model, encode_in_memory(self.model, columns, self.model.predictor.fields))
            )


def train_on(
    columns: Mapping[str, Any],
    target: str | list[str],
    settings: Mapping[str, Any],
    categorical: Collection[str],
    *,
    holds_classes: bool,
) -> StoredRun:
    """Train the job that `init` suggests for these columns, with `settings` as `--set` would apply them.

    `categorical` names the columns whose type says that they hold categories, even if those are numbers.
    """
    overrides = {key: f"{key}={json.dumps(value, default=_plain)}" for key, value in settings.items()}
    for_init = [text for key, text in overrides.items() if key == "loss" or key.startswith("data.")]
    for_run = [text for key, text in overrides.items() if not key.startswith("data.")]
    with temporary_folder() as place, _as_value_errors(place):
        table, job, observer = Path(place, _TABLE_NAME), Path(place, "model.yaml"), _NoteTaker()
        pyarrow.parquet.write_table(arrow_table(columns), table)
        recipe = suggest(table, target, for_init)
        job.write_text(render(recipe, job), encoding="utf-8")
        config = _with_categories(load_config(job, for_run), categorical)
        if (Task.of(config.loss) is not Task.VALUES) != holds_classes:
            raise InputError(f"this `loss` is for a `{'Regressor' if holds_classes else 'Classifier'}`")
        if config.parallel.devices > 1:
            raise InputError("an estimator trains in its own process; for several devices, use `trainer run`")
        observer.notes += recipe.dataset.notes
        del recipe  # and with it a copy of the data
        run = new_run(
            config, load_data(config), Path(place, "run"), observer, SINGLE_PROCESS, preflight_new_run
        )
        with run.folder as folder:
            run.train(observer, Interrupt())
        kept = [folder.config_path, folder.encoding_path, folder.summary_path, folder.weights_path()]
        kept += [folder.path / source_copy(path) for path in run.trainer.model.sources]
        kept += [folder.frozen_path] if run.trainer.state.frozen else []
        files = {path.relative_to(folder.path).as_posix(): path.read_bytes() for path in kept}
        notes = [_without_paths(note, place) for note in dict.fromkeys(observer.notes)]
        return StoredRun(files, folder.read_summary(), notes)


def _with_categories(config: JobConfig, names: Collection[str]) -> JobConfig:
    """The job with these columns as categories, but for those that have another role already."""
    source = config.data
    assert isinstance(source, Table)
    placed = {*source.ids, *source.exclude, *source.categorical}
    added = [name for name in names if name not in placed and name in (source.features or names)]
    return dataclasses.replace(
        config, data=dataclasses.replace(source, categorical=source.categorical + added)
    )


class _NoteTaker(Observer):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)

    warning = note


def _plain(value: object) -> object:
    """A setting that JSON has no type for: a grid of parameters is often a NumPy array."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


@contextlib.contextmanager
def _as_value_errors(place: Path | None = None) -> Iterator[None]:
    """Raise what scikit-learn and a notebook expect, in place of the errors that end a command."""
    try:
        yield
    except (InputError, LockgradError) as error:
        raise ValueError(_without_paths(str(error), place)) from None
    except InterruptedRunError:
        raise KeyboardInterrupt from None


def _without_paths(text: str, place: Path | None) -> str:
    return (text.replace(f"{place}{os.sep}", "") if place else text).replace(_TABLE_NAME, "the data")

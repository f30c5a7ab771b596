"""Reading the config and the encoding of a format 1 run folder as format 2 would have saved them.

Format 1 saved derived values as if the user had written them. Nothing tells the two apart, so a value that
equals what would be derived counts as derived; the run itself is the same either way.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from lockgrad.errors import ArgumentError
from lockgrad.nn.losses import CrossEntropy
from lockgrad.nn.patterns import matching, path_names
from lockgrad.optim.schedulers.base import RunInfo, Scheduler
from lockgrad_cli.config.derived import scheduled_rate
from lockgrad_cli.config.hints import keys_of
from lockgrad_cli.config.sections import JobConfig
from lockgrad_cli.data import Encoding, Table, TableEncoding
from lockgrad_cli.data.text import Text
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.checkpoints import stored_tensors
from lockgrad_cli.runs.folder import RunFolder


def format_1_folder(config_path: Path) -> RunFolder | None:
    """The run folder of format 1 that has this file as its config, if there is one."""
    folder = RunFolder(config_path.parent)
    if config_path == folder.config_path and folder.summary_path.is_file():
        with contextlib.suppress(InputError):  # The summary.json beside a config may be the user's own.
            return folder if folder.read_summary().format == 1 else None
    return None


def migrated(
    folder: RunFolder, load: Callable[[Sequence[str]], JobConfig], overrides: Sequence[str]
) -> JobConfig:
    """A format 1 run's config, migrated, under the user's overrides. `load` reads it without migration."""
    saved = load([])
    unset = [f"{key}=null" for key in _derived_keys(saved, folder)]
    kept = ["train.even_batches=false"] if saved.train.even_batches is None else []
    if saved.train.metrics is None:
        kept.append("train.metrics=[]")  # Its log goes on with the metrics that it began with.
    if isinstance(saved.data, Table) and saved.data.totals is None:
        kept.append("data.totals=true")  # Format 1 told a row of totals by its label alone.
    if isinstance(saved.loss, CrossEntropy) and saved.loss.axis is None:
        kept.append("loss.axis=-1")  # Also where the shapes allow a class per pixel.
    if isinstance(saved.data, Text):
        kept.append("data.drop_unknown=true")
    with contextlib.suppress(InputError):  # A damaged encoding is for its own reader to report.
        kept += ["data.quotes=true"] * _has_csv_quotes(folder.read_encoding())
    return _with_random_split(load([*unset, *kept, *_no_decay_overrides(saved, folder), *overrides]))


def migrated_encoding(encoding: Encoding, stored: Any) -> Encoding:
    """The encoding that was read from the JSON data `stored`, which may be of either format."""
    if not (isinstance(encoding, TableEncoding) and _has_csv_quotes(stored)):
        return encoding
    return dataclasses.replace(encoding, dialect=dataclasses.replace(encoding.dialect, quotes=True))


def _has_csv_quotes(encoding: Any) -> bool:
    """Whether a stored encoding needs `quotes: true`: format 1 read CSV's quotes with any separator."""
    match encoding:
        case {"dialect": {"separator": str(separator), **others}}:
            return "quotes" not in others and separator not in (",", ";")
    return False


def _derived_keys(saved: JobConfig, folder: RunFolder) -> Iterator[str]:
    if dataclasses.replace(saved.data, shuffle=None) == saved.data:
        yield "data.shuffle"
    if saved.scheduler is None:
        return
    steps = folder.read_summary().total_steps
    per_epoch = steps // saved.train.epochs if saved.train.epochs else _first_epoch_steps(folder)
    run = RunInfo(scheduled_rate(saved), steps, per_epoch or max(steps, 1))
    for key, without in _each_default_unset(saved.scheduler, "scheduler"):
        with contextlib.suppress(ArgumentError):  # With the default, the scheduler is invalid.
            if without.filled(run) == saved.scheduler:
                yield key


def _each_default_unset(scheduler: Any, path: str) -> Iterator[tuple[str, Scheduler]]:
    """Each key that has a value and may be left out, with the scheduler that leaves it out."""
    for name, key in keys_of(scheduler.__class__).items():
        value = getattr(scheduler, name)
        if isinstance(value, Scheduler):
            for inner_key, inner in _each_default_unset(value, f"{path}.{name}"):
                yield inner_key, dataclasses.replace(scheduler, **{name: inner})
        elif value is not None and key.field.default is None:
            yield f"{path}.{name}", dataclasses.replace(scheduler, **{name: None})


def _first_epoch_steps(folder: RunFolder) -> int | None:
    """The steps in an epoch, if the log reaches the second one."""
    with contextlib.suppress(OSError, ValueError), folder.metrics_path.open("rb") as log:
        return next((json.loads(line)["step"] - 1 for line in log if b'"epoch": 2,' in line), None)
    return None


def _no_decay_overrides(saved: JobConfig, folder: RunFolder) -> Iterator[str]:
    """In format 1 a pattern spared only the whole names that it matched, and was free to match none."""
    for key, optimizer in saved.optimizers.items():
        if not optimizer.no_decay or not folder.model_path.exists():
            continue
        names = {name: path_names(name) for name in stored_tensors(folder.model_path)}
        patterns = []
        for pattern in optimizer.no_decay:
            spared = {name for name in names if fnmatchcase(name, pattern)}
            patterns += [pattern] if spared and spared == matching(pattern, names) else sorted(spared)
        yield f"{key}.no_decay={json.dumps(patterns)}"


def _with_random_split(config: JobConfig) -> JobConfig:
    """Format 1 drew every validation share at random, but for a text's, which is its tail."""
    data: Any = config.data
    if not isinstance(data.validation, float) or getattr(data, "split", "tail") is not None:
        return config
    return dataclasses.replace(config, data=dataclasses.replace(data, split="random"))

"""Loading a job's data. A job that fine-tunes an earlier run keeps its encoding and its held-out rows."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad_cli.config import (
    JobConfig,
    NetworkConfig,
    SequentialNetwork,
    load_config,
    to_tree,
)
from lockgrad_cli.config.migration import migrated_encoding
from lockgrad_cli.data import Dataset, Encoding, LoadOptions, Task
from lockgrad_cli.data.encoding import Integers, SavedSplit
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.class_labels import is_balanced, with_label_counts
from lockgrad_cli.train.objectives.own_loss import task_of

_BATCHING_KEYS = ("batch_size", "shuffle", "augment", "buckets")
_FLATTERS = "The earlier run trained on all these rows, so validation flatters the model."
_MAY_FLATTER = "If the earlier run trained on some of these rows, validation flatters the model."


def load_data(
    config: JobConfig, encoding: Encoding | None = None, test_fold: HeldOutFold | None = None
) -> Dataset:
    """The job's data, under the given encoding, or that of the run it starts from, or a new one."""
    data: Any = config.data
    if getattr(data, "split", None) and not (
        isinstance(data.validation, float) or config.draws_folds or test_fold
    ):
        problem = "says how a validation share or folds are drawn, and there are none"
        raise config.error("data.split", f"{problem}; remove it, or set `data.validation` to a share, as 0.2")
    try:
        folder = None if encoding else _initial_run(config.network.init_from)
        earlier = folder and (load_config(folder.config_path, allow_idle=True), saved_encoding(folder))
    except InputError as error:
        raise config.error("network.init_from", str(error)) from None
    if not (folder and earlier):
        return _load(config, encoding, test_fold)
    if test_fold:
        dataset = _load(config, dataclasses.replace(earlier[1], drawn=None, drawn_folds=None), test_fold)
        dataset.notes.append(_MAY_FLATTER)
        return dataset
    return (_fine_tuning_folds if config.draws_folds else _fine_tuning_data)(config, folder, *earlier)


def data_key(config: JobConfig) -> str:
    """A key that two configs share if they load the same dataset."""
    source = {key: value for key, value in to_tree(config.data).items() if key not in _BATCHING_KEYS}
    network = config.network
    asked = network.init_from, network.folds, _named_inputs(network), config.has_own_loss and network
    labels = Task.of(config.loss), getattr(config.loss, "ignore_index", None), is_balanced(config.loss)
    return repr((source, labels, config.dtype, config.seed, asked))


def _named_inputs(network: NetworkConfig) -> list[str] | None:
    """The fields besides `x` that a network's config names. None for a type that reads all there are."""
    if not isinstance(network, SequentialNetwork):
        return None if network.reads_all_fields else []
    keys = list(_text_keys(to_tree(network.layers)))
    layers = {value for key, value in keys if key == "name"}
    return sorted({value for key, value in keys if key in ("input", "with")} - layers - {"x"})


def _text_keys(tree: Any) -> Iterator[tuple[object, str]]:
    """Each key whose value is text, at any depth, with that value."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict | list):
            yield from _text_keys(value)


class DatasetCache:
    """Holds the dataset that was last asked for, and no other, since each may fill much of the memory."""

    def __init__(self) -> None:
        self._held: dict[str, Dataset] = {}

    def of(self, config: JobConfig) -> Dataset:
        key = data_key(config)
        if key not in self._held:
            self._held.clear()
            self._held[key] = load_data(config)
        return self._held[key]


def saved_encoding(folder: RunFolder) -> Encoding:
    try:
        text = folder.encoding_path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {folder.encoding_path}: {error.strerror}") from error
    return migrated_encoding(Encoding.from_json(text), json.loads(text))


def _initial_run(path: Path | None) -> RunFolder | None:
    """The run that `init_from` names, by its folder or by a file of weights or a checkpoint in it."""
    if path is None or not path.exists():
        return None
    if path.is_dir():
        return RunFolder.open(path)
    for folder in map(RunFolder, path.resolve().parents[:2]):
        holds_it = path.resolve().parent in (folder.path, folder.checkpoints.path)
        if holds_it and folder.summary_path.is_file() and folder.encoding_path.is_file():
            return RunFolder.open(folder.path)
    return None


def _load(config: JobConfig, encoding: Encoding | None, test_fold: HeldOutFold | None = None) -> Dataset:
    if not config.has_own_loss:
        return _load_for(Task.of(config.loss), config, encoding, test_fold)
    # No loss key tells what the target is, so it is classes if both the data and the model allow that.
    try:
        dataset = _load_for(Task.CLASSES, config, encoding, test_fold)
    except InputError:
        return _load_for(Task.VALUES, config, encoding, test_fold)
    if (task := task_of(config, dataset.encoding)) is Task.CLASSES:
        return dataset
    del dataset  # It may fill much of the memory.
    return _load_for(task, config, encoding, test_fold)


def _load_for(
    task: Task, config: JobConfig, encoding: Encoding | None, test_fold: HeldOutFold | None
) -> Dataset:
    data: Any = config.data
    seed, kept = config.seed, _kept_random_share(encoding) if _has_share(data) else None
    if kept:
        data, seed = dataclasses.replace(data, split="random", validation=kept.share), kept.seed
    with config.blame("data"):
        loading = LoadOptions(
            task=task,
            own_loss=config.has_own_loss,
            dtype=config.dtype,
            seed=seed,
            encoding=encoding,
            folds=config.network.folds,
            test_fold=test_fold,
            inputs=_named_inputs(config.network),
        )
        dataset: Dataset = data.load(loading)
    with config.blame("loss"):
        dataset = with_label_counts(dataset, config.loss)
    with config.blame("data"):
        dataset = dataclasses.replace(dataset, encoding=data.with_positive(dataset.encoding))
    if kept:
        return dataclasses.replace(dataset, encoding=dataclasses.replace(dataset.encoding, drawn=kept))
    return dataset


def _has_share(data: Any) -> bool:
    """Whether the source picks a share of its files' rows for validation. A text always gives its tail."""
    return isinstance(data.validation, float) and hasattr(data, "split") and bool(_paths(data))


def _paths(data: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(data).items() if isinstance(value, Path)}


def _kept_random_share(encoding: Encoding | None) -> SavedSplit | None:
    """The `random` validation share that a run took over from an earlier one. It has no row hashes."""
    return encoding.drawn if encoding and encoding.drawn and encoding.drawn.by_position else None


def _fine_tuning_data(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset:
    """The data under an earlier run's encoding, with validation rows that the run did not train on."""
    new: Any = config.data
    old: Any = earlier.data
    kept = _kept_random_share(encoding)
    plain = dataclasses.replace(encoding, drawn=None) if kept else encoding
    if not _has_share(new) or getattr(new, "target", None) != getattr(old, "target", None):
        return _load(config, plain)
    split = "random" if kept else getattr(old, "split", None) or "stratified"
    if _has_share(old) and plain.drawn and split == (new.split or "stratified"):
        return _load(config, plain)  # The source knows that run's rows by their hashes.

    before = _same_data(config, folder, earlier, encoding)
    if before is None or before.held_out_records is None or encoding.folds > 1:
        if new.split is None and _has_share(old) and _paths(new) == _paths(old):
            raise config.error(
                "data.validation",
                f"may hold out rows that {folder.path} trained on, since the data has changed; validate on "
                "another file, or set `data.split: stratified` if that run saw none of these rows",
            )
        dataset = _load(config, plain)
        dataset.notes.append(_FLATTERS if before else _MAY_FLATTER)
        return dataset

    if split == "random" and new.split in (None, "random"):
        seed, share = (kept.seed, kept.share) if kept else (earlier.seed, old.validation)
        drawn = SavedSplit(seed=seed, share=min(share, new.validation), by_position=True)
        dataset = _load(config, dataclasses.replace(encoding, drawn=drawn))
        dataset.notes.append("Held out only rows that the earlier run held out, by its `random` split.")
    else:
        dataset = _load(config, plain)
    assert dataset.held_out_records is not None
    if not np.isin(dataset.held_out_records, before.held_out_records).all():
        raise config.error(
            "data.validation",
            f"would hold out rows that {folder.path} trained on; validate on another file, or as that run "
            f"did: `data.split: {json.dumps(to_tree(split))}`, `data.validation: {old.validation}`",
        )
    return dataset


def _fine_tuning_folds(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset:
    """The data under an earlier run's encoding, in folds that the same members held out in that run."""
    new: Any = config.data
    old: Any = earlier.data
    dataset = _load(config, encoding)
    split, old_split = (getattr(data, "split", None) or "stratified" for data in (new, old))
    if getattr(new, "target", None) != getattr(old, "target", None):
        return dataset
    has_kept = encoding.drawn_folds and encoding.drawn_folds == dataset.encoding.drawn_folds
    if has_kept and split == old_split != "random":
        return dataset  # The source knows that run's rows by their hashes.
    before = _same_data(config, folder, earlier, encoding)
    if before is None or encoding.fold_field is None:
        dataset.notes.append(_FLATTERS if before and before.held_out_records is None else _MAY_FLATTER)
    elif not np.array_equal(_folds_of(dataset), _folds_of(before)):
        raise config.error(
            "data.split",
            f"would have members hold out rows that they trained on in {folder.path}; validate on another "
            f"file, or keep that run's count of folds and `data.split: {json.dumps(to_tree(old_split))}`",
        )
    return dataset


def _folds_of(dataset: Dataset) -> Integers:
    assert dataset.encoding.fold_field is not None
    return dataset.training.fields[dataset.encoding.fold_field]


def _same_data(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset | None:
    """The earlier run's dataset, if the job's files still give it."""
    if config.data.type_name == earlier.data.type_name:
        with contextlib.suppress(InputError):  # Files that it cannot read are not the ones that it read.
            data = dataclasses.replace(earlier.data, **_paths(config.data))
            dataset = _load(dataclasses.replace(earlier, data=data), encoding)
            return dataset if dataset.fingerprint == folder.read_summary().data_fingerprint else None
    return None

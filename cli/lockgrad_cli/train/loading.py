"""Calling a job's data source with what the rest of its config asks of the data."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lockgrad.errors import ArgumentError
from lockgrad_cli.config import JobConfig, NetworkConfig, PretrainedNetwork, SequentialNetwork, to_tree
from lockgrad_cli.data import Dataset, Encoding, LoadOptions, Task
from lockgrad_cli.data.encoding import SavedSplit
from lockgrad_cli.data.model_files import ModelFiles
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.errors import InputError
from lockgrad_cli.train.class_labels import with_label_counts
from lockgrad_cli.train.objectives.own_loss import task_of


def load_source(
    config: JobConfig, encoding: Encoding | None, test_fold: HeldOutFold | None = None
) -> Dataset:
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
    seed, kept = config.seed, kept_random_share(encoding) if has_share(data) else None
    if kept:
        data, seed = dataclasses.replace(data, split="random", validation=kept.share), kept.seed
    with config.blame("network"):
        pretrained = _pretrained_files(config, encoding)
    with config.blame("data"):
        loading = LoadOptions(
            task=task,
            own_loss=config.has_own_loss,
            dtype=config.dtype,
            seed=seed,
            encoding=encoding,
            folds=config.network.folds,
            test_fold=test_fold,
            inputs=named_inputs(config.network),
            pretrained=pretrained,
        )
        dataset: Dataset = data.load(loading)
    with config.blame("loss"):
        dataset = with_label_counts(dataset, config.loss)
    with config.blame("data"):
        dataset = dataclasses.replace(dataset, encoding=data.with_positive(dataset.encoding))
    if kept:
        return dataclasses.replace(dataset, encoding=dataclasses.replace(dataset.encoding, drawn=kept))
    return dataset


def _pretrained_files(config: JobConfig, encoding: Encoding | None) -> ModelFiles | None:
    """The files of the network's pretrained model. An earlier run has its own copy of them."""
    if not isinstance(network := config.network, PretrainedNetwork):
        return None
    from lockgrad_cli.model.hub import model_files
    from lockgrad_cli.model.pretrained import check_source

    files = encoding.pretrained if encoding else model_files(str(network.model), network.revision)
    if files is None or files.name != network.model:
        earlier = files.name if files else "no pretrained model"
        raise ArgumentError("model", f"is {network.model}, and the earlier run began from {earlier}")
    check_source(files, config.data.type_name)
    return files


def has_share(data: Any) -> bool:
    """Whether the source picks a share of its files' rows for validation. A text always gives its tail."""
    return isinstance(data.validation, float) and hasattr(data, "split") and bool(source_paths(data))


def source_paths(data: Any) -> dict[str, Any]:
    """The keys of a source that name its files, with their values."""
    return {key: value for key, value in vars(data).items() if isinstance(value, Path)}


def kept_random_share(encoding: Encoding | None) -> SavedSplit | None:
    """The `random` validation share that a run took over from an earlier one. It has no row hashes."""
    return encoding.drawn if encoding and encoding.drawn and encoding.drawn.by_position else None


def named_inputs(network: NetworkConfig) -> list[str] | None:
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

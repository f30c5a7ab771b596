"""A job's dataset: loading it under the right encoding, and sharing it among jobs that load the same."""

import dataclasses
import json
from typing import Any

from lockgrad_cli.config import JobConfig, PretrainedNetwork, load_config, to_tree
from lockgrad_cli.config.migration import migrated_encoding
from lockgrad_cli.data import Dataset, Encoding, Task
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.class_labels import is_balanced
from lockgrad_cli.train.fine_tuning import (
    MAY_FLATTER,
    check_same_revision,
    fine_tuning_data,
    fine_tuning_folds,
    initial_run,
)
from lockgrad_cli.train.loading import load_source, named_inputs

_BATCHING_KEYS = ("batch_size", "shuffle", "augment", "buckets")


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
        folder = None if encoding else initial_run(config.network.init_from)
        earlier = folder and (load_config(folder.config_path, allow_idle=True), saved_encoding(folder))
    except InputError as error:
        raise config.error("network.init_from", str(error)) from None
    if not (folder and earlier):
        return load_source(config, encoding, test_fold)
    check_same_revision(config, *earlier)
    if test_fold:
        dataset = load_source(
            config, dataclasses.replace(earlier[1], drawn=None, drawn_folds=None), test_fold
        )
        dataset.notes.append(MAY_FLATTER)
        return dataset
    return (fine_tuning_folds if config.draws_folds else fine_tuning_data)(config, folder, *earlier)


def data_key(config: JobConfig) -> str:
    """A key that two configs share if they load the same dataset."""
    source = {key: value for key, value in to_tree(config.data).items() if key not in _BATCHING_KEYS}
    network = config.network
    asked = network.init_from, network.folds, named_inputs(network), config.has_own_loss and network
    labels = Task.of(config.loss), getattr(config.loss, "ignore_index", None), is_balanced(config.loss)
    pretrained = isinstance(network, PretrainedNetwork) and (network.model, network.revision)
    return repr((source, labels, config.dtype, config.seed, asked, pretrained))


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

"""Data under `init_from`: the earlier run's encoding, and no validation row that it trained on."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad_cli.config import JobConfig, PretrainedNetwork, to_tree
from lockgrad_cli.data import Dataset, Encoding
from lockgrad_cli.data.encoding import Integers, SavedSplit
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.weights import run_holding
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.loading import has_share, kept_random_share, load_source, source_paths

_FLATTERS = "The earlier run trained on all these rows, so validation flatters the model."
MAY_FLATTER = "If the earlier run trained on some of these rows, validation flatters the model."


def initial_run(path: Path | None) -> RunFolder | None:
    """The run that `init_from` names, by its folder or by a file of weights or a checkpoint in it."""
    if path is None or not path.exists():
        return None
    if path.is_dir():
        return RunFolder.open(path)
    folder = run_holding(path)
    return folder and RunFolder.open(folder.path)


def check_same_revision(config: JobConfig, earlier: JobConfig, encoding: Encoding) -> None:
    """Refuse another revision of the pretrained model: the earlier run gives all its files and weights."""
    new, old, files = config.network, earlier.network, encoding.pretrained
    if not (isinstance(new, PretrainedNetwork) and isinstance(old, PretrainedNetwork) and files):
        return
    if new.model == old.model and new.revision not in (None, old.revision, files.revision):
        began = f"the commit {files.revision}" if files.revision else "a folder"
        problem = f"is `{new.revision}`, and the run of `init_from` began from {began}"
        raise config.error("network.revision", f"{problem}; remove one of the two keys")


def fine_tuning_data(config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding) -> Dataset:
    """The data under an earlier run's encoding, with validation rows that the run did not train on."""
    new: Any = config.data
    old: Any = earlier.data
    kept = kept_random_share(encoding)
    plain = dataclasses.replace(encoding, drawn=None) if kept else encoding
    if not has_share(new) or getattr(new, "target", None) != getattr(old, "target", None):
        return load_source(config, plain)
    split = "random" if kept else getattr(old, "split", None) or "stratified"
    if has_share(old) and plain.drawn and split == (new.split or "stratified"):
        return load_source(config, plain)  # The source knows that run's rows by their hashes.

    before = _same_data(config, folder, earlier, encoding)
    if before is None or before.held_out_records is None or encoding.folds > 1:
        if new.split is None and has_share(old) and source_paths(new) == source_paths(old):
            raise config.error(
                "data.validation",
                f"may hold out rows that {folder.path} trained on, since the data has changed; validate on "
                "another file, or set `data.split: stratified` if that run saw none of these rows",
            )
        dataset = load_source(config, plain)
        dataset.notes.append(_FLATTERS if before else MAY_FLATTER)
        return dataset

    if split == "random" and new.split in (None, "random"):
        seed, share = (kept.seed, kept.share) if kept else (earlier.seed, old.validation)
        drawn = SavedSplit(seed=seed, share=min(share, new.validation), by_position=True)
        dataset = load_source(config, dataclasses.replace(encoding, drawn=drawn))
        dataset.notes.append("Held out only rows that the earlier run held out, by its `random` split.")
    else:
        dataset = load_source(config, plain)
    assert dataset.held_out_records is not None
    if not np.isin(dataset.held_out_records, before.held_out_records).all():
        raise config.error(
            "data.validation",
            f"would hold out rows that {folder.path} trained on; validate on another file, or as that run "
            f"did: `data.split: {json.dumps(to_tree(split))}`, `data.validation: {old.validation}`",
        )
    return dataset


def fine_tuning_folds(
    config: JobConfig, folder: RunFolder, earlier: JobConfig, encoding: Encoding
) -> Dataset:
    """The data under an earlier run's encoding, in folds that the same members held out in that run."""
    new: Any = config.data
    old: Any = earlier.data
    dataset = load_source(config, encoding)
    split, old_split = (getattr(data, "split", None) or "stratified" for data in (new, old))
    if getattr(new, "target", None) != getattr(old, "target", None):
        return dataset
    has_kept = encoding.drawn_folds and encoding.drawn_folds == dataset.encoding.drawn_folds
    if has_kept and split == old_split != "random":
        return dataset  # The source knows that run's rows by their hashes.
    before = _same_data(config, folder, earlier, encoding)
    if before is None or encoding.fold_field is None:
        dataset.notes.append(_FLATTERS if before and before.held_out_records is None else MAY_FLATTER)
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
            data = dataclasses.replace(earlier.data, **source_paths(config.data))
            dataset = load_source(dataclasses.replace(earlier, data=data), encoding)
            return dataset if dataset.fingerprint == folder.read_summary().data_fingerprint else None
    return None

"""`trainer init --data`: look at the user's data, and suggest a job that suits it."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.messages import listed, quoted
from lockgrad_cli.config import parse_config
from lockgrad_cli.data import Arrays, Encoding, Idx, Images, Messages, Table, Task, Text
from lockgrad_cli.data.arrays import read_fields
from lockgrad_cli.data.decoding import read_text
from lockgrad_cli.data.encoding import Array
from lockgrad_cli.data.files import entries, first_bytes
from lockgrad_cli.data.idx import read_idx
from lockgrad_cli.data.images import find_pictures
from lockgrad_cli.data.messages import holds_messages
from lockgrad_cli.data.sequences import holds_sequences
from lockgrad_cli.errors import InputError
from lockgrad_cli.init import networks
from lockgrad_cli.init.recipe import Commented, Recipe, UserChoices

TEXT_SUFFIXES = {".txt", ".text", ".md"}
VALIDATION_FOLDERS = ("val", "valid", "validation", "test")
USUAL_TARGETS = ("y", "label", "labels", "target")
SAMPLE_ROWS = 2000
MOST_NUMBERED_CLASSES = 1000
MOST_PLACE_CLASSES = 64
MOST_TOKEN_IDS = 1_000_000


def suggest(
    path: Path, target: str | list[str] | None, overrides: Sequence[str] = (), pretrained: str | None = None
) -> Recipe:
    """A job for this data, which is loaded as the job will load it, so that any fault is refused now."""
    keys = [override.partition("=")[0].strip() for override in overrides]
    if others := [key for key in keys if key != "loss" and not key.startswith("data.")]:
        raise InputError(
            f"--set here takes `loss` and the `data.` keys; edit the config to change `{others[0]}`"
        )
    data_keys = {key.split(".")[1] for key in keys if key != "loss"}
    data = _data_keys(path, target)
    # A split needs a share, or the folds of a table's ensemble.
    share = {"validation": 0.2} if "split" in data_keys and data["type"] != "table" else {}
    if isinstance(target, list) and data["type"] != "table":
        raise InputError(f"{path}: only a table can have several targets; give --target once")
    stub = {"data": data | share, "network": {"layers": ["relu"]}, "loss": "mse"}
    config = parse_config(stub, Path.cwd(), overrides)
    loss = config.loss if "loss" in keys else None
    choices = UserChoices(data_keys, loss.type_name, Task.of(loss)) if loss else UserChoices(data_keys)
    if pretrained:
        from lockgrad_cli.init.pretrained.suggest import for_pretrained

        return for_pretrained(pretrained, config.data, choices)
    match config.data:
        case Table():
            from lockgrad_cli.init.table import for_table

            return for_table(config.data, choices)
        case Arrays():
            return for_arrays(config.data, choices)
        case Images() | Idx():
            return for_pictures(config.data, choices)
        case Messages():
            advice = "name one, as in --pretrained HuggingFaceTB/SmolLM2-135M-Instruct"
            raise InputError(f"{path}: holds conversations, which are for a pretrained chat model; {advice}")
        case Text():
            return for_text(config.data, choices)
    raise InputError(f"`{config.data.type_name}` data comes from no file; start from an example instead")


def _data_keys(path: Path, target: str | list[str] | None) -> dict[str, Any]:
    if path.is_dir() and not any(entry.suffix.lower() == ".npy" for entry in entries(path)):
        return {"type": "images", **_picture_folders(path)}
    start = b"" if path.is_dir() else first_bytes(path, 3)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if path.is_dir() or suffixes & {".npz", ".npy"}:
        return {"type": "arrays", "path": str(path), "target": target}
    if isinstance(target, str) and holds_sequences(path, target):
        return {"type": "arrays", "path": str(path), "target": target}
    if start == b"\0\0\x08":
        if target is None:
            raise InputError(f"{path}: IDX pictures hold no labels; give their file with --target")
        return {"type": "idx", "images": str(path), "labels": target}
    if target is None and holds_messages(path):
        return {"type": "messages", "path": str(path)}
    if target is None and suffixes & TEXT_SUFFIXES:
        return {"type": "text", "path": str(path)}
    return {"type": "table", "path": str(path), "target": target}


def _picture_folders(path: Path) -> dict[str, Any]:
    """The `path` and `validation` of a folder of pictures, which may be split into `train` and `test`."""
    folders = {entry.name.lower(): str(entry) for entry in entries(path) if entry.is_dir()}
    if "train" not in folders or not set(folders) <= {"train", *VALIDATION_FOLDERS}:
        return {"path": str(path)}
    labelled = [
        folders[name]
        for name in VALIDATION_FOLDERS
        if name in folders and any(entry.is_dir() for entry in entries(Path(folders[name])))
    ]
    return {"path": folders["train"], "validation": {"path": labelled[0]} if labelled else None}


def for_pictures(source: Images | Idx, choices: UserChoices) -> Recipe:
    path = source.path if isinstance(source, Images) else source.images
    rows = len(find_pictures(path, []) if isinstance(source, Images) else read_idx(source.labels or path))
    source = choices.sized(source, rows, 32 if rows < 5000 else 64)
    dataset = choices.load(source)
    _, height, width = dataset.encoding.fields["x"].shape
    if isinstance(source, Images):
        source = dataclasses.replace(source, size=height if height == width else [height, width])
    return Recipe(
        title=f"Sort the pictures of {quoted(path.name)} into their classes.",
        source=source,
        dataset=dataset,
        network={"layers": networks.convolutional(height, width)},
        loss=choices.loss,
        optimizer={"type": "adamw", "learning_rate": 0.002},
        steps=3000,
        most_epochs=60 if rows < 200 else 30,
        data_comments={"size": "each picture is scaled and cropped to this"},
    )


def for_text(source: Text, choices: UserChoices) -> Recipe:
    length = len(read_text(source.path, source.encoding, []))
    is_long = length >= 300_000
    if "context" not in choices.data_keys:
        source = dataclasses.replace(source, context=64 if is_long else max(min(32, length // 8), 1))
    source = choices.sized(source, length // source.context, batch_size=16)
    return Recipe(
        title=f"Write text like that of {quoted(source.path.name)}, a character at a time.",
        source=source,
        dataset=choices.load(source),
        network={"layers": networks.transformer(128, 4) if is_long else networks.transformer(64, 2)},
        loss=choices.loss,
        optimizer={
            "type": "adamw",
            "learning_rate": 0.002 if is_long else 0.005,
            "grad_clip": {"type": "global_norm", "clip_norm": 1.0},
        },
        steps=1500,
        most_epochs=20,
        data_comments={
            "context": "the characters that the model sees at once",
            "validation": "the end of the text",
        },
    )


def for_arrays(source: Arrays, choices: UserChoices) -> Recipe:
    if source.prebatched:
        raise InputError("a network for prebatched data cannot be guessed; start from an example instead")
    arrays, lists = read_fields(source.path, source.target)
    target = source.target or next((name for name in USUAL_TARGETS if name in arrays), None)
    if target is None:
        raise InputError(
            f"{source.path}: say which field to predict with --target; it has {listed(arrays, 30)}"
        )
    labels = np.atleast_1d(arrays.get(target, np.zeros(0)))
    by_pixel = _labels_pixels(labels, arrays.get("x"))
    by_token = target in source.token_rule.masks(arrays, lists, target, str(source.path))
    holds_classes = _places_hold_classes(labels) if by_pixel or by_token else _holds_classes(labels)
    source = choices.sized(dataclasses.replace(source, target=target), len(labels))
    dataset = choices.load(source, holds_classes)
    masks = dataset.encoding.masks
    fields = {name: x for name, x in dataset.training.fields.items() if name not in (target, *masks.values())}
    if not fields:
        raise InputError(f"{source.path}: has no field to learn from, but for the target {quoted(target)}")
    if target in masks:
        fields = {name: fields[name] for name in fields if masks.get(name) == masks[target]}
    fields = {"x": fields["x"]} if "x" in fields else fields
    vocabularies = {name: int(array.max()) + 1 for name, array in fields.items() if _holds_ids(array)}
    if target in masks:
        layers = [*_token_layers(*next(iter(fields.items()))), networks.OUTPUT]
    elif by_pixel and dataset.encoding.task is Task.CLASSES:
        one_channel = [{"type": "reshape", "shape": [1, *labels.shape[1:]]}] if fields["x"].ndim == 3 else []
        layers = [*one_channel, *networks.unet(*labels.shape[1:])]
    else:
        layers = _layers_for(fields, vocabularies, masks, len(labels))
        if labels.ndim > 2:
            row = labels.shape[1:]
            layers[-1:] = [{"type": "linear", "out": math.prod(row)}, {"type": "reshape", "shape": list(row)}]
    return Recipe(
        title=f"Predict {quoted(target)} from the other arrays of {quoted(source.path.name)}.",
        source=source,
        dataset=dataset,
        network={"layers": layers},
        loss=choices.loss,
        optimizer=networks.dense_optimizer(vocabularies),
        steps=3000,
        most_epochs=10 if vocabularies else 60,
    )


def _holds_classes(target: Array) -> bool:
    if target.size == 0 or target.dtype.kind not in "fiub":
        return True
    if target.ndim == 2 and target.dtype.kind == "f":  # one-hot rows
        first = target[:SAMPLE_ROWS]
        return target.shape[1] > 1 and bool(np.isin(first, (0, 1)).all() and (first.sum(axis=1) == 1).all())
    most = min(MOST_NUMBERED_CLASSES, len(target) / 2)
    if target.ndim != 1 or not 0 <= target.min() <= target.max() < most:
        return False
    return target.dtype.kind != "f" or (target.max() < 12 and bool((target % 1 == 0).all()))


def _labels_pixels(target: Array, x: Array | None) -> bool:
    return x is not None and target.ndim == 3 and x.ndim in (3, 4) and x.shape[-2:] == target.shape[1:]


def _places_hold_classes(target: Array) -> bool:
    """Whether a target for each pixel or token holds classes. Grey levels and counts take more values."""
    if target.dtype.kind not in "iub":
        return target.dtype.kind != "f"
    values = np.unique(target[:SAMPLE_ROWS])
    values = values[values != Encoding.ignore_index]
    return len(values) <= MOST_PLACE_CLASSES and bool(
        ((values >= 0) & (values < MOST_NUMBERED_CLASSES)).all()
    )


def _holds_ids(array: Array) -> bool:
    return array.ndim == 1 and array.dtype.kind == "i" and 0 <= array.min() <= array.max() < 10 * len(array)


def _token_layers(name: str, tokens: Array, number: int = 1) -> list[Any]:
    are_ids = (
        tokens.ndim == 2 and tokens.dtype.kind in "iu" and 0 <= tokens.min() <= tokens.max() < MOST_TOKEN_IDS
    )
    return networks.recurrent(
        name, number, int(tokens.max()) + 1 if are_ids else None, math.prod(tokens.shape[2:])
    )


def _layers_for(
    fields: dict[str, Array], vocabularies: dict[str, int], sequences: Collection[str], rows: int
) -> list[Any]:
    others = [name for name in fields if name not in vocabularies]
    scaling = []
    if any(
        not 0.1 < np.abs(fields[name][:SAMPLE_ROWS]).max() < 20 for name in others if name not in sequences
    ):
        scaling = [Commented("batch_norm", "standardizes the inputs, which are far from that")]
    if list(fields) == ["x"] and not sequences and fields["x"].ndim == 4 and fields["x"].shape[1] <= 4:
        return [*scaling, *networks.convolutional(*fields["x"].shape[2:])]
    if others == ["x"] and not vocabularies and "x" not in sequences:
        layers: list[Any] = [] if fields["x"].ndim == 2 else ["flatten"]
    else:
        flat = {f"flat_{number}": name for number, name in enumerate(others, 1)}
        layers = []
        for number, (name, field) in enumerate(flat.items(), 1):
            if field in sequences:
                layers += [*_token_layers(field, fields[field], number), {"type": "pool", "name": name}]
            else:
                layers.append({"type": "flatten", "name": name, "input": field})
        layers += networks.inputs(vocabularies, list(flat))
    return [*layers, *scaling, *networks.dense(rows, after_embeddings=bool(vocabularies)), networks.OUTPUT]

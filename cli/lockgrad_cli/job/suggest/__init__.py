"""`trainer init --data`: look at the user's data, and write a config that suits it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lockgrad_cli.config import parse_config
from lockgrad_cli.data import Arrays, Idx, Images, Table, Text
from lockgrad_cli.data.files import entries, first_bytes
from lockgrad_cli.errors import InputError
from lockgrad_cli.job.suggest.document import render
from lockgrad_cli.job.suggest.recipe import Recipe, Wishes
from lockgrad_cli.job.suggest.sources import for_arrays, for_pictures, for_text

__all__ = ["Recipe", "render", "suggest"]

TEXT_SUFFIXES = {".txt", ".text", ".md"}
VALIDATION_FOLDERS = ("val", "valid", "validation", "test")


def suggest(path: Path, target: str | None, overrides: Sequence[str] = ()) -> Recipe:
    """The data is loaded as the job will load it, so whatever is wrong with it is refused now."""
    keys = [override.partition("=")[0].strip() for override in overrides]
    if others := [key for key in keys if key != "loss" and not key.startswith("data.")]:
        raise InputError(
            f"--set here takes `loss` and the `data.` keys; edit the config to change `{others[0]}`"
        )
    stub = {"data": _data_keys(path, target), "network": {"layers": ["relu"]}, "loss": "mse"}
    if any(key.split(".")[:2] == ["data", "split"] for key in keys):
        stub["data"] = _data_keys(path, target) | {"validation": 0.2}  # a split needs a share
    config = parse_config(stub, Path.cwd(), overrides)
    wishes = Wishes(
        config.loss if "loss" in keys else None, {key.split(".")[1] for key in keys if key != "loss"}
    )
    match config.data:
        case Table():
            from lockgrad_cli.job.suggest.table import for_table

            return for_table(config.data, wishes)
        case Arrays():
            return for_arrays(config.data, wishes)
        case Images() | Idx():
            return for_pictures(config.data, wishes)
        case Text():
            return for_text(config.data, wishes)
    raise InputError(f"`{config.data.type_name}` data comes from no file; start from an example instead")


def _data_keys(path: Path, target: str | None) -> dict[str, Any]:
    if path.is_dir() and not any(entry.suffix.lower() == ".npy" for entry in entries(path)):
        return {"type": "images", **_picture_folders(path)}
    start = b"" if path.is_dir() else first_bytes(path, 3)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if path.is_dir() or suffixes & {".npz", ".npy"}:
        return {"type": "arrays", "path": str(path), "target": target}
    if start == b"\0\0\x08":
        if target is None:
            raise InputError(f"{path}: IDX pictures hold no labels; give their file with --target")
        return {"type": "idx", "images": str(path), "labels": target}
    if target is None and suffixes & TEXT_SUFFIXES:
        return {"type": "text", "path": str(path)}
    return {"type": "table", "path": str(path), "target": target}


def _picture_folders(path: Path) -> dict[str, Any]:
    """A data set that is already split has a folder called `train`, which is no class."""
    folders = {entry.name.lower(): str(entry) for entry in entries(path) if entry.is_dir()}
    if "train" not in folders or not set(folders) <= {"train", *VALIDATION_FOLDERS}:
        return {"path": str(path)}
    labelled = [
        folders[name]
        for name in VALIDATION_FOLDERS
        if name in folders and any(entry.is_dir() for entry in entries(Path(folders[name])))
    ]
    return {"path": folders["train"], "validation": {"path": labelled[0]} if labelled else None}

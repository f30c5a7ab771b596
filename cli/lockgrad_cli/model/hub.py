"""Finding a pretrained model's files: in a folder, or by name through huggingface_hub and its cache."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from lockgrad.errors import ArgumentError
from lockgrad_cli.data.model_files import ModelFiles

TOKENIZER = "tokenizer.json"
DESCRIPTIONS = (
    *("config.json", "generation_config.json", "preprocessor_config.json"),
    *(TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
)
VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "added_tokens.json")
"""What older models have in place of a `tokenizer.json`."""
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def model_files(model: str, revision: str | None = None) -> ModelFiles:
    """All that describes a model. Its weights are not fetched."""
    folder = _fetch(model, revision, DESCRIPTIONS)
    commit = None if Path(model).is_dir() else folder.name
    names: Sequence[str] = DESCRIPTIONS
    if not (folder / "config.json").is_file():
        raise ArgumentError("model", f"{model} has no config.json, so it is not in transformers' format")
    if not (folder / TOKENIZER).is_file() and not (folder / "preprocessor_config.json").is_file():
        names = DESCRIPTIONS + VOCABULARIES
        _fetch(model, commit, VOCABULARIES)
    return ModelFiles(
        model, commit, {name: _text(folder / name) for name in names if (folder / name).is_file()}
    )


def weight_paths(files: ModelFiles) -> list[Path]:
    """The model's safetensors files, which are downloaded if the cache lacks them."""
    folder = _fetch(files.name, files.revision, (WEIGHTS, INDEX))
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if not (folder / INDEX).is_file():
        problem = f"{files.name} has no {WEIGHTS}; weights in other formats are pickles, which can run code"
        raise ArgumentError("model", problem)
    shards = tuple(sorted(set(json.loads(_text(folder / INDEX))["weight_map"].values())))
    _fetch(files.name, files.revision, shards)
    return [folder / shard for shard in shards]


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        raise ArgumentError("model", f"cannot read {path}: {error}") from None


def _fetch(model: str, revision: str | None, names: tuple[str, ...]) -> Path:
    """The folder that has those of these files that the model has."""
    return Path(model) if Path(model).is_dir() else _download(model, revision, names)


@functools.cache
def _download(model: str, revision: str | None, names: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, revision=revision, allow_patterns=list(names)))

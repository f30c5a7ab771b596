"""Finding a pretrained model's files: in a folder, or by name through huggingface_hub and its cache."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from lockgrad.errors import ArgumentError
from lockgrad.messages import quoted
from lockgrad_cli.data.model_files import (
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    CONFIG,
    GENERATION,
    PIECES,
    PREPROCESSOR,
    SPECIAL_TOKENS,
    TOKENIZER,
    TOKENIZER_CONFIG,
    ModelFiles,
)
from lockgrad_cli.errors import missing_package
from lockgrad_cli.system import is_absolute

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
DESCRIPTIONS = (
    *(CONFIG, GENERATION, PREPROCESSOR, INDEX),
    *(TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE),
)
VOCABULARIES = (PIECES, "vocab.json", "merges.txt", ADDED_TOKENS)
"""What older models have in place of a `tokenizer.json`."""

_EXTRA = ("huggingface_hub", "ml_dtypes", "tokenizers")


def model_files(model: str, revision: str | None = None) -> ModelFiles:
    """All that describes a model, but not its weights. `model` is a name, or a folder's absolute path."""
    if missing := missing_package("pretrained", *_EXTRA):
        raise ArgumentError("model", f"needs {missing}")
    if is_absolute(model) and not Path(model).is_dir():
        raise ArgumentError("model", f"{model} is no folder")
    if is_absolute(model) and revision:
        raise ArgumentError("revision", "is for a model on huggingface.co, and this is a folder; remove it")
    folder = _folder_with(DESCRIPTIONS, model, revision)
    commit = None if is_absolute(model) else folder.name
    if not (folder / CONFIG).is_file():
        raise ArgumentError("model", f"{model} has no {CONFIG}, so it is not in the format of transformers")
    names: Sequence[str] = DESCRIPTIONS
    if not (folder / TOKENIZER).is_file() and not (folder / PREPROCESSOR).is_file():
        names = DESCRIPTIONS + VOCABULARIES
        _folder_with(names, model, commit)
    texts = {name: _text(folder / name) for name in names if (folder / name).is_file()}
    return ModelFiles(model, commit, texts)


def weight_paths(files: ModelFiles) -> list[Path]:
    """The model's safetensors files, which are downloaded if the cache lacks them."""
    shards = files.json(INDEX).get("weight_map") if INDEX in files else {"": WEIGHTS}
    if not isinstance(shards, dict) or not all(map(_is_shard_name, shards.values())):
        raise ArgumentError("model", f"{INDEX} of {files.name} must name safetensors files beside it")
    return [_weights_file(files, name) for name in sorted(set(shards.values()))]


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        raise ArgumentError("model", f"cannot read {path}: {error}") from None


def _folder_with(names: Sequence[str], model: str, revision: str | None) -> Path:
    """The model's folder, with those of these small files that the model has."""
    if is_absolute(model):
        return Path(model)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with _explained_failures(model, revision), disable_progress_bars():
        return Path(snapshot_download(model, revision=revision, allow_patterns=list(names)))


def _weights_file(files: ModelFiles, name: str) -> Path:
    if not is_absolute(files.name):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        with _explained_failures(files.name, files.revision), contextlib.suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(files.name, name, revision=files.revision))
    elif Path(files.name, name).is_file():
        return Path(files.name, name)
    reason = "; weights such as pytorch_model.bin are never read, since a pickle can run code"
    raise ArgumentError("model", f"{files.name} has no {name}{reason if name == WEIGHTS else ''}")


@contextlib.contextmanager
def _explained_failures(model: str, revision: str | None) -> Iterator[None]:
    """Turn a failed download into a refusal that says what to do."""
    import httpx2
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        problem = f"{quoted(model)} is neither a folder nor a name on huggingface.co, such as `owner/model`"
    except errors.GatedRepoError:
        problem = f"{model} is gated: accept its terms at huggingface.co/{model}, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = f"found no folder or model named {model}; if it is private, run `hf auth login`"
    except errors.RevisionNotFoundError:
        raise ArgumentError("revision", f"{model} has no branch, tag or commit `{revision}`") from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(cause, errors.HfHubHTTPError):
            problem = f"huggingface.co answered the request for {model} with {cause.response.status_code}"
            problem += "; check the name and your access, or try again later"
        else:
            problem = f"cannot reach huggingface.co, and its cache here lacks all or part of {model}"
            problem += "; check the network and HF_HUB_OFFLINE, or name a folder that holds the model"
    except (OSError, httpx2.HTTPError, errors.XetDownloadError, RuntimeError) as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        problem = f"the download of {model} broke off ({reason}); run the command again"
    else:
        return
    raise ArgumentError("model", problem)

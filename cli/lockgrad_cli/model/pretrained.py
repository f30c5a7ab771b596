"""The `pretrained` network for a job's data, and its first weights."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.errors import ArgumentError
from lockgrad.messages import listed, quoted
from lockgrad.nn import Linear, Module
from lockgrad.nn.patterns import path_names, pick
from lockgrad.zoo.family import Family, Job, Settings, family_of
from lockgrad.zoo.lora import adapt, is_adapter
from lockgrad_cli.config import NetworkConfig, PretrainedNetwork, load_config
from lockgrad_cli.config.networks import Lora
from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.data.labels import canonical
from lockgrad_cli.data.model_files import PREPROCESSOR, ModelFiles
from lockgrad_cli.model.hub import weight_paths
from lockgrad_cli.runs.checkpoints import (
    RowSource,
    StoredTensor,
    stored_tensors,
    transposed,
    verify,
)
from lockgrad_cli.runs.folder import RunFolder

_SOURCES = {Job.TEXTS: ["table"], Job.PICTURES: ["images"], Job.LANGUAGE: ["text", "messages"]}
# Files from TensorFlow's days name a layer norm's tensors otherwise.
_OLD_ENDINGS = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def settings_of(files: ModelFiles) -> Settings:
    pictures = {"preprocessor": files.json(PREPROCESSOR)} if PREPROCESSOR in files else {}
    return Settings(files.config | pictures)


def family_for(files: ModelFiles) -> type[Family]:
    return family_of(Settings(files.config))


def check_source(files: ModelFiles, source: str) -> None:
    """Refuse a type of data that cannot be prepared for this model."""
    if source not in (types := _SOURCES[family_for(files).job]):
        taken = " or ".join(map(quoted, types))
        raise ArgumentError("model", f"{files.name} takes {taken} data, and this is {quoted(source)}")


def build_pretrained(config: PretrainedNetwork, encoding: Encoding) -> Family:
    """The model with a head for the data. Its tensors take no memory until they are loaded."""
    assert encoding.pretrained is not None
    settings = settings_of(encoding.pretrained)
    module = family_of(settings)(settings, encoding.output_width or 1)
    if config.lora:
        _apply_lora(module, config.lora)
    return module


def _apply_lora(module: Family, lora: Lora) -> None:
    """Adapt the target layers, and freeze all else but the head."""
    layers = {
        name: path_names(name)
        for name, layer in module.named_modules().items()
        if isinstance(layer, Linear) and not _in_head(module, name)
    }
    targets = lora.targets or module.lora_targets
    if not targets:
        raise ArgumentError(
            "lora", f"adapts linear layers, and a {type(module).__name__} has none; use `freeze`"
        )
    adapt(module, pick(targets, layers, "lora.targets"), lora.rank, lora.effective_alpha)
    for name, parameter in module.named_parameters().items():
        parameter.requires_grad = is_adapter(name) or _in_head(module, name)


def _in_head(module: Family, name: str) -> bool:
    return not {module.output_layer, *module.head_layers}.isdisjoint(path_names(name))


def pretrained_tensors(module: Module, encoding: Encoding) -> tuple[dict[str, RowSource], list[str]]:
    """The model's stored tensors under our names and in our layouts, none read yet; and notes."""
    files = encoding.pretrained
    assert files is not None and isinstance(module, Family)
    stored, turned = _stored(weight_paths(files), module.prefix), module.transposed()
    tensors: dict[str, RowSource] = {}
    missing = []
    for name in module.named_tensors():
        theirs = module.stored_name(name)
        if found := stored.get(theirs.removeprefix(module.prefix)):
            tensors[name] = transposed(found) if name in turned else found
        elif not is_adapter(name) and not _in_head(module, name):
            missing.append(theirs)
    if missing:
        raise ArgumentError("model", f"the weights of {files.name} lack {listed(missing)}")
    notes = [] if module.job is Job.LANGUAGE else _fit_head(module, encoding, files.config, tensors)
    for name, tensor in module.named_tensors().items():
        if name in tensors and tensors[name].shape != tensor.shape:
            shapes = f"{list(tensors[name].shape)} where its config.json gives {list(tensor.shape)}"
            raise ArgumentError("model", f"{files.name} has `{module.stored_name(name)}` as {shapes}")
    return tensors, notes


def _stored(paths: list[Path], prefix: str) -> dict[str, StoredTensor]:
    """The files' tensors, by their names without the body's prefix."""
    tensors = {}
    for path in paths:
        for name, tensor in stored_tensors(path).items():
            for old, new in _OLD_ENDINGS.items():
                name = name.replace(old, new)
            tensors[name.removeprefix(prefix)] = tensor
    return tensors


def _fit_head(
    module: Family, encoding: Encoding, settings: Mapping[str, Any], tensors: dict[str, RowSource]
) -> list[str]:
    """Fit the stored output layer to the order and the scale of the data's labels, or drop it for others."""
    head = {name: tensors.pop(name) for name in list(tensors) if module.output_layer in path_names(name)}
    if not head:
        return []
    named = {int(place): str(label) for place, label in (settings.get("id2label") or {}).items()}
    order = _places(output_labels(encoding), [named.get(place, "") for place in range(len(named))])
    if order is None or any(tensor.shape[-1] != len(order) for tensor in head.values()):
        return ["The model's head is for other labels than the data's, so a new one is trained."]
    factor, offset = encoding.output_scale
    for name, tensor in head.items():
        values = np.asarray(tensor[()], np.float64)[..., order]
        if encoding.task is Task.BINARY and not encoding.heads:
            values = np.diff(values)  # A softmax of two scores is the sigmoid of their difference.
        tensors[name] = (values - offset if name.endswith(".bias") else values) / factor
    return ["The model's head has the data's labels, so it is kept."]


def output_labels(encoding: Encoding) -> list[str]:
    """What `id2label` lists for this data: its classes, or else its targets."""
    return [head.name for head in encoding.heads] or encoding.classes or [str(encoding.target)]


def _places(wanted: list[str], labels: list[str]) -> list[int] | None:
    """The place of each wanted label, if the two lists hold the same ones, in upper or lower case."""
    for spelling in (canonical, lambda label: canonical(label).casefold()):
        ours, theirs = [*map(spelling, wanted)], [*map(spelling, labels)]
        if sorted(set(ours)) == sorted(ours) == sorted(theirs):
            return [theirs.index(label) for label in ours]
    return None


def with_frozen_weights(
    module: Module, stored: Mapping[str, RowSource], path: Path, folder: RunFolder | None
) -> tuple[dict[str, RowSource], set[str]]:
    """A run's weights or checkpoint at `path` with that run's frozen weights; and the adapters it lacks."""
    ours, theirs = set(filter(is_adapter, module.named_tensors())), set(filter(is_adapter, stored))
    if theirs - ours:
        advice = "give this job the same `network.lora`, or start from a folder that `export --hf` wrote"
        raise ArgumentError("init_from", f"{path} has LoRA adapters that the network lacks; {advice}")
    if folder and folder.frozen_path.is_file():
        verify(folder.frozen_path)
        stored = {**stored_tensors(folder.frozen_path), **stored}
    return dict(stored), ours - theirs


def check_adapter_scale(network: NetworkConfig, taken: Iterable[str], folder: RunFolder) -> None:
    """Refuse to take adapters from a run under another rank or alpha, which would rescale them."""
    if not any(map(is_adapter, taken)):
        return
    earlier = load_config(folder.config_path, allow_idle=True).network
    new, old = (getattr(each, "lora", None) for each in (network, earlier))
    if new and old and (new.rank, new.effective_alpha) != (old.rank, old.effective_alpha):
        problem = (
            f"the adapters of {folder.path} have `rank: {old.rank}` and `alpha: {old.effective_alpha:g}`"
        )
        raise ArgumentError("lora", f"{problem}; keep both, or start from a folder that `export --hf` wrote")

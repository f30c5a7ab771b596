"""Putting saved weights into a model: a run's own, or those that `init_from` names."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from lockgrad.errors import ArgumentError
from lockgrad.messages import listed
from lockgrad.nn import Linear, Parameter
from lockgrad_cli.config import NetworkConfig
from lockgrad_cli.distributed.sharding import ShardedState
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.build import Model
from lockgrad_cli.runs.checkpoints import (
    RowSource,
    read_metadata,
    stored_tensors,
    transposed,
    verify,
)
from lockgrad_cli.runs.folder import RunFolder


def load_weights(model: Model, origin: Path) -> None:
    """Load a run's own weights, which must be exactly the model's tensors. LoRA's adapters are merged."""
    verify(origin, required=False)
    arrays = stored_tensors(origin)
    if model.frozen_apart():
        frozen = RunFolder(origin.parent).frozen_path
        verify(frozen)
        arrays |= stored_tensors(frozen)
    problems = _misfits(model, arrays, model.module.named_tensors())
    if extra := _extra(model, arrays):
        problems.append(f"has {listed(extra)}, which the network has not")
    if problems:
        raise InputError(f"{origin} does not fit the run's network: it {'; and it '.join(problems)}")
    for name, tensor in model.module.named_tensors().items():
        tensor.assign(arrays[name][()])
    if model.encoding:
        from lockgrad.zoo.lora import merge

        merge(model.module)


def run_holding(path: Path) -> RunFolder | None:
    """The run whose weights or checkpoint this file is."""
    for folder in map(RunFolder, path.resolve().parents[:2]):
        holds_it = path.resolve().parent in (folder.path, folder.checkpoints.path)
        if holds_it and folder.summary_path.is_file() and folder.encoding_path.is_file():
            return folder
    return None


class InitialWeights(NamedTuple):
    """What a model takes from `init_from`."""

    path: Path | None
    tensors: dict[str, RowSource]
    notes: list[str]
    """On the file's tensors that the model has no use for."""


def match_initial_weights(model: Model, network: NetworkConfig) -> InitialWeights:
    """Match the model's tensors with those of `init_from` by name and shape, and read no values."""
    fresh, path = model.select(network.reinitialize, "reinitialize"), network.init_from
    if path is None and model.encoding:
        from lockgrad_cli.model.pretrained import pretrained_tensors

        tensors, notes = pretrained_tensors(model.module, model.encoding)
        return InitialWeights(None, {name: tensors[name] for name in tensors.keys() - fresh}, notes)
    if path is None:
        return InitialWeights(None, {}, [])
    try:
        path = RunFolder.open(path).weights_path() if path.is_dir() else path
        stored = _initial_tensors(model, path)
    except InputError as error:
        raise ArgumentError("init_from", str(error)) from None
    optional = {name for name in model.module.named_buffers() if name not in stored}
    if model.encoding:
        from lockgrad_cli.model.pretrained import check_adapter_scale, with_frozen_weights

        folder = run_holding(path)
        stored, new_adapters = with_frozen_weights(model.module, stored, path, folder)
        optional |= new_adapters
        if folder:
            check_adapter_scale(network, stored.keys() - fresh, folder)
    wanted = [name for name in model.module.named_tensors() if name not in fresh | optional]
    if problems := _misfits(model, stored, wanted):
        advice = "to give a layer fresh weights, list it in `network.reinitialize`"
        raise ArgumentError("init_from", f"{path} {'; and it '.join(problems)}; {advice}")
    extra = _extra(model, stored)
    notes = [f"Left out {listed(extra)} of {path.name}: the network has no such tensors."] if extra else []
    return InitialWeights(path, {name: stored[name] for name in wanted}, notes)


def load_initial_weights(model: Model, network: NetworkConfig, sharded: ShardedState) -> list[str]:
    """Load the weights of `init_from` or of a pretrained model. Returns notes."""
    path, stored, notes = match_initial_weights(model, network)
    if path is not None:
        sharded.group.run_on_leader(lambda: verify(path, required=False))
    for name, tensor in model.module.named_tensors().items():
        if name in stored:
            sharded.load(tensor, stored[name])
            if isinstance(tensor, Parameter) and sharded.not_finite({name: tensor}):
                key, origin = ("init_from", path) if path else ("model", "its weights")
                raise ArgumentError(key, f"`{name}` in {origin} holds NaN or infinite values")
    return notes


def _initial_tensors(model: Model, path: Path) -> dict[str, RowSource]:
    """A file's tensors in the model's layout. PyTorch keeps a linear layer's weight as [out, in]."""
    stored, metadata = stored_tensors(path), read_metadata(path)
    if {"step", "state"} <= metadata.keys():  # A checkpoint, which holds the optimizer's tensors too.
        return {name.removeprefix("model/"): stored[name] for name in stored if name.startswith("model/")}
    if metadata.get("format") != "pt":
        return dict(stored)
    modules = [model.module, *model.module.named_modules().values()]
    dense = {id(module.weight) for module in modules if isinstance(module, Linear)}
    needed = {
        name: each.shape
        for name, each in model.module.named_parameters().items()
        if id(each) in dense and name in stored
    }
    # A weight that fits only as it is shows that whoever saved the file has transposed its weights already.
    if any(stored[name].shape == shape != shape[::-1] for name, shape in needed.items()):
        return dict(stored)
    turned = {
        name: transposed(stored[name]) for name, shape in needed.items() if stored[name].shape == shape[::-1]
    }
    return {**stored, **turned}


def _misfits(model: Model, stored: Mapping[str, RowSource], wanted: Collection[str]) -> list[str]:
    """The first few ways in which the stored tensors differ from the wanted ones, as clauses."""
    tensors = model.module.named_tensors()
    problems = []
    if missing := [name for name in wanted if name not in stored]:
        extra = _extra(model, stored)
        problems.append(
            f"lacks {listed(missing)}" + (f" (its unused tensors are {listed(extra)})" if extra else "")
        )
    for name in wanted:
        if name in stored and (found := stored[name].shape) != (needed := tensors[name].shape):
            turned = (
                " (a linear layer's weight is [in, out], or [out, in] if the metadata has `format: pt`)"
                if len(needed) == 2 and found == needed[::-1]
                else ""
            )
            problems.append(f"has `{name}` as {list(found)} where the network needs {list(needed)}{turned}")
    return problems[:4]


def _extra(model: Model, stored: Mapping[str, RowSource]) -> list[str]:
    return sorted(set(stored) - set(model.module.named_tensors()))

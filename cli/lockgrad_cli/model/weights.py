"""Putting saved weights into a model: a run's own, or those that `init_from` names."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lockgrad.errors import ArgumentError
from lockgrad.messages import listed
from lockgrad.nn import Linear, Parameter
from lockgrad_cli.config import JobConfig
from lockgrad_cli.config.migration import migrated_encoding
from lockgrad_cli.data import Encoding
from lockgrad_cli.distributed.sharding import UNSHARDED, ShardedState
from lockgrad_cli.errors import InputError
from lockgrad_cli.model.models import Model
from lockgrad_cli.model.selection import select
from lockgrad_cli.runs import RunFolder, stored_tensors
from lockgrad_cli.runs.tensors import RowSource, StoredTensor, read_metadata, row_blocks, verify

Shapes = Mapping[str, tuple[int, ...]]


def load_weights(model: Model, arrays: Mapping[str, NDArray[Any]], origin: Path) -> None:
    """Load a run's own weights, which must be exactly the model's tensors."""
    shapes = {name: array.shape for name, array in arrays.items()}
    problems = _misfits(model, shapes, model.module.named_tensors())
    if extra := _extra(model, shapes):
        problems.append(f"has {listed(extra)}, which the network has not")
    if problems:
        raise InputError(f"{origin} does not fit the run's network: it {'; and it '.join(problems)}")
    for name, tensor in model.module.named_tensors().items():
        tensor.assign(arrays[name])


def check_initial_weights(model: Model, config: JobConfig) -> list[str]:
    """Refuse an `init_from` that does not fit, by its names and shapes alone. Returns notes."""
    return _plan(model, config)[2]


def load_initial_weights(model: Model, config: JobConfig, sharded: ShardedState = UNSHARDED) -> list[str]:
    """Apply `init_from`, if the config has one. Returns notes."""
    path, names, notes = _plan(model, config)
    if path is None:
        return notes
    sharded.group.run_on_leader(lambda: verify(path, required=False))
    stored = _initial_tensors(model, path)
    for name, tensor in model.module.named_tensors().items():
        if name in names:
            sharded.load(tensor, stored[name])
            if isinstance(tensor, Parameter) and sharded.not_finite({name: tensor}):
                raise config.error("network.init_from", f"`{name}` in {path} holds NaN or infinite values")
    return notes


def initial_run(config: JobConfig) -> RunFolder | None:
    """The run that `init_from` names, by its folder or by a file of weights or a checkpoint in it."""
    path = config.network.init_from
    if path is None or not path.exists():
        return None
    if path.is_dir():
        return RunFolder.open(path)
    for folder in map(RunFolder, path.resolve().parents[:2]):
        holds_it = path.resolve().parent in (folder.path, folder.checkpoints.path)
        if holds_it and folder.summary_path.is_file() and folder.encoding_path.is_file():
            return RunFolder.open(folder.path)
    return None


def saved_encoding(folder: RunFolder) -> Encoding:
    try:
        text = folder.encoding_path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {folder.encoding_path}: {error.strerror}") from error
    return migrated_encoding(Encoding.from_json(text), json.loads(text))


def _plan(model: Model, config: JobConfig) -> tuple[Path | None, set[str], list[str]]:
    """The file to read, the tensors to take from it, and notes on the others."""
    source = config.network.init_from
    with config.blame("network"):
        fresh = select(model, config.network.reinitialize, "reinitialize")
        if source is None:
            return None, set(), []
        path, shapes = _stored_shapes(model, source)
        optional = {name for name in model.module.named_buffers() if name not in shapes}
        wanted = [name for name in model.module.named_tensors() if name not in fresh | optional]
        if problems := _misfits(model, shapes, wanted):
            advice = "to give a layer fresh weights, list it in `network.reinitialize`"
            raise ArgumentError("init_from", f"{path} {'; and it '.join(problems)}; {advice}")
    extra = _extra(model, shapes)
    notes = [f"Left out {listed(extra)} of {path.name}: the network has no such tensors."] if extra else []
    return path, set(wanted), notes


def _stored_shapes(model: Model, source: Path) -> tuple[Path, Shapes]:
    try:
        path = RunFolder.open(source).weights_path() if source.is_dir() else source
        return path, {name: tensor.shape for name, tensor in _initial_tensors(model, path).items()}
    except InputError as error:
        raise ArgumentError("init_from", str(error)) from None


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
        name: _Transposed(stored[name]) for name, shape in needed.items() if stored[name].shape == shape[::-1]
    }
    return {**stored, **turned}


@dataclass(frozen=True)
class _Transposed:
    matrix: StoredTensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape[::-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.matrix.dtype

    def __getitem__(self, rows: slice | tuple[()], /) -> NDArray[Any]:
        # Read in blocks, so that a rank holds no more than the columns that it asks for.
        return np.concatenate(
            [self.matrix[block].T[rows].copy() for block in row_blocks(self.matrix)], axis=1
        )


def _misfits(model: Model, shapes: Shapes, wanted: Collection[str]) -> list[str]:
    tensors = model.module.named_tensors()
    problems = []
    if missing := [name for name in wanted if name not in shapes]:
        extra = _extra(model, shapes)
        problems.append(
            f"lacks {listed(missing)}" + (f" (its unused tensors are {listed(extra)})" if extra else "")
        )
    for name in wanted:
        found, needed = shapes.get(name), tensors[name].shape
        if found not in (None, needed):
            turned = (
                " (a linear layer's weight is [in, out], or [out, in] if the metadata has `format: pt`)"
                if len(needed) == 2 and found == needed[::-1]
                else ""
            )
            problems.append(
                f"has `{name}` as {list(shapes[name])} where the network needs {list(needed)}{turned}"
            )
    return problems[:4]


def _extra(model: Model, shapes: Shapes) -> list[str]:
    return sorted(set(shapes) - set(model.module.named_tensors()))

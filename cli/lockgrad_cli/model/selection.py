"""Picking a model's tensors by name, for `freeze`, `reinitialize` and `no_decay`."""

from collections.abc import Collection, Sequence

from lockgrad.errors import ArgumentError
from lockgrad.nn import BatchNorm
from lockgrad.nn.patterns import path_names, pick
from lockgrad.optim import Optimizer
from lockgrad.specs import BuiltLayer
from lockgrad_cli.model.models import Model


def select(model: Model, patterns: Sequence[str], key: str) -> set[str]:
    """The tensors that the patterns name, themselves or by a layer that holds them."""
    return pick(patterns, _holders(model), key) if patterns else set()


def optimizer_over(optimizer: Optimizer, model: Model, part: Model | None = None) -> Optimizer:
    """A config's optimizer for what trains in the model, or in one network of a GAN."""
    return optimizer.over((part or model).trainable(), select(model, optimizer.no_decay, "no_decay"))


def freeze(model: Model, patterns: Sequence[str]) -> None:
    """Take parameters out of training. A batch norm whose statistics are picked uses them as they are."""
    chosen = select(model, patterns, "freeze")
    for name, parameter in model.module.named_parameters().items():
        if name in chosen:
            parameter.requires_grad = False
    for name, module in model.module.named_modules().items():
        if isinstance(module, BatchNorm) and f"{name}.running_mean" in chosen:
            module.frozen = True
    if chosen and not model.trainable():
        raise ArgumentError("freeze", "leaves no parameter to train")


def _holders(model: Model) -> dict[str, Collection[str]]:
    """For each tensor, the names that pick it: `a.b.weight`, `a.b`, `a`, and the layers around it."""
    enclosing = _enclosing_layers(model.nodes)
    holders: dict[str, Collection[str]] = {}
    for name in model.module.named_tensors():
        prefixes = path_names(name)
        holders[name] = {*prefixes, *(outer for prefix in prefixes for outer in enclosing.get(prefix, ()))}
    return holders


def _enclosing_layers(nodes: Sequence[BuiltLayer]) -> dict[str, list[str]]:
    """For each layer, the blocks that hold it, and the name that all its copies share."""
    enclosing: dict[str, list[str]] = {}
    chain: list[BuiltLayer] = []
    for node in nodes:
        chain[node.depth :] = [node]
        enclosing[node.name] = [name for each in chain for name in (each.name, each.layer.name) if name]
    return enclosing

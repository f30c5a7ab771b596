"""Picking a model's tensors by name, for `freeze` and `reinitialize`."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from lockgrad.core.errors import ArgumentError
from lockgrad.core.wording import did_you_mean
from lockgrad.network import Node
from lockgrad.nn import BatchNorm
from lockgrad_cli.job.model.models import Model


def select(model: Model, patterns: Sequence[str], key: str) -> set[str]:
    """The tensors that the patterns name, themselves or by a layer that holds them."""
    if not patterns:
        return set()
    holders = _holders(model)
    chosen: set[str] = set()
    for index, pattern in enumerate(patterns):
        found = {name for name, known in holders.items() if any(fnmatchcase(each, pattern) for each in known)}
        if not found:
            choices = sorted({each for known in holders.values() for each in known})
            hint = did_you_mean(pattern, choices) or "`trainer check` lists the names"
            raise ArgumentError(f"{key}.{index}", f"no layer with parameters matches `{pattern}`; {hint}")
        chosen |= found
    return chosen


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
    for name in model.module.state_dict():
        parts = name.split(".")
        prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        holders[name] = {*prefixes, *(outer for prefix in prefixes for outer in enclosing.get(prefix, ()))}
    return holders


def _enclosing_layers(nodes: Sequence[Node]) -> dict[str, list[str]]:
    """For each layer, the blocks that hold it, and the name that all its copies share."""
    enclosing: dict[str, list[str]] = {}
    chain: list[Node] = []
    for node in nodes:
        chain[node.depth :] = [node]
        enclosing[node.name] = [name for each in chain for name in (each.name, each.layer.name) if name]
    return enclosing

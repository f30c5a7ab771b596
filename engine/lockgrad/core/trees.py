"""Tensors nested in tuples, lists, dicts and plain objects, as functions take and return them."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from lockgrad.core.tensor import Tensor


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """A tree like `first`, of `function` applied to the leaves that stand at each place in the trees.

    Where the trees differ in form, `function` gets the parts that differ.
    """
    trees = (first, *others)
    if all(isinstance(tree, dict) and tree.keys() == first.keys() for tree in trees):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if all(isinstance(tree, tuple | list) and len(tree) == len(first) for tree in trees):
        parts = [map_leaves(function, *group) for group in zip(*trees, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else type(first)(parts)
    return function(*trees)


def members(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by key or position, or an object that is only data, by attribute."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    is_data = not callable(value) and type(value).__module__ != "builtins"
    return getattr(value, "__dict__", None) if is_data else None


def with_members(like: Any, new: Mapping[Any, Any]) -> Any:
    """A copy of a value that has `members`, with these in place of its own."""
    if isinstance(like, tuple | list):
        return like._make(new.values()) if hasattr(like, "_make") else type(like)(new.values())
    twin = copy.copy(like)
    set_members(twin, new)
    return twin


def set_members(holder: Any, new: Mapping[Any, Any]) -> None:
    if isinstance(holder, list):
        holder[:] = new.values()
    else:
        entries = holder if isinstance(holder, dict) else vars(holder)
        entries.clear()
        entries.update(new)


def tensors_in(tree: Any) -> list[Tensor]:
    found, seen, pending = [], set(), [tree]
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            if isinstance(value, Tensor):
                found.append(value)
            else:
                pending += (members(value) or {}).values()
    return found

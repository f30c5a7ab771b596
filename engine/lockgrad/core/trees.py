"""Tensors nested in tuples, lists and dicts, as functions take and return them."""

from collections.abc import Callable
from typing import Any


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

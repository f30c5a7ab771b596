"""A config's tree by the dotted keys that `--set` takes."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted_values(key: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each value under `key`, with its own key. A list without tables, such as a shape, is one value."""
    if isinstance(tree, list) and any(isinstance(item, Mapping) for item in tree):
        tree = dict(enumerate(tree))
    if isinstance(tree, Mapping):
        for name, branch in tree.items():
            yield from dotted_values(f"{key}.{name}" if key else str(name), branch)
    else:
        yield key, tree

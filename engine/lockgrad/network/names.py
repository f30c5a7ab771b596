"""The names of a model's layers."""

from collections import Counter
from collections.abc import Iterable

from lockgrad.core.errors import ArgumentError
from lockgrad.network.layer import Layer


class Names:
    """Gives each layer a name of its own. Networks that are saved in one file share one `Names`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tensors: set[str] = set()
        self._seen: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def give(self, layer: Layer, copy: str) -> str:
        """Name the next layer; `copy` is its place under `repeat`, such as "_2"."""
        self._seen[layer.type_name] += 1
        name = layer.name + copy if layer.name else f"{layer.type_name}_{self._seen[layer.type_name]}"
        if name in self._taken:
            problem = f"an earlier layer is already named `{name}`"
            raise ArgumentError("name", problem if layer.name else f"{problem}; give this one a `name`")
        self._taken.add(name)
        return name

    def claim_tensors(self, layer: str, keys: Iterable[str]) -> None:
        """Names may hold dots, so two layers could give a tensor one name: `a.out` and an attention `a`."""
        for name in (f"{layer}.{key}" for key in keys):
            if name in self._tensors:
                raise ArgumentError("name", f"an earlier layer already has a tensor named `{name}`")
            self._tensors.add(name)

"""Mistakes in a list of layers, each with the key that holds it."""

from lockgrad.core.errors import LockgradError

KeyPath = tuple[str | int, ...]


class LayerError(LockgradError, ValueError):
    """A layer does not fit its place; `path` leads to it, as in `("layers", 2, "with")`."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.problem}"

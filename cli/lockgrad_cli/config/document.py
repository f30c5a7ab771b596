"""A config as it was written: a tree of values that know their file and line, and errors that cite them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockgrad.messages import escaped, shortened
from lockgrad_cli.errors import InputError

MAX_SHOWN = 50


@dataclass(frozen=True)
class Origin:
    """Where a value was written: a file and its line, or a command-line option."""

    name: str = ""
    folder: Path = Path()
    """Where a relative path written there starts."""
    line: int | None = None

    def __str__(self) -> str:
        return self.name if self.line is None else f"{self.name}:{self.line}"

    def at(self, line: int) -> "Origin":
        """The same origin at a line; an option has no lines."""
        return self if self.line is None else Origin(self.name, self.folder, line)

    def refusal(self, text: str) -> "ConfigError":
        return ConfigError([Problem(self, "", text)])


@dataclass(frozen=True)
class Problem:
    origin: Origin
    key: str
    text: str

    def __str__(self) -> str:
        return escaped(": ".join(part for part in (str(self.origin), self.key, self.text) if part))


class ConfigError(InputError):
    """A config is refused. The message has a line for each problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [str(problem) for problem in self.problems[:MAX_SHOWN]]
        if len(self.problems) > MAX_SHOWN:
            lines.append(f"and {len(self.problems) - MAX_SHOWN:,} more")
        return "\n  ".join([f"the config has {len(self.problems):,} problems", *lines])


MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 100

TOO_DEEP = f"tables and lists are nested more than {MAX_DEPTH} deep"
TOO_MANY = f"the config has more than {MAX_VALUES:,} values, counting its defaults and what aliases stand for"
TOO_LARGE = f"the config is larger than the limit of {MAX_BYTES:,} bytes"

SYNONYMS = {"lr": "learning_rate", "learning_rate": "lr"}

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Node:
    """A table, a list or a scalar. Aliases share nodes, so none is changed once it has been read."""

    value: dict[str, "Node"] | list["Node"] | str | float | None
    origin: Origin = Origin()
    spelling: str | None = None
    """How a number was written, for a key that wants text: `name: 007`."""

    @classmethod
    def of(cls, tree: Any, origin: Origin) -> "Node":
        """The nodes of plain dicts, lists and scalars."""
        if isinstance(tree, dict):
            return cls({key: cls.of(value, origin) for key, value in tree.items()}, origin)
        if isinstance(tree, list):
            return cls([cls.of(value, origin) for value in tree], origin)
        return cls(tree, origin)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def children(self) -> dict[str, "Node"]:
        if isinstance(self.value, list):
            return {str(index): child for index, child in enumerate(self.value)}
        return self.value if isinstance(self.value, dict) else {}

    def problem(self, path: KeyPath, text: str) -> Problem:
        """A problem with this node, which lies at `path`."""
        return Problem(self.origin, ".".join(shortened(str(part)) for part in path), text)

    def find(self, path: KeyPath) -> "Node | None":
        """The node at a key below this one, under either spelling of `learning_rate`."""
        if not path:
            return self
        children, key = self.children(), str(path[0])
        child = children.get(key) or children.get(SYNONYMS.get(key, key))
        return child and child.find(path[1:])

    def problem_at(self, path: KeyPath, text: str, above: KeyPath = ()) -> Problem:
        """A problem with a key below this node, which lies at `above`, on the line nearest to that key."""
        nodes = (self.find(path[:length]) for length in range(len(path), 0, -1))
        return next(filter(None, nodes), self).problem((*above, *path), text)


def split_key(key: str) -> KeyPath:
    return tuple(part for part in key.split(".") if part)


def check_limits(root: Node) -> None:
    """Refuse a tree that is too large once its aliases are spelt out, without spelling them out."""
    values = characters = 0
    waiting = [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        children = node.children()
        values += len(children)
        characters += sum(len(key) + 2 * depth for key in children)
        characters += len(node.value) if isinstance(node.value, str) else 0
        if depth > MAX_DEPTH:
            raise node.origin.refusal(TOO_DEEP)
        if values > MAX_VALUES or characters > MAX_BYTES:
            raise node.origin.refusal(TOO_MANY if values > MAX_VALUES else TOO_LARGE)
        waiting.extend((child, depth + 1) for child in children.values())

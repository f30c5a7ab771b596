"""A config as it was written: a tree of values that know their file and line, and errors that cite them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockgrad.messages import escaped, shortened
from lockgrad.specs.network import KeyPath
from lockgrad_cli.errors import InputError

MAX_SHOWN = 50
MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 100

BACKSLASH_ADVICE = "within double quotes a backslash starts an escape, so write a path with `/`"

SYNONYMS = {"lr": "learning_rate", "learning_rate": "lr"}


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

    def check_size(self, *, depth: int = 0, values: float = 0, characters: int = 0) -> None:
        """Refuse a config that has grown past one of its limits at this place."""
        if depth > MAX_DEPTH:
            raise self.refusal(f"tables and lists are nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            counting = "counting its defaults and what aliases stand for"
            raise self.refusal(f"the config has more than {MAX_VALUES:,} values, {counting}")
        if characters > MAX_BYTES:
            raise self.refusal(f"the config is larger than the limit of {MAX_BYTES:,} bytes")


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


@dataclass(frozen=True)
class Entry:
    """A table, a list or a scalar of a config, with its origin. YAML aliases share it, so it is frozen."""

    value: dict[str, "Entry"] | list["Entry"] | str | float | None
    origin: Origin = Origin()
    spelling: str | None = None
    """How a number was written, for a key that wants text: `name: 007`."""

    @classmethod
    def of(cls, tree: Any, origin: Origin) -> "Entry":
        """The entry for plain dicts, lists and scalars."""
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

    def children(self) -> dict[str, "Entry"]:
        if isinstance(self.value, list):
            return {str(index): child for index, child in enumerate(self.value)}
        return self.value if isinstance(self.value, dict) else {}

    def get(self, key: str) -> "Entry":
        """The child at `key`, or an empty entry if there is none."""
        return self.children().get(key, Entry(None))

    def problem(self, path: KeyPath, text: str) -> Problem:
        """A problem with this entry, which lies at `path`."""
        return Problem(self.origin, ".".join(shortened(str(part)) for part in path), text)

    def find(self, key: str) -> "Entry | None":
        """The entry at a dotted key below this one, under either spelling of `learning_rate`."""
        first, _, rest = key.partition(".")
        child = self.children().get(first) or self.children().get(SYNONYMS.get(first, first))
        return child.find(rest) if child and rest else child

    def problem_at(self, key: str, text: str, above: KeyPath = ()) -> Problem:
        """A problem with a dotted key below this entry, which lies at `above`. It cites the nearest line."""
        path = [part for part in key.split(".") if part]
        found = (self.find(".".join(path[:length])) for length in range(len(path), 0, -1))
        return next(filter(None, found), self).problem((*above, *path), text)


def check_limits(root: Entry) -> None:
    """Refuse a tree that is too large once its aliases are spelt out, without spelling them out."""
    values = characters = 0
    waiting = [(root, 0)]
    while waiting:
        entry, depth = waiting.pop()
        children = entry.children()
        values += len(children)
        characters += sum(len(key) + 2 * depth for key in children)
        characters += len(entry.value) if isinstance(entry.value, str) else 0
        entry.origin.check_size(depth=depth, values=values, characters=characters)
        waiting.extend((child, depth + 1) for child in children.values())

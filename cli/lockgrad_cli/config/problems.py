"""What is wrong with a config, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lockgrad.core.wording import escaped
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

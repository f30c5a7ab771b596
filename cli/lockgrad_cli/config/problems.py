"""What is wrong with a config, and where."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lockgrad_cli.errors import InputError

MAX_SHOWN = 50
MAX_QUOTED = 60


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
        line = ": ".join(part for part in (str(self.origin), self.key, self.text) if part)
        # This shows a stray no-break space for what it is, and keeps control codes from the terminal.
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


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


def shorten(text: str) -> str:
    return text if len(text) <= MAX_QUOTED else text[: MAX_QUOTED - 1] + "…"


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a slip or a short form for, if any is near."""
    names = {name.lower(): name for name in known}
    word = unicodedata.normalize("NFKC", shorten(word)).lower()
    longer = [name for name in names if len(word) > 3 and word in name]
    matches = difflib.get_close_matches(word, names, n=1, cutoff=0.65) or longer
    return names[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    name = nearest(word, known)
    return None if name is None else f"did you mean `{name}`?"

"""What a sweep varies, from its command-line options."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lockgrad.messages import did_you_mean
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.config.hints import fold
from lockgrad_cli.errors import InputError

MOST_RUNS = 1000
NO_SCHEDULER = "none"
OPTIMIZER_PLACES = ("optimizer", "network.generator.optimizer", "network.discriminator.optimizer")

# A quote opens a string only where a value begins, so that `it's` is a word.
_STRING_OR_MARK = re.compile(r"""(?<![^\s,\[{])(?:"(?:[^"\\]|\\.)*"|'[^']*')|[\[\]{}(),]""")


@dataclass(frozen=True)
class Combination:
    """One point of a search space. A scheduler or an optimizer is a type, or None for the job's own."""

    scheduler: str | None
    optimizer: str | None
    grid: Mapping[str, str]

    @property
    def label(self) -> str:
        """Such as `adam learning_rate=0.01`. Each key is cut to the shortest ending that tells it apart."""
        values = [f"{_ending(key, self.grid)}={value}" for key, value in self.grid.items()]
        return " ".join(part for part in (self.scheduler, self.optimizer, *values) if part)

    @property
    def grid_overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.grid.items()]


@dataclass(frozen=True)
class SearchSpace:
    schedulers: Sequence[str]
    optimizers: Sequence[str]
    grid: Mapping[str, Sequence[str]]
    """The values of each key, as they were typed."""
    seeds: int

    @classmethod
    def parse(
        cls, schedulers: str | None, optimizers: str | None, grid: Sequence[str], seeds: int = 1
    ) -> "SearchSpace":
        """The space that the options of these names ask for, as they were typed."""
        scheduler_types = _types("--schedulers", schedulers, Scheduler.types, also=[NO_SCHEDULER])
        return cls(scheduler_types, _types("--optimizers", optimizers, Optimizer.types), _grid(grid), seeds)

    @property
    def run_count(self) -> int:
        varied = [self.schedulers, self.optimizers, *self.grid.values()]
        return self.seeds * math.prod(len(values) or 1 for values in varied)

    def combinations(self) -> list[Combination]:
        schedulers: Sequence[str | None] = self.schedulers or [None]
        optimizers: Sequence[str | None] = self.optimizers or [None]
        return [
            Combination(scheduler, optimizer, dict(zip(self.grid, values, strict=True)))
            for scheduler, optimizer in itertools.product(schedulers, optimizers)
            for values in itertools.product(*self.grid.values())
        ]

    def refuse_replaced(self, overrides: Sequence[str]) -> None:
        """Refuse a `--set` whose value every run would replace."""
        for override in overrides:
            key = override.partition("=")[0].strip()
            options = [option for option, keys in self._chosen_types().items() if key in keys]
            options += [
                f"--grid {varied}"
                for varied in self.grid
                if f"{_canonical(key)}.".startswith(f"{_canonical(varied)}.")
                or {key, varied} == {"train.steps", "train.epochs"}
            ]
            if options:
                raise InputError(
                    f"--set {key} has no effect, since {options[0]} replaces it; give one of them"
                )

    def _chosen_types(self) -> dict[str, tuple[str, ...]]:
        """The config keys that `--schedulers` and `--optimizers` set, where they are given."""
        return {
            "--schedulers": ("scheduler", "scheduler.type") if self.schedulers else (),
            "--optimizers": tuple(
                key for place in OPTIMIZER_PLACES for key in (place, f"{place}.type") if self.optimizers
            ),
        }

    def __post_init__(self) -> None:
        taken = self._chosen_types() | {"--seeds": ("seed",) if self.seeds > 1 else ()}
        for option, keys in taken.items():
            for key in self.grid.keys() & keys:
                raise InputError(f"--grid {key} and {option} vary the same thing; give one of them")
        if self.run_count > MOST_RUNS:
            raise InputError(f"this sweep has {self.run_count:,} runs; the limit is {MOST_RUNS:,}")


def _types(option: str, text: str | None, types: Collection[str], also: Sequence[str] = ()) -> list[str]:
    if text is None:
        return []
    known = {fold(name): [name] for name in (*types, *also)} | {"all": list(types)}
    chosen = []
    for word in map(str.strip, text.split(",")):
        if fold(word) not in known:
            advice = did_you_mean(word, types) or f"choose from all, {', '.join([*types, *also])}"
            raise InputError(f"{option}: there is no `{word}`; {advice}")
        chosen += known[fold(word)]
    return list(dict.fromkeys(chosen))


def _grid(options: Sequence[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        values = _split_values(text)
        if not key or not all(values):
            raise InputError(
                f"--grid {option}: write KEY=V1,V2, such as `optimizer.learning_rate=0.001,0.01`"
            )
        if any(_canonical(key) == _canonical(other) for other in grid):
            raise InputError(f"--grid {key} is given twice; list all its values in one option")
        grid[key] = list(dict.fromkeys(values))
    return grid


def _canonical(key: str) -> str:
    return re.sub(r"\.lr$", ".learning_rate", key)


def _split_values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes, so that a value may be a list or a table."""
    depth, cuts = 0, [-1]
    for found in _STRING_OR_MARK.finditer(text):
        depth += (found[0] in "[{(") - (found[0] in "]})")
        if found[0] == "," and depth == 0:
            cuts.append(found.start())
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise([*cuts, len(text)])]


def _ending(key: str, keys: Collection[str]) -> str:
    parts = key.split(".")
    for start in reversed(range(len(parts))):
        ending = ".".join(parts[start:])
        if not parts[start].isdigit() and sum(f".{other}".endswith(f".{ending}") for other in keys) == 1:
            return ending
    return key

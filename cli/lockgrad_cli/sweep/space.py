"""What a sweep varies, from its command-line options."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from lockgrad.messages import did_you_mean
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.config.hints import fold
from lockgrad_cli.errors import InputError
from lockgrad_cli.sweep.ranges import Range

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
    number: int | None = None
    """In a search, the place of its trial, from 1."""

    @classmethod
    def of(cls, settings: Mapping[str, str], number: int | None = None) -> Self:
        """The point with these values for the `axes` of a search space."""
        grid = dict(settings)
        return cls(grid.pop("--schedulers", None), grid.pop("--optimizers", None), grid, number)

    @property
    def settings(self) -> dict[str, str]:
        types = {"--schedulers": self.scheduler, "--optimizers": self.optimizer}
        return {**{option: name for option, name in types.items() if name}, **self.grid}

    @property
    def label(self) -> str:
        """Such as `adam learning_rate=0.01`. Each key is cut to the shortest ending that tells it apart."""
        values = [f"{_ending(key, self.grid)}={value}" for key, value in self.grid.items()]
        number = self.number and f"#{self.number}"
        return " ".join(part for part in (number, self.scheduler, self.optimizer, *values) if part)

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
    ranges: Mapping[str, Range] = field(default_factory=dict)
    trials: int | None = None
    """How many points a search draws. Without it, the sweep runs every point."""

    @classmethod
    def parse(
        cls,
        schedulers: str | None,
        optimizers: str | None,
        grid: Sequence[str],
        seeds: int = 1,
        ranges: Sequence[str] = (),
        trials: int | None = None,
    ) -> "SearchSpace":
        """The space that the options of these names ask for, as they were typed."""
        if ranges and not trials:
            raise InputError("--range needs --trials N, the number of runs to draw from it")
        scheduler_types = _types("--schedulers", schedulers, Scheduler.types, also=[NO_SCHEDULER])
        values = _values([*(("--grid", each) for each in grid), *(("--range", each) for each in ranges)])
        return cls(
            scheduler_types,
            _types("--optimizers", optimizers, Optimizer.types),
            {key: each for key, each in values.items() if not isinstance(each, Range)},
            seeds,
            {key: each for key, each in values.items() if isinstance(each, Range)},
            trials,
        )

    @property
    def axes(self) -> dict[str, Range | Sequence[str]]:
        """All that varies but the seed, by its config key or its option."""
        types = {"--schedulers": self.schedulers, "--optimizers": self.optimizers}
        return {**{option: names for option, names in types.items() if names}, **self.ranges, **self.grid}

    @property
    def run_count(self) -> int:
        size = math.prod(axis.size if isinstance(axis, Range) else len(axis) for axis in self.axes.values())
        return int(min(self.trials, size) if self.trials else self.seeds * size)

    def combinations(self) -> list[Combination]:
        """Every point; or for a search, a few that between them have each choice and each end of a range."""
        axes = [axis.ends if isinstance(axis, Range) else axis for axis in self.axes.values()]
        points: Iterable[Sequence[str]] = itertools.product(*axes)
        if self.trials:
            points = ([axis[at % len(axis)] for axis in axes] for at in range(max(map(len, axes))))
        return [Combination.of(dict(zip(self.axes, point, strict=True))) for point in points]

    def refuse_replaced(self, overrides: Sequence[str]) -> None:
        """Refuse a `--set` whose value every run would replace."""
        for override in overrides:
            key = override.partition("=")[0].strip()
            options = [option for option, keys in self._chosen_types().items() if key in keys]
            options += [
                f"{self._option} {varied}"
                for varied in self.axes
                if f"{_canonical(key)}.".startswith(f"{_canonical(varied)}.")
                or {key, varied} == {"train.steps", "train.epochs"}
            ]
            if options:
                raise InputError(
                    f"--set {key} has no effect, since {options[0]} replaces it; give one of them"
                )

    @property
    def _option(self) -> str:
        return "--range" if self.trials else "--grid"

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
            for key in self.axes.keys() & keys:
                raise InputError(f"{self._option} {key} and {option} vary the same thing; give one of them")
        if self.trials and not self.axes:
            raise InputError("--trials needs something to search, such as `--range optimizer.lr=1e-4..1e-1`")
        if self.trials and self.seeds > 1:
            raise InputError(
                "--seeds does not go with --trials; sweep the best run's config over seeds afterwards"
            )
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


def _values(options: Sequence[tuple[str, str]]) -> dict[str, Range | list[str]]:
    """The choices or the range of each key, from `--grid` and `--range` options with their texts."""
    found: dict[str, Range | list[str]] = {}
    for option, given in options:
        key, _, text = (part.strip() for part in given.partition("="))
        choices, numbers = _split_values(text), Range.parse(key, text) if option == "--range" else None
        if option == "--range" and not (key and (numbers or (all(choices) and len(choices) > 1))):
            examples = "`optimizer.lr=1e-4..1e-1`, or choices such as `data.batch_size=32,128`"
            raise InputError(f"--range {given}: write KEY=LOW..HIGH, such as {examples}")
        if not key or not all(choices):
            raise InputError(f"--grid {given}: write KEY=V1,V2, such as `optimizer.learning_rate=0.001,0.01`")
        if any(_canonical(key) == _canonical(other) for other in found):
            raise InputError(f"{option} {key} is given twice; list all its values in one option")
        found[key] = numbers or list(dict.fromkeys(choices))
    return found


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

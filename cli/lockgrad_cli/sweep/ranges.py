"""`Range`: the numbers that a search may give a key, from `--range KEY=LOW..HIGH`."""

import math
import re
from dataclasses import dataclass
from typing import Self

from lockgrad_cli.errors import InputError

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(?::(log|linear))?")
_LOG_RATIO = 10
_DIGITS = 3


@dataclass(frozen=True)
class Range:
    """The numbers that a search draws from, with both ends."""

    low: float
    high: float
    log: bool
    whole: bool
    """Whether it holds whole numbers alone. `parse` goes by the spelling, since it knows no config."""

    @classmethod
    def parse(cls, key: str, text: str) -> Self | None:
        """The range that `LOW..HIGH` spells, perhaps with `:log` or `:linear`. None for any other text."""
        if (found := _RANGE.fullmatch(text)) is None or "..." in text:
            return None
        low, high, scale = float(found[1]), float(found[2]), found[3]
        if not (low < high and math.isfinite(high - low)):
            raise InputError(f"--range {key}={text}: LOW must be below HIGH, and both must be finite")
        if scale == "log" and low <= 0:
            raise InputError(f"--range {key}={text}: a log scale needs a LOW above 0")
        is_wide = low > 0 and round(high / low, 6) >= _LOG_RATIO
        is_whole = all(end.lstrip("+-").isdigit() for end in (found[1], found[2]))
        return cls(low, high, log=scale == "log" if scale else is_wide, whole=is_whole)

    @property
    def size(self) -> float:
        """How many values it holds."""
        return self.high - self.low + 1 if self.whole else math.inf

    @property
    def ends(self) -> list[str]:
        return [_spelt(self.low), _spelt(self.high)]

    def at(self, share: float) -> float:
        """The value that lies this share of the way along the range, on its scale."""
        low, high = self.low, self.high + self.whole  # A whole number stands for all up to the next.
        value = float(low * (high / low) ** share if self.log else low + (high - low) * share)
        return math.floor(value) if self.whole else value

    def spell(self, value: float) -> str:
        """A drawn value as a config takes it, without the digits that would only clutter a label."""
        if not self.whole:
            span = self.high - self.low
            value = round(value, _DIGITS - 1 - math.floor(math.log10(min(value, span) if self.log else span)))
        return _spelt(min(max(value, self.low), self.high), self.whole)

    def __str__(self) -> str:
        return f"{'whole numbers from ' * self.whole}{' to '.join(self.ends)}{', on a log scale' * self.log}"


def _spelt(number: float, whole: bool = True) -> str:
    return str(int(number)) if whole and float(number).is_integer() else repr(float(number))

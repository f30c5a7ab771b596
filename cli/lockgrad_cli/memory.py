"""How much memory a process may take, and the refusal of work that needs more."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lockgrad.resources import control_groups
from lockgrad_cli import system
from lockgrad_cli.errors import InputError

PROCESS_BYTES = 100_000_000
"""About what a process takes apart from its arrays: Python, NumPy, LLVM and MPI."""

_UNITS = ("kB", "MB", "GB", "TB", "PB", "EB")


class Limit(NamedTuple):
    """One bound on memory."""

    each: int
    """The bytes that the limit leaves to each process."""
    words: str
    """A clause that names it, such as "this machine has 8.0 GB"."""


def memory_limit(processes: int = 1, root: Path = Path("/")) -> Limit:
    """The tightest limit on each of so many processes: the machine's, a control group's or `ulimit`'s."""
    total = system.physical_memory()
    limits = [Limit(total // processes, f"this machine has {size_in_words(total)}")]
    limits += [
        Limit(size // processes, f"the container or batch job is limited to {size_in_words(size)}")
        for size in _control_group_limits(root)
    ]
    return min([*limits, *_process_limits()])


def require_memory(size: int, what: str, advice: str = "", processes: int = 1) -> None:
    """Refuse work that would run out of memory: so many processes, each with arrays of `size` bytes."""
    needed, limit = size + PROCESS_BYTES, memory_limit(processes)
    if needed > limit.each:
        share = f" on each of {processes:,} ranks" if processes > 1 else ""
        problem = f"{what} needs about {size_in_words(needed)} of memory{share}, and {limit.words}"
        raise InputError(f"{problem}; {advice}" if advice else problem)


def size_in_words(count: int) -> str:
    power = min(max((len(str(count)) - 1) // 3, 1), len(_UNITS))
    return f"{count / 1000**power:,.1f} {_UNITS[power - 1]}"


def _control_group_limits(root: Path) -> Iterator[int]:
    for folder in control_groups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no limit
                yield int((folder / name).read_bytes())


def _process_limits() -> Iterator[Limit]:
    """The `ulimit` bounds. They count address space, of which libraries and threads reserve much unused."""
    for flag, allowed in system.ulimits().items():
        import psutil

        usage = psutil.Process().memory_info()
        counted = usage.vms if flag == "-v" else getattr(usage, "data", 0)  # Only Linux reports `data`.
        left = max(allowed - max(counted - usage.rss, 0), 0)
        yield Limit(left, f"`ulimit {flag}` leaves {size_in_words(left)}")

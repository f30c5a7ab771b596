"""How many threads this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from lockgrad.core.control_groups import control_groups


def available_threads(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or fewer if a container's CPU quota says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for the process's control group and each group above it, in versions 1 and 2."""
    for folder in control_groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period

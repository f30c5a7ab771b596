"""The cores that this process may use, and the Linux control groups that limit its cores and memory."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

from lockgrad import system


def control_groups(controller: str, root: Path = Path("/")) -> set[Path]:
    """The folders that may hold this process's limits for `controller`, such as `cpu` or `memory`.

    They are those of its own group and of each group above it, in versions 1 and 2. A container has its
    own group mounted as the top one, and lacks the others.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # The system has no control groups.
        return set()
    folders: set[Path] = set()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # Version 1 mounts each controller by its name. Version 2 lists none, and has one mount.
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(name.lstrip("/"))
            folders.update(mount / each for each in (group, *group.parents))
    return folders


def available_threads(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or fewer if a container's CPU quota says so."""
    return max(1, math.floor(min([system.cores(), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for the process's control group and each group above it, in versions 1 and 2."""
    for folder in control_groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                quota, period = map(int, b" ".join((folder / name).read_bytes() for name in names).split())
                if quota > 0:
                    yield quota / period

"""Linux control groups, by which a container or a batch system limits a process's cores and memory."""

from pathlib import Path


def control_groups(controller: str, root: Path = Path("/")) -> set[Path]:
    """The folders that may hold this process's limits for `controller`, such as `cpu` or `memory`.

    They are those of its own group and of each group above it, in versions 1 and 2. A container has its
    own group mounted as the top one, and lacks the others.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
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

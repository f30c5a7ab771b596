import subprocess
import sys

import pytest

from lockgrad_cli import memory
from lockgrad_cli.errors import InputError
from lockgrad_cli.memory import Limit, memory_limit, require_memory, size_in_words
from tests.jobs import linear, write_job
from tests.ranks import TRAINER

NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 1000}, 1000),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 2000}, 2000),
        ("0::/a/b", {"a/b/memory.max": 3000, "a/memory.max": 5000, "a/other/memory.max": 10}, 3000),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 1000}, 1000),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
                "memory/slurm/job/memory.limit_in_bytes": 4000,
                "memory/other/memory.limit_in_bytes": 10,
            },
            4000,
        ),
    ],
)
def test_the_tightest_control_group_around_the_process_counts(tmp_path, groups, files, expected):
    contents = {f"sys/fs/cgroup/{name}": size for name, size in files.items()} | {"proc/self/cgroup": groups}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    words = f"the container or batch job is limited to {size_in_words(expected)}"
    assert memory_limit(root=tmp_path) == (expected, words)
    assert memory_limit(2, tmp_path) == (expected // 2, words)


def test_without_control_groups_the_machine_is_the_limit(tmp_path):
    assert memory_limit(root=tmp_path).words.startswith("this machine has")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_a_job_that_ulimit_has_no_room_for_is_refused(tmp_path):
    import resource

    job = write_job(tmp_path, layers=[linear(14_000), linear(14_000), linear(1)])
    result = subprocess.run(
        [*TRAINER, "check", job],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "`ulimit -v` leaves" in " ".join(result.stderr.split())


def test_the_refusal_counts_the_process_too_and_names_the_limit(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda processes: Limit(10**9, "there is less"))
    require_memory(800_000_000, "this")
    with pytest.raises(InputError, match=r"this needs about 1.1 GB of memory, and there is less; shrink it"):
        require_memory(999_000_000, "this", "shrink it")


@pytest.mark.parametrize(
    ("count", "words"), [(300, "0.3 kB"), (1_250_000_000, "1.2 GB"), (10**22, "10,000.0 EB")]
)
def test_sizes_in_words(count, words):
    assert size_in_words(count) == words

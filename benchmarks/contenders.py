"""Running one job on the `trainer` on PATH, or on a peer, in a process of its own."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = ["torch", "torch-compile", "jax", "jax-scan"]


def our_command(job, folder, *settings):
    return ["trainer", "run", job, "--out", folder, *(f"--set={each}" for each in settings)]


def peer_command(job, name):
    return [sys.executable, Path(__file__).with_name("peer.py"), job, name]


def measure(command, environment=None):
    """A process's seconds and its peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def our_summary(job, *settings, environment=None):
    """The run's summary, and its process's `peak_mb`."""
    with tempfile.TemporaryDirectory() as folder:
        _, megabytes = measure(our_command(job, folder, *settings), environment)
        return json.loads(Path(folder, "summary.json").read_text()) | {"peak_mb": megabytes}


def our_step(job, *settings):
    """A step's microseconds, with batching and the logging of every step, and the peak megabytes."""
    summary = our_summary(job, *settings)
    return summary["train_seconds"] / summary["steps"] * 1e6, summary["peak_mb"]


def peer_step(job, name):
    result = json.loads(subprocess.run(peer_command(job, name), check=True, capture_output=True).stdout)
    return result["step_us"], result["peak_mb"]


def our_step_time(job, *settings):
    return our_step(job, *settings)[0]


def cold_compile_seconds(job):
    """Tracing and compiling, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "LOCKGRAD_CACHE": cache}
        return our_summary(job, "train.steps=1", environment=environment)["compile_seconds"]


def step_size(job):
    """The nodes in a step's graph, and the floating-point operations in its matrix products."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["trainer", "check", job, "--emit", folder], check=True, capture_output=True)
        graph, schedule = (Path(folder, name).read_text() for name in ("graph.txt", "schedule.txt"))
    products = [line for line in schedule.splitlines() if line.startswith("  matmul")]
    in_branches = sum("in a branch" in line for line in products)

    def operations(line):
        # Of a `switch`, one case runs in a step, with a forward product and two backward ones.
        share = 3 / in_branches if "in a branch" in line else 1
        return 2 * math.prod(map(int, line.split()[1].split("×"))) * share

    return graph.count("\n%"), sum(map(operations, products))

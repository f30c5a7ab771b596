"""Running one job on the `trainer` on PATH, or on a peer, in a process of its own."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = ["torch", "torch-compile", "jax", "jax-scan"]


def our_command(job, folder, *settings):
    return ["trainer", "run", job, "--out", folder, *(f"--set={each}" for each in settings)]


def peer_command(job, name):
    return [sys.executable, Path(__file__).with_name("peer.py"), job, name]


def our_summary(job, *settings, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(our_command(job, folder, *settings), check=True, capture_output=True, env=environment)
        return json.loads(Path(folder, "summary.json").read_text())


def our_step_time(job, *settings):
    """In microseconds, with batching and the logging of every step."""
    summary = our_summary(job, *settings)
    return summary["train_seconds"] / summary["steps"] * 1e6


def peer_step_time(job, name):
    return json.loads(subprocess.run(peer_command(job, name), check=True, capture_output=True).stdout)[
        "step_us"
    ]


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

"""Running one job on the `trainer` on PATH, or on a peer, in a process of its own."""

import json
import os
import re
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


def step_nodes(job):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["trainer", "check", job, "--emit", folder], check=True, capture_output=True)
        return Path(folder, "graph.txt").read_text(encoding="utf-8").count("\n%")


def step_operations(job, *settings):
    """The floating-point operations in the products that a step runs, as `--profile` counts them."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*our_command(job, folder, "train.steps=2", *settings), "--profile"]
        printed = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    found = re.search(r"([\d,]+) floating-point operations", printed)
    return int(found[1].replace(",", "")) if found else 0

"""Running one job on the `trainer` on PATH, or on a peer, in a process of its own."""

import json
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

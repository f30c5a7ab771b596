"""Jobs on several processes: starting the command as a user would, and finding what it has started."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.jobs import assert_close_weights, linear, log_of, regression_rows, write_job

TRAINER = [sys.executable, "-c", "from lockgrad_cli.commands import main; main()"]
PATIENCE_SECONDS = 120


def on(devices, strategy="data", **keys):
    """The override that puts a job on so many devices."""
    return f"parallel={json.dumps({'strategy': strategy, 'devices': devices, **keys})}"


def assert_close_runs(first, second, tolerance=1e-9):
    """The same log and weights, but for the order in which sums were taken."""
    lines, expected = log_of(first), log_of(second)
    assert list(map(list, lines)) == list(map(list, expected))
    for line, wanted in zip(lines, expected, strict=True):
        np.testing.assert_allclose(
            list(line.values()), list(wanted.values()), rtol=tolerance, atol=tolerance, err_msg=str(wanted)
        )
    assert_close_weights(first, second, tolerance)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def _status(process_id):
    """The state as `ps` shows it, and the parent's id."""
    try:
        state, parent, *_ = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    except (OSError, ValueError):
        return "", 0
    return state, int(parent)


def state_of(process_id):
    """Such as `R` for running or `T` for stopped, or nothing once the process has ended."""
    return _status(process_id)[0].strip("ZX")


def descendants(process_id):
    """The ids of a process's children, of theirs, and so on."""
    parents = {int(path.name): _status(path.name)[1] for path in Path("/proc").glob("[0-9]*")}
    found = [process_id]
    for parent in found:
        found += [child for child in parents if parents[child] == parent]
    return found[1:]


def ranks_under(process_id):
    """The process id of each rank, in the ranks' order."""
    found = {}
    for each in descendants(process_id):
        for variable in Path(f"/proc/{each}/environ").read_bytes().split(b"\0"):
            if variable.startswith(b"PMI_RANK="):
                found[int(variable.partition(b"=")[2])] = each
    return [found[rank] for rank in sorted(found)]


@contextlib.contextmanager
def started(*command, **options):
    """A process whose output is read as text. If a test fails, it is killed with all that it started."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [process.pid, *descendants(process.pid)]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(each, signal.SIGKILL)


def wait_for_steps(process, folder):
    """Until the run has logged a step and saved a checkpoint."""
    wait_until(lambda: process.poll() is not None or any(folder.glob("checkpoints/step-*")))
    assert process.poll() is None, process.stderr.read()


def write_uneven_job(folder, **sections):
    """Batches of 8, 8 and 1 rows, and 7 rows to validate on: with two devices, one may get no row."""
    keys = {
        "data": {"validation": 0.29},
        "layers": [linear(8), "batch_norm", "tanh", {"type": "dropout", "p": 0.2}, linear(4), linear(1)],
        "optimizer": {"type": "momentum", "lr": 0.02},
        "dtype": "float64",
    }
    return write_job(folder, regression_rows(24), **keys | sections)


def write_endless_job(folder):
    """For two ranks, with a checkpoint soon after its start."""
    return write_uneven_job(
        folder,
        mode="static",
        parallel={"strategy": "data", "devices": 2},
        train={"steps": 10**7, "validate_every": 1000},
        checkpoint={"every_steps": 10},
    )

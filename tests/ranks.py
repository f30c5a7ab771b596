"""Jobs on several processes: starting the command as a user would, and finding what it has started."""

import contextlib
import json
import subprocess
import sys
import time

import numpy as np
import psutil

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


def state_of(process_id):
    """Such as `running` or `stopped`, or nothing once the process has ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if (state := psutil.Process(process_id).status()) not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
            return state
    return ""


def descendants(process_id):
    """The ids of a process's children, of theirs, and so on."""
    return [child.pid for child in psutil.Process(process_id).children(recursive=True)]


def ranks_under(process_id):
    """The process id of each rank, in the ranks' order."""
    ranks = {psutil.Process(each).environ().get("PMI_RANK"): each for each in descendants(process_id)}
    return [ranks[rank] for rank in sorted(filter(None, ranks), key=int)]


@contextlib.contextmanager
def started(*command, **options):
    """A process whose output is read as text. If a test fails, it is killed with all that it started."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, command)), text=True, errors="replace", **pipes, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [process.pid, *descendants(process.pid)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        psutil.Process(each).kill()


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

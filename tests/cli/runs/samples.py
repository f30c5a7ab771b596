"""Run folders made without training anything."""

import contextlib
import dataclasses

import numpy as np
import pytest

from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.summary import Summary


@contextlib.contextmanager
def room_for(size):
    """No file may grow past so many bytes, as on a disk that is nearly full."""
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of files")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def log_steps(writer, first, last, scale=1.0):
    steps = np.arange(first, last + 1)
    losses = (scale / steps).astype(np.float32)
    writer.write({"step": steps, "epoch": (steps + 9) // 10, "lr": np.full(len(steps), 0.01), "loss": losses})


def sample_run(path, *, name="sample", steps=100, scale=1.0, validates=True, config="seed: 0\n", **changes):
    """A run whose loss at step N is `scale`/N, validated every ten steps."""
    summary = Summary(name=name, total_steps=steps)
    final = {"lr": 0.01, "loss": scale / steps}
    with RunFolder.create(path, summary, config) as folder, folder.metrics_writer() as writer:
        for last in range(10, steps + 1, 10):
            log_steps(writer, last - 9, last, scale)
            if validates:
                validation = {"val_loss": 2 * scale / last, "val_accuracy": 1 - 1 / last}
                writer.write({"step": last, **validation})
                final |= validation
        ending = {"status": "done", "steps": steps, "final": final, "train_seconds": 2.0}
        folder.write_summary(dataclasses.replace(summary, **ending | changes))
    return folder

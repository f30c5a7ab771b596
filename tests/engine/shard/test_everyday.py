"""A model of everyday ops and a second gradient, under data parallelism."""

import numpy as np
import pytest

from tests.jobs import run, write_job
from tests.ranks import assert_close_runs, on
from tests.systems import needs_ranks

MODEL = """
import lockgrad
from lockgrad import nn

class Net(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(3, 6)

    def forward(self, x):
        return self.layer(x)

    def loss(self, x):
        x.requires_grad = True
        h = nn.functional.dropout(self(x), 0.2) + lockgrad.randint(3, (len(x), 6))
        ids = h.topk(2).indices
        left, right = lockgrad.pad(h, (1, 1), "reflect").split(4, 1)
        parts = [
            h.gather(1, ids), h.scatter_add(1, ids, h), h[lockgrad.arange(len(x)), -ids[:, 0]], h.cumsum(0),
            h.cumsum(1), h.sort(0).values.tril(), h.std(0), h.norm(3, 1), h.logsumexp(1), h.abs().log1p(),
            (h > 0).sort(0).values, lockgrad.einsum("bi,bj,cj->ci", left, right, left) / 100,
        ]
        total = sum(part.sin().mean() for part in parts)
        return total + lockgrad.grad(total, x, create_graph=True)[0].norm()
"""


@needs_ranks
@pytest.mark.slow
def test_everyday_ops_train_on_three_devices_as_on_one(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    rows = {"x": np.random.default_rng(0).normal(size=(18, 3))}
    network = {"type": "python", "factory": "net.py:Net"}
    job = write_job(tmp_path, rows, network=network, loss=None, dtype="float64", train={"steps": 3})
    assert_close_runs(run(job, on(3)), run(job, out="alone"))

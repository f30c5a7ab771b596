import numpy as np
import pytest

from lockgrad_cli.train import divergence
from tests.jobs import checkpoints_of, column, regression_rows, run, sets, summary_of, trainer, write_job

MODEL = """\
from lockgrad import nn, scan

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 4, bias=False), nn.Linear(4, 1)

    def forward(self, x):
        h = self.first(x)
        h = {}
        return self.last(h)
"""
NORM = "(h * h).sum(-1, keepdims=True).sqrt() * h"


def job_with(folder, expression, zero_row=None, **sections):
    """It takes seven steps to an epoch, in the order of the rows."""
    rows = regression_rows(56)
    if zero_row is not None:
        rows["x"][zero_row] = 0
    (folder / "model.py").write_text(MODEL.format(expression))
    network = {"type": "python", "factory": "model.py:Net"}
    data = {"shuffle": False} | sections.pop("data", {})
    return write_job(folder, rows, data=data, network=network, train={"steps": 20}, **sections)


def failure(job, *overrides):
    message = trainer("run", job, "--out", job.parent / "run", *sets(*overrides), exit_code=1)
    summary = summary_of(job.parent / "run")
    assert summary["status"] == "failed" and f"Error: {summary['reason']}" in message
    return summary["reason"]


@pytest.mark.parametrize("mode", ["eager", "static"])
@pytest.mark.parametrize("every_steps", ["null", 3, 5])
def test_the_gradient_of_a_root_of_zero_is_traced_to_its_line(tmp_path, mode, every_steps):
    job = job_with(tmp_path, NORM, zero_row=35)
    reason = failure(job, f"mode={mode}", f"checkpoint.every_steps={every_steps}")
    assert "at step 5, the gradient of `sqrt` gave NaN" in reason and "learning rate" not in reason
    assert f"model.py, line 10 (`h = {NORM}`)" in reason
    assert list(checkpoints_of(tmp_path / "run")) == ([3] if every_steps == 3 else [])


def test_a_fault_in_one_of_a_steps_batches_is_traced_to_its_line(tmp_path):
    reason = failure(job_with(tmp_path, NORM, zero_row=35), "train.accumulate=3")
    assert "at step 2, the gradient of `sqrt` gave NaN" in reason and "model.py, line 10" in reason


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (
            "scan(lambda c, x: (c, x.abs().log()), None, h)[1]",
            "at step 5, `log` of 0",
        ),
        ("(h * 0 - 4).sqrt()", "at step 1, `sqrt` of -4 gave NaN"),
        ("h.abs().log()", "at step 5, `log` of 0 gave an infinity"),
        ("h / h.abs()", "of 0 and 0 gave NaN"),
        ("(h * 0 + 500).exp()", "`exp` of 500 gave an infinity"),
        ("(h.detach() - 99).sqrt().where(h > 99, 1) * h.abs().log()", "`log` of 0"),
        ("(h + nn.Buffer([0, 0, 0, -float('inf')])).softmax() * h.abs().log()", "`log` of 0"),
    ],
)
def test_the_op_that_is_named_is_the_one_whose_result_spoiled_the_loss(tmp_path, expression, words):
    reason = failure(job_with(tmp_path, expression, zero_row=35))
    assert words in reason and "line 10" in reason and "learning rate" not in reason


def test_a_fault_that_only_validation_meets_is_named(tmp_path):
    rows = regression_rows(20, seed=1)
    rows["x"][-1] = 0
    np.savez(tmp_path / "held_out.npz", **rows)
    job = job_with(tmp_path, "h.abs().log()", data={"validation": {"path": "held_out.npz"}})
    assert "at step 7: in validation, `log` of 0" in failure(job)


def test_a_schedule_that_watches_validation_is_replayed(tmp_path, monkeypatch):
    rates, first_fault = [], divergence.find_non_finite
    monkeypatch.setattr(
        divergence,
        "find_non_finite",
        lambda step, given: rates.append(given["rate"]) or first_fault(step, given),
    )
    plateau = {"type": "reduce_on_plateau", "monitor": "val_loss", "patience": 0, "threshold": 0.9}
    np.savez(tmp_path / "held_out.npz", **regression_rows(8, seed=1))
    held_out = {"validation": {"path": "held_out.npz"}}
    job = job_with(tmp_path, NORM, zero_row=50, data=held_out, scheduler=plateau)
    assert "at step 7, the gradient of `sqrt`" in failure(job, "train.validate_every=2")
    assert rates == column(tmp_path / "run", "lr")[6:7] < [0.01]


def test_a_layer_of_a_config_is_named(tmp_path):
    layers = [{"type": "linear", "out": 1, "init": {"type": "constant", "value": 3e38}, "name": "huge"}]
    assert "gave an infinity in `huge`" in failure(write_job(tmp_path, layers=layers))


def test_a_true_divergence_keeps_its_advice(tmp_path):
    reason = failure(job_with(tmp_path, "h"), "optimizer={type: sgd, lr: 100}")
    assert reason.endswith("; try a lower learning rate, or `optimizer.grad_clip`")


def test_a_sound_run_replays_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(divergence, "explained")
    assert summary_of(run(job_with(tmp_path, NORM)))["status"] == "done"

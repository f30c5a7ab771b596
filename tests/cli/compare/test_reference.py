"""Each known source of false alarms, made to strike, and a real fault beside it that must still show."""

import numpy as np
import pytest

from lockgrad.ir.ops.elementwise import ADD
from lockgrad.ir.ops.op import Constant
from lockgrad.ir.ops.reductions import Einsum, Sum
from lockgrad.ir.rewrite import Rewriter
from lockgrad_cli.compare.reference import distance, unequal
from tests.cli.compare.faults import ScaledProduct, compared, plant
from tests.jobs import linear, regression_rows, write_job


class Shifted(Rewriter):
    """A layer's sums are off by a fixed amount, as if they were added in another order."""

    def __init__(self, layer, amount):
        super().__init__()
        self.layer, self.amount = layer, amount

    def emit(self, op, *inputs):
        node = self.add(op, *inputs)
        if isinstance(op, Einsum | Sum) and self.current.scope == self.layer and node.shape[-1] == 1:
            return self.add(ADD, node, self.add(Constant(self.amount, node.dtype)))
        return node


def widest(comparison):
    return max(gap.relative for gap in comparison.gaps)


def cancelling_rows():
    """Their sums under weights of one are zero but for rounding."""
    x = regression_rows(8)["x"]
    x[:, 2] = -(x[:, 0] + x[:, 1])
    return {"x": x, "y": np.ones(8, np.float32)}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", ["adam", "lamb", "adamax", "adagrad", "rmsprop"])
def test_a_gradient_that_is_all_noise_raises_no_alarm(tmp_path, optimizer, dtype):
    job = write_job(tmp_path, layers=[linear(6), "batch_norm", linear(1)], dtype=dtype)
    comparison = compared(job, f"optimizer={{type: {optimizer}, epsilon: 1e-20}}")
    assert comparison.agree and widest(comparison) > 0.01


@pytest.mark.parametrize("causal", [False, True])
def test_attentions_key_bias_and_mask_raise_no_alarm_and_hide_no_fault(tmp_path, monkeypatch, causal):
    x = np.random.default_rng(0).standard_normal((16, 5, 4), dtype=np.float32)
    layers = [{"type": "attention", "heads": 2, "causal": causal}, "flatten", linear(1, name="top")]
    job = write_job(tmp_path, {"x": x, "y": 10 * x.sum((1, 2))}, layers=layers)
    comparison = compared(job)
    assert comparison.agree and widest(comparison) > 1e-3
    plant(monkeypatch, ScaledProduct, "top", (20, 1))
    assert compared(job).difference.tensor == "top.weight gradient"


@pytest.mark.parametrize(("amount", "agree"), [(3e-8, True), (1e-4, False)])
def test_inputs_on_relus_kink_may_fall_either_way(tmp_path, monkeypatch, amount, agree):
    layers = [linear(1, name="sum", init="ones", bias=False), "relu", linear(1)]
    job = write_job(tmp_path, cancelling_rows(), layers=layers, optimizer="sgd", train={"steps": 1})
    plant(monkeypatch, Shifted, "sum", amount)
    comparison = compared(job)
    assert comparison.agree == agree and widest(comparison) > 1e-5


@pytest.mark.parametrize(("amount", "agree"), [(1e-7, True), (1e-3, False)])
def test_a_condition_on_a_rounding_edge_may_fall_either_way(tmp_path, monkeypatch, amount, agree):
    edge = 0.5 if agree else 0.5001
    arrays = {"x": np.float32([[0.1, 0.15, 0.25]]), "y": np.float32([1])}
    cases = [{"when": f"sum(x) > {edge}", "layers": [linear(1)]}]
    layers = [{"type": "switch", "name": "pick", "cases": cases, "default": [linear(1)]}]
    plant(monkeypatch, Shifted, "pick", amount)
    comparison = compared(write_job(tmp_path, arrays, layers=layers))
    assert comparison.agree == agree and widest(comparison) > 0.01


def test_ties_in_a_max_pool_raise_no_alarm_and_hide_no_fault(tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    x = generator.integers(0, 2, (16, 1, 3, 3)).repeat(4, 2).repeat(4, 3).astype(np.float32) * 0.7
    convolution = {"type": "conv2d", "out": 4, "kernel": 3, "padding": 1}
    pool = {"type": "max_pool2d", "kernel": 2}
    layers = [convolution | {"name": "low"}, "relu", pool, convolution, pool, "flatten", linear(1)]
    job = write_job(tmp_path, {"x": x, "y": x.mean((1, 2, 3))}, layers=layers, train={"steps": 20})
    assert compared(job).agree
    plant(monkeypatch, ScaledProduct, "low", (3, 3, 1, 4))
    difference = compared(job).difference
    assert (difference.step, difference.tensor) == (1, "low.weight gradient")


def test_flushed_denormals_raise_no_alarm(tmp_path):
    arrays = {name: array * np.float32(1e-19) for name, array in regression_rows(8).items()}
    layers = [linear(1, bias=False)]
    job = write_job(tmp_path, arrays, layers=layers, optimizer={"type": "momentum", "lr": 1e30})
    comparison = compared(job)
    assert comparison.agree and widest(comparison) > 0.01


def test_a_float64_job_is_held_to_float64_rounding(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=[linear(5), linear(1, name="top")], dtype="float64")
    assert compared(job).agree
    plant(monkeypatch, ScaledProduct, "top", (5, 1), 1 + 1e-10)
    assert compared(job).difference.tensor == "top.weight gradient"


def test_a_side_that_makes_a_nan_is_wrong(tmp_path, monkeypatch):
    plant(monkeypatch, ScaledProduct, "top", (8, 1), np.nan)
    difference = compared(write_job(tmp_path, layers=[linear(5), linear(1, name="top")])).difference
    assert (difference.tensor, difference.wrong) == ("top output", (1,))


def test_all_that_is_no_number_counts_as_one_value():
    first, second = np.float32([np.nan, np.inf, np.nan, 1, 1]), np.float32([np.nan, np.nan, 0, np.inf, 3])
    assert unequal(first, second).tolist() == [False, False, True, True, True]
    assert distance(first, second).tolist() == [0, 0, np.inf, np.inf, 2]

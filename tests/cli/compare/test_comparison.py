"""It must be able to fail, and it must not cry wolf."""

from pathlib import Path

import numpy as np
import pytest

from lockgrad_cli.compare.comparison import StepLimit
from lockgrad_cli.init.examples import examples
from tests.cli.compare.faults import (
    CaseNeverTaken,
    FrozenInput,
    RepeatedIdDropped,
    ScaledProduct,
    compared,
    plant,
)
from tests.jobs import linear, regression_rows, run, weights_of, write_gan, write_job

REFERENCE_JOBS = sorted((Path(__file__).parents[2] / "reference").glob("*/*/job.yaml"))
assert REFERENCE_JOBS
# Op by op, 200 steps of one of these take a minute or more.
LARGE_EXAMPLES = {"characters", "dcgan", "lstm", "pinn", "unet", "vae", "wgan"}
TWO_LAYERS = [linear(5, name="low"), "relu", linear(1, name="top")]


def where(comparison):
    difference = comparison.difference
    return difference.step, difference.tensor, difference.layer, difference.seen_in, difference.wrong


def test_a_frozen_rate_is_caught_when_the_rate_first_changes(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=TWO_LAYERS, scheduler={"type": "step_decay", "step_size": 3})
    plant(monkeypatch, FrozenInput, "rate", 0.01)
    assert where(compared(job)) == (4, "lr", None, "low.weight", (1,))


def test_a_frozen_dropout_mask_is_caught_at_the_second_step(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=[linear(5), {"type": "dropout", "name": "drop"}, linear(1)])
    plant(monkeypatch, FrozenInput, "step", 1)
    assert where(compared(job)) == (2, "drop output", "drop", "loss", (1,))


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "{type: adam, lazy_mode: true}"])
def test_a_dropped_id_is_caught_in_the_first_batch_that_repeats_one(tmp_path, monkeypatch, optimizer):
    arrays = {"x": np.array([0, 1, 2, 3, 4, 5, 6, 7, 3, 8, 3, 9]), "y": regression_rows(12)["y"]}
    table = {"type": "embedding", "name": "table", "vocab": 10, "dim": 3, "sparse": True}
    job = write_job(tmp_path, arrays, data={"batch_size": 4, "shuffle": False}, layers=[table, linear(1)])
    plant(monkeypatch, RepeatedIdDropped)
    assert where(compared(job, f"optimizer={optimizer}"))[:3] == (3, "table.weight gradient", "table")


def test_a_wrong_branch_is_caught_at_the_first_step_that_should_take_it(tmp_path, monkeypatch):
    arrays = regression_rows(6) | {"kind": np.float32([1, 0, 1, 2, 0, 2])}
    cases = [{"when": f"sum(kind) == {kind}", "layers": [linear(1)]} for kind in (1, 2)]
    layers = [linear(4), {"type": "switch", "name": "pick", "cases": cases, "default": [linear(1)]}]
    job = write_job(tmp_path, arrays, data={"batch_size": 1, "shuffle": False}, layers=layers)
    plant(monkeypatch, CaseNeverTaken, 2)
    comparison = compared(job)
    assert where(comparison) == (4, "pick branch 3", "pick", "loss", (1,))
    assert comparison.difference.values == (1, 0)


@pytest.mark.parametrize(
    ("overrides", "seen_in"),
    [
        (["optimizer=adam"], "optimizer/top.weight.square"),
        (["optimizer=lamb"], "optimizer/top.weight.square"),
        (["optimizer={type: sgd, lr: 1e-5}"], "top.weight"),
        (["optimizer={type: sgd, lr: 1e-9}", "dtype=float64"], "top.weight"),
        (["optimizer={type: sgd, lr: 1, grad_clip: {type: global_norm, clip_norm: 0.1}}"], "low.weight"),
    ],
)
def test_a_gradient_that_is_off_by_one_percent_is_caught_at_once(tmp_path, monkeypatch, overrides, seen_in):
    job = write_job(tmp_path, layers=[linear(30, name="low"), "relu", linear(1, name="top")])
    plant(monkeypatch, ScaledProduct, "top", (30, 1))
    assert where(compared(job, *overrides)) == (1, "top.weight gradient", "top", seen_in, (1,))


def test_a_fault_in_the_backward_pass_is_laid_at_its_own_layer_and_not_those_below(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=TWO_LAYERS)
    plant(monkeypatch, ScaledProduct, "top", (8, 5))
    assert where(compared(job, sides=("static", "eager")))[1:] == (
        "top input gradient",
        "top",
        "optimizer/low.weight.square",
        (0,),
    )


def test_a_fault_in_a_gans_second_update_is_caught(tmp_path, monkeypatch):
    plant(monkeypatch, ScaledProduct, "g1", (2, 4))
    assert where(compared(write_gan(tmp_path)))[:3] == (1, "g1.weight gradient", "g1")


def test_a_fault_that_only_the_short_batch_meets_is_caught(tmp_path, monkeypatch):
    plant(monkeypatch, ScaledProduct, "low", (7, 5))
    assert where(compared(write_job(tmp_path, layers=TWO_LAYERS)))[:3] == (3, "low output", "low")


def test_the_planted_faults_are_in_the_code_that_a_run_executes(tmp_path, monkeypatch):
    job = write_job(tmp_path, layers=TWO_LAYERS, mode="static", optimizer="sgd", train={"steps": 1})
    sound = weights_of(run(job, out="sound"))
    plant(monkeypatch, ScaledProduct, "top", (5, 1), 2)
    faulty = weights_of(run(job, out="faulty"))
    assert [name for name in sound if (sound[name] != faulty[name]).any()] == ["top.weight"]


def test_a_model_that_reads_a_changing_value_that_no_trace_can_see_is_caught(tmp_path):
    (tmp_path / "model.py").write_text(
        "import ctypes, os\nfrom lockgrad import nn\n\n"
        "C_LIBRARY = 'ucrtbase' if os.name == 'nt' else None\n\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n        self.fc = nn.Linear(3, 1)\n\n"
        "    def forward(self, x):\n        return self.fc(x) + ctypes.CDLL(C_LIBRARY).rand() % 10007\n"
    )
    job = write_job(tmp_path, network={"type": "python", "factory": "model.py:Net"})
    assert not compared(job, sides=("eager", "graph")).agree


def test_graph_mode_agrees_with_eager_to_the_bit(tmp_path):
    comparison = compared(write_gan(tmp_path), sides=("eager", "graph"))
    assert comparison.agree and comparison.same_bits and comparison.steps == 6


def test_sides_that_both_diverge_agree_up_to_there(tmp_path):
    job = write_job(tmp_path, layers=[linear(5), linear(1)], optimizer={"type": "sgd", "lr": 10})
    comparison = compared(job, "train.steps=50")
    assert comparison.agree and comparison.diverged and 1 < comparison.steps < 10


@pytest.mark.parametrize(
    ("side", "kind", "step", "tensor"),
    [
        ("scheduler={type: step_decay, step_size: 4}", "step", 5, "lr"),
        ("optimizer.weight_decay=0.01", "step", 1, "optimizer/low.weight.square"),
        ("optimizer={type: sgd, lr: 0.01}", "step", 1, "low.weight"),
        ("network.layers.1=tanh", "step", 1, "top output"),
        ("network.layers.0.out=6", "start", 1, "low.weight"),
        ("network.layers.2.name=head", "start", 1, "top.weight"),
        ("seed=1", "start", 1, "low.weight"),
    ],
)
def test_sides_that_ask_for_other_training_differ_and_neither_is_blamed(tmp_path, side, kind, step, tensor):
    difference = compared(write_job(tmp_path, layers=TWO_LAYERS), sides=("graph", side)).difference
    assert (difference.kind, difference.step, difference.tensor, difference.wrong) == (kind, step, tensor, ())


@pytest.mark.parametrize(
    "sides",
    [
        ("eager", "optimizer.unique=false"),
        ("dtype=float64", "dtype=float32"),
        ("dtype=float32", "dtype=float64"),
        ("graph", "train={steps: 20, accumulate: 1}"),
    ],
)
def test_a_key_that_changes_only_the_rounding_raises_no_alarm(tmp_path, sides):
    comparison = compared(write_job(tmp_path, mode="static", train={"steps": 30}), sides=sides)
    assert comparison.agree and comparison.steps >= 20


def test_the_default_length_ends_on_time_but_never_before_the_third_step():
    length = StepLimit(200, seconds=5)
    assert [length.reached(*at) for at in [(2, 60), (3, 60), (199, 4), (200, 0)]] == [
        False,
        True,
        False,
        True,
    ]
    assert not StepLimit(200).reached(199, 1e9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "job", [*examples().values(), *REFERENCE_JOBS], ids=lambda job: "/".join(job.parts[-3:])
)
def test_no_alarm_on_any_example_or_reference_case_over_many_steps(job):
    steps = 10 if job.stem in LARGE_EXAMPLES else 200
    comparison = compared(job, f"train.steps={steps}", "parallel=null")
    assert comparison.difference is None
    assert comparison.steps == steps or comparison.diverged

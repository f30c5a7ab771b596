"""The tests that need a GPU, run on the host in its place."""

import re

import pytest

from tests.jobs import write_job
from tests.ranks import TRAINER
from tests.stand_in_gpu.libraries import StandIn

pytest.importorskip("cuda.bindings")
pytestmark = pytest.mark.slow

STEPS, JOBS = "tests/engine/backends/cuda/test_program.py", "tests/cli/distributed/test_devices.py"
A_CASE_OF_EVERY_GROUP = [
    "control_flow/all_branches",
    "embedding/adam_lazy",
    "embedding/clip_global_norm",
    "embedding/lookup_host_update",
    "gan/own_adam",
    "layers/conv",
    "layers/transformer",
    "optimizers/lamb",
    "schedulers/cyclic_lr",
    "train_step/adam",
]


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("stand-in"))


def assert_pass(stand_in, *arguments, **settings):
    output = stand_in.python(
        "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-m", "gpu", *arguments, **settings
    )
    assert re.search(r"\d+ passed", output) and "skipped" not in output, output


def test_reference_cases_under_the_sanitizers(stand_in):
    test = "tests/reference/test_cases.py::test_a_gpu_matches_the_reference"
    assert_pass(stand_in, *(f"{test}[{case}-static]" for case in A_CASE_OF_EVERY_GROUP), sanitized=True)


def test_reference_cases_op_by_op(stand_in):
    test = "tests/reference/test_cases.py::test_a_gpu_matches_the_reference"
    assert_pass(stand_in, f"{test}[control_flow/all_branches-graph]", f"{test}[layers/conv-eager]")


@pytest.mark.parametrize("which", ["random", "not random"])
def test_steps(stand_in, which):
    assert_pass(stand_in, STEPS, "-k", which)


def test_everyday_ops(stand_in):
    assert_pass(stand_in, "tests/engine/backends/cuda/test_everyday.py")


def test_jobs(stand_in):
    assert_pass(stand_in, JOBS, "-k", "not on_the_examples")


@pytest.mark.parametrize(
    ("setting", "words", "exit_code"),
    [
        ({"STAND_IN_GPUS": 0}, "finds no GPU", 2),
        ({"STAND_IN_DRIVER": 12040}, "driver is for CUDA 12.4; update it", 2),
        ({"STAND_IN_GPU_BYTES": 500}, "out of GPU memory", 2),
    ],
)
def test_what_the_driver_refuses_is_explained(stand_in, tmp_path, setting, words, exit_code):
    job = write_job(tmp_path, mode="static", device="cuda")
    output = stand_in.python(
        *TRAINER[1:], "run", job, "--out", tmp_path / "run", exit_code=exit_code, **setting
    )
    assert words in output and "Traceback" not in output


def test_a_sweep_forks_its_runs_before_the_driver_starts(stand_in, tmp_path):
    job = write_job(tmp_path, mode="static", device="auto")
    stand_in.python(*TRAINER[1:], "sweep", job, "--seeds", 2, "--out", tmp_path / "sweep")
    assert (tmp_path / "sweep" / "results.csv").read_text().count(",done,") == 2

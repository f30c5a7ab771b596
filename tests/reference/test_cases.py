import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.jobs import MODES, assert_same_run, column, sets, trainer, weights_of
from tests.ranks import on
from tests.systems import needs_ranks

CASES = sorted(job.parent for job in Path(__file__).parent.glob("*/*/job.yaml"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")


def train(case, mode, parent, device="cpu"):
    overrides = sets(f"mode={mode}", f"device={device}", "parallel={strategy: none, devices: 1}")
    trainer("run", case / "job.yaml", "--out", parent / mode, *overrides)
    return parent / mode


def assert_matches(folder, case):
    expected = json.loads((case / "expected.json").read_text("utf-8"))
    allowed = {"rtol": expected["rtol"], "atol": expected["atol"]}
    for name, values in expected["metrics"].items():
        tolerance = {"rtol": 1e-6, "atol": 1e-10} if name == "lr" else allowed
        np.testing.assert_allclose(column(folder, name), values, **tolerance, err_msg=name)
    weights = weights_of(folder)
    for name, values in load_file(case / "final.safetensors").items():
        np.testing.assert_allclose(weights[name], values, **allowed, err_msg=name, strict=True)


def test_no_case_is_missing():
    assert len(CASES) == 91


@each_case
def test_eager_matches_the_reference_and_graph_has_its_bits(case, tmp_path):
    eager = train(case, "eager", tmp_path)
    assert_matches(eager, case)
    assert_same_run(train(case, "graph", tmp_path), eager)


@each_case
def test_static_matches_the_reference(case, tmp_path):
    assert_matches(train(case, "static", tmp_path), case)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@each_case
def test_a_gpu_matches_the_reference(case, mode, tmp_path):
    assert_matches(train(case, mode, tmp_path, "cuda"), case)


def on_several_devices():
    """The `control_flow` cases as they are written, and one case in nine of the others under `data`."""
    for case in CASES:
        if case.parent.name == "control_flow":
            yield from ((case, mode, []) for mode in ("eager", "static"))
    for number, case in enumerate(CASES[2::9]):
        yield case, "graph" if number % 3 == 2 else "static", [on(2 + number % 2)]


@needs_ranks
@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "mode", "overrides"), list(on_several_devices()), ids=lambda value: getattr(value, "name", None)
)
def test_several_devices_match_the_reference(case, mode, overrides, tmp_path):
    trainer("run", case / "job.yaml", "--out", tmp_path / "run", *sets(f"mode={mode}", *overrides))
    assert_matches(tmp_path / "run", case)

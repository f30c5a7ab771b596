import json
from pathlib import Path

import numpy as np
import pytest

from lockgrad.core.context import default_float
from lockgrad.export import Port, to_onnx
from lockgrad.nn import functional
from lockgrad.step import Settings, Step
from tests.engine.export.test_model import session_of
from tests.engine.specs.building import network

with np.load(Path(__file__).with_name("layers.npz")) as recorded:
    TENSORS = dict(recorded)
CASES = json.loads(TENSORS.pop("cases").item())


def tensors_of(case, kind, dtype):
    prefix = f"{case}/{kind}/"
    found = {name.removeprefix(prefix): each for name, each in TENSORS.items() if name.startswith(prefix)}
    return {name: each.astype(dtype) if each.dtype.kind == "f" else each for name, each in found.items()}


def built(case, dtype):
    """The case as a function of its inputs, and its weights by name."""
    if "function" in CASES[case]:
        function, keys = getattr(functional, CASES[case]["function"]), CASES[case]["keys"]
        return lambda **inputs: function(**inputs, **keys), {}
    module = network([CASES[case]["layer"] | {"name": "layer"}], tensors_of(case, "in", dtype))
    module.load_state_dict(
        {f"layer.{name}": each for name, each in tensors_of(case, "weight", dtype).items()}
    )
    return module, {name.removeprefix("layer."): each for name, each in module.named_parameters().items()}


def assert_as_pytorch(case, dtype, **settings):
    expected = tensors_of(case, "gradient", dtype) | {"output": TENSORS[f"{case}/output"].astype(dtype)}
    with default_float(dtype):
        function, weights = built(case, dtype)

        def step(upstream, **inputs):
            leaves = {name: each for name, each in (inputs | weights).items() if name in expected}
            for leaf in leaves.values():
                leaf.requires_grad = True
            output = function(**inputs)
            (output * upstream).sum().backward()
            return {name: leaf.grad for name, leaf in leaves.items()} | {"output": output}

        upstream = TENSORS[f"{case}/upstream"].astype(dtype)
        found = Step(step, Settings(**settings))(upstream=upstream, **tensors_of(case, "in", dtype))
    assert found.keys() == expected.keys()
    tolerance = 1e-10 if dtype == "float64" else 2e-5
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("eager", "float64"), pytest.param("static", "float32", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_pytorchs(case, mode, dtype):
    assert_as_pytorch(case, dtype, mode=mode, threads=1)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_on_a_gpu_are_pytorchs(case):
    assert_as_pytorch(case, "float64", device="cuda")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_gives_pytorchs_output(case, dtype):
    inputs = tensors_of(case, "in", dtype)
    with default_float(dtype):
        function, _ = built(case, dtype)
        ports = {name: Port(each.shape, each.dtype) for name, each in inputs.items()}
        model = to_onnx(lambda **given: {"result": function(**given)}, ports)
    (found,) = session_of(model).run(None, inputs)
    np.testing.assert_allclose(found, TENSORS[f"{case}/output"], rtol=2e-5, atol=2e-5)

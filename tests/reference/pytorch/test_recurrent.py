import json
from pathlib import Path

import numpy as np
import pytest

from lockgrad import nn
from lockgrad.core.context import default_float
from lockgrad.step import Settings, Step

with np.load(Path(__file__).with_name("recurrent.npz")) as recorded:
    TENSORS = dict(recorded)
CASES = json.loads(TENSORS.pop("cases").item())


def tensors_of(case, part):
    prefix = f"{case}/{part}/"
    return {name.removeprefix(prefix): each for name, each in TENSORS.items() if name.startswith(prefix)}


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"mode": "eager"}, id="eager"),
        pytest.param({"threads": 1}, id="static", marks=pytest.mark.slow),
        pytest.param({"device": "cuda"}, id="cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_outputs_states_and_gradients_are_pytorchs(case, settings):
    with default_float("float64"):
        layer = getattr(nn, CASES[case]["kind"])(3, 2, **CASES[case]["keys"])
    assert list(layer.named_parameters()) == list(tensors_of(case, "weight"))
    layer.load_state_dict(tensors_of(case, "weight"))

    def step(mask=None, **inputs):
        for leaf in inputs.values():
            leaf.requires_grad = True
        output, last = layer(inputs["x"], [inputs[name] for name in "hc" if name in inputs] or None, mask)
        results = {
            "output": output,
            **dict(zip("hc", last if isinstance(last, tuple) else [last], strict=False)),
        }
        sum(each.sin().sum() for each in results.values()).backward()
        return results | {
            f"d {name}": each.grad for name, each in (inputs | layer.named_parameters()).items()
        }

    found = Step(step, Settings(**settings))(**tensors_of(case, "in"))
    expected = tensors_of(case, "out") | {f"d {name}": x for name, x in tensors_of(case, "gradient").items()}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 1e-10, 1e-10, err_msg=name, strict=True)

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad.core.context import default_float
from lockgrad.core.random import keyed
from lockgrad.nn.functional import cross_entropy
from lockgrad.optim import Momentum
from lockgrad.step import Settings, Step
from tests.engine.specs.building import network
from tests.engine.specs.random_networks import random_networks


def train(case, mode, dtype, **settings):
    """The losses of three steps, and the tensors after them."""
    with default_float(dtype):
        module = network(case.trees, case.batch(0, dtype))
        optimizer = Momentum(learning_rate=0.01).over(module.named_parameters())

        def update(x, y, number):
            optimizer.zero_grad()
            with keyed(0, number):
                loss = cross_entropy(module(x=x, y=y), y)
            loss.backward()
            optimizer.step()
            return {"loss": loss}

        step = Step(update, Settings(mode=mode, **settings))
        losses = [step(**case.batch(number, dtype), number=number)["loss"] for number in (1, 2, 3)]
    return {"losses": np.array(losses)} | {name: each.numpy() for name, each in module.state_dict().items()}


@settings(max_examples=25)
@given(random_networks())
def test_graph_mode_trains_random_networks_to_eagers_bits(case):
    found = train(case, "graph", "float32")
    for name, expected in train(case, "eager", "float32").items():
        np.testing.assert_array_equal(found[name], expected, err_msg=name)


@pytest.mark.slow
@settings(max_examples=25)
@given(random_networks())
def test_static_mode_trains_random_networks_as_eager_does(case):
    # In float64, so that rounding cannot hide a fault or flip a branch.
    found = train(case, "static", "float64")
    for name, expected in train(case, "eager", "float64").items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)

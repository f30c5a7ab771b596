"""Parameter groups, held to separate optimizers that have each group's settings."""

import copy

import numpy as np
import pytest

import lockgrad
from lockgrad import nn, optim
from lockgrad.errors import ArgumentError
from tests.modes import assert_close

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def network():
    lockgrad.seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def trained(model, *optimizers, mode="eager", between=lambda: None):
    @lockgrad.compile(mode=mode)
    def step(x):
        for optimizer in optimizers:
            optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        for optimizer in optimizers:
            optimizer.step()

    for _ in range(3):
        step(X)
        between()
    return [parameter.numpy() for parameter in model.parameters()]


@pytest.mark.parametrize("kind", optim.Optimizer.types.values())
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_group_trains_as_an_optimizer_of_its_own_would(kind, mode):
    decay = "lamb_weight_decay" if kind is optim.Lamb else "weight_decay"
    model = network()
    first, _, last = model.layers
    apart = kind(first, lr=0.02, **{decay: 0.3}), kind(last, lr=0.1, **{decay: 0.1})
    expected = trained(model, *apart)
    for arguments in (
        lambda model: (model, [{"parameters": ["0"], "lr_scale": 0.2, "weight_decay": 0.3}]),
        lambda model: (
            model.parameters(),
            [optim.ParameterGroup(parameters="0.*", lr_scale=0.2, weight_decay=0.3)],
        ),
        lambda model: (
            [
                {"params": model.layers[0].parameters(), "lr": 0.02, "weight_decay": 0.3},
                {"params": model.layers[2]},
            ],
            [],
        ),
    ):
        model = network()
        parameters, groups = arguments(model)
        optimizer = kind(parameters, lr=0.1, groups=groups, **{decay: 0.1})
        assert_close(trained(model, optimizer, mode=mode), expected)


def test_groups_combine_key_by_key_and_no_decay_has_the_last_word():
    model = network()
    groups = [
        {"parameters": ["*"], "lr_scale": 2, "weight_decay": 0.5},
        {"parameters": ["0"], "lr_scale": 0.5},
    ]
    found = trained(model, optim.SGD(model, lr=0.1, groups=groups, no_decay="bias"), mode="static")
    model = network()
    settings = zip(model.parameters(), (0.05, 0.05, 0.2, 0.2), (0.5, 0, 0.5, 0), strict=True)
    apart = [optim.SGD([each], lr=rate, weight_decay=decay) for each, rate, decay in settings]
    assert_close(found, trained(model, *apart))


def test_groups_and_the_rate_may_be_set_between_compiled_steps():
    def run(mode):
        model = network()
        optimizer = optim.Adam(model, lr=0.1)

        def change():
            optimizer.lr = optimizer.learning_rate / 2
            optimizer.groups = [{"parameters": "0", "lr_scale": 0}]
            seen.append(copy.copy(model.layers[0].weight))

        return trained(model, optimizer, mode=mode, between=change)

    seen = []
    assert_close(run("graph"), run("eager"))
    assert all(each.tolist() == seen[0].tolist() for each in seen)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([{"parameters": ["head"], "lr_scale": 2}], "groups.0.parameters.0: no layer"),
        ([{"parameters": ["0"], "lr": 2}], "groups.0.lr: a group has no such key; it has .*`lr_scale`"),
        ([{"parameters": ["0"], "lr_scale": -1}], "groups.0.lr_scale: must be at least 0"),
        ([{"lr_scale": 2}], "groups.0.parameters: is missing"),
        ([{"parameters": network().parameters()}], "takes names and patterns"),
        (
            [{"parameters": "0", "lr_scale": 2}, {"parameters": "*", "lr_scale": 3}],
            "0.lr_scale: has no effect",
        ),
    ],
)
def test_a_bad_group_is_refused(groups, message):
    with pytest.raises(ArgumentError, match=message):
        optim.Adam(network(), groups=groups)


def test_what_pytorchs_groups_cannot_do_here_is_refused():
    model = network()
    with pytest.raises(ArgumentError, match=r"parameters\.1: holds a parameter that an earlier group has"):
        optim.Adam([{"params": model}, {"params": model.layers[0].bias}])
    with pytest.raises(ArgumentError, match=r"parameters\.0\.momentum: a group has no such key"):
        optim.Momentum([{"params": model, "momentum": 0.5}])
    with pytest.raises(AttributeError, match=r"set `optimizer\.lr`"):
        _ = optim.Adam(model).param_groups

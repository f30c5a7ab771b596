import copy
import pickle

import numpy as np
import pytest

from lockgrad import nn
from lockgrad.errors import ArgumentError, ShapeError


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm(2))
        self.heads = {"left": [nn.Linear(2, 1, bias=False)]}
        self.tied = self.body.layers[0].weight


def test_tensors_are_named_once_each_by_their_attribute_paths():
    assert list(Net().state_dict()) == [
        "body.0.weight",
        "body.1.weight",
        "body.1.bias",
        "heads.left.0.weight",
        "body.1.running_mean",
        "body.1.running_var",
    ]


def test_a_state_dict_loads_as_a_copy():
    source, target = Net(), Net()
    target.load_state_dict(source.state_dict())
    expected = source.tied.numpy()
    source.tied.assign(np.zeros((2, 2)))
    np.testing.assert_array_equal(target.tied.numpy(), expected)
    with pytest.raises(ShapeError, match="do not both have extra"):
        target.load_state_dict({**source.state_dict(), "extra": 0})


def test_eval_reaches_every_module():
    assert not any(module.training for module in Net().eval().named_modules().values())


def test_a_plain_tensor_cannot_take_a_parameters_or_a_buffers_place():
    norm = nn.BatchNorm(2)
    with pytest.raises(ArgumentError, match=r"weight: is an `nn\.Parameter`.*assign"):
        norm.weight = norm.weight * 0.02
    with pytest.raises(ArgumentError, match=r"running_mean: is an `nn\.Buffer`"):
        norm.running_mean = norm.running_mean + 1


def test_a_loose_load_takes_what_both_sides_have_and_names_the_rest():
    source, target = Net(), Net()
    values, head = source.state_dict(), target.heads["left"][0].weight.tolist()
    values["other"] = values.pop("heads.left.0.weight")
    missing, unexpected = target.load_state_dict(values, strict=False)
    assert (missing, unexpected) == (["heads.left.0.weight"], ["other"])
    assert target.tied.tolist() == source.tied.tolist()
    assert target.heads["left"][0].weight.tolist() == head


@pytest.mark.parametrize("strict", [True, False])
def test_a_value_of_another_shape_is_named_and_nothing_is_loaded(strict):
    target = Net()
    before = target.tied.tolist()
    with pytest.raises(ShapeError, match=r"\[3\] to `body.1.running_var`, a tensor of \[2\]"):
        target.load_state_dict(Net().state_dict() | {"body.1.running_var": np.ones(3)}, strict=strict)
    assert target.tied.tolist() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_tensors_and_keeps_ties_and_modes(duplicate):
    model = Net().eval()
    model.tied.requires_grad = False
    twin = duplicate(model)
    assert twin.tied is twin.body.layers[0].weight
    assert (twin.tied.tolist(), twin.tied.requires_grad, twin.body.training) == (
        model.tied.tolist(),
        False,
        False,
    )
    twin.tied.assign(np.zeros((2, 2)))
    assert model.tied.numpy().all()


def test_a_model_prints_its_layers():
    model = Net().eval()
    model.drop, model.itself = nn.Dropout(0.1), model
    assert repr(model).splitlines() == [
        "Net(tied=[2, 2]",
        "  (body): Sequential(",
        "    (0): Linear(weight=[2, 2])",
        "    (1): BatchNorm(weight=[2], bias=[2], epsilon=1e-05)",
        "  )",
        "  (heads.left.0): Linear(weight=[2, 1])",
        "  (drop): Dropout(p=0.1)",
        "  (itself): ...",
        ")",
    ]

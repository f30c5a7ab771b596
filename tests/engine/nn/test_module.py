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

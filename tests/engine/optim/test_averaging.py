import numpy as np
import pytest

from lockgrad import Tensor, nn
from lockgrad.optim.averaging import WeightAverage


def test_the_average_is_a_weighted_mean_of_what_trains_and_is_lent_to_the_module():
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm(1), nn.BatchNorm(1))
    model.mask = nn.Buffer([-np.inf])
    model.layers[0].bias.requires_grad, model.layers[2].frozen = False, True
    average, weight = WeightAverage(model, 0.5), model.layers[0].weight
    assert sorted(model.named_tensors().keys() - average.named_tensors().keys()) == [
        *("0.bias", "2.running_mean", "2.running_var", "mask")
    ]
    for step, value in enumerate((7, 14, 21), start=1):
        weight.assign([[value]])
        average.update(Tensor(step))
    with average.applied():
        assert weight.item() == pytest.approx((7 + 2 * 14 + 4 * 21) / 7)
    assert weight.item() == 21

import numpy as np
import pytest

import lockgrad
from lockgrad import nn


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [
        (None, 0, (1 / 400 / 3) ** 0.5),
        ("normal", 0, 0.02),
        ("xavier_uniform", 0, (2 / 500) ** 0.5),
        ("xavier_normal", 0, (2 / 500) ** 0.5),
        ("kaiming_uniform", 0, (2 / 400) ** 0.5),
        ("kaiming_normal", 0, (2 / 400) ** 0.5),
        ("zeros", 0, 0),
        ("ones", 1, 0),
        (nn.init.Uniform(low=1, high=2), 1.5, (1 / 12) ** 0.5),
        (nn.init.Constant(value=0.25), 0.25, 0),
    ],
)
def test_an_initializer_has_its_mean_and_deviation(name, mean, deviation):
    lockgrad.seed(0)
    weight = nn.Linear(400, 100, init=name).weight.numpy()
    assert weight.mean() == pytest.approx(mean, abs=deviation / 50)
    assert weight.std() == pytest.approx(deviation, rel=0.02)


def test_weights_and_biases_start_within_one_over_the_root_of_the_fan_in():
    for parameter in nn.Conv2d(4, 300, 5).parameters():
        assert 0.095 < np.abs(parameter.numpy()).max() <= 0.1


def test_the_seed_alone_decides_the_weights():
    def weights(seed):
        lockgrad.seed(seed)
        return [nn.Linear(3, 3).weight.tolist() for _ in range(2)]

    first, second = weights(1)
    assert weights(1) == [first, second]
    assert first != second != weights(2)[1]

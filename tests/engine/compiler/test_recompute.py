import numpy as np
import pytest

from lockgrad import nn
from lockgrad.compiler.kernel import Loop
from lockgrad.nn import functional
from tests.modes import assert_modes_agree, normal, schedule_of, with_gradients

CHANNELS = 24


def separable(layers):
    """Depthwise convolutions, each with batch norm and relu."""
    norms = [nn.BatchNorm(CHANNELS) for _ in range(layers)]

    def network(x, weight):
        for norm in norms:
            x = norm(functional.conv2d(x, weight, padding=1, groups=CHANNELS)).relu()
        return x

    return with_gradients(network)


def arrays(count, side, dtype=np.float32):
    return normal(count, CHANNELS, side, side, dtype=dtype), normal(CHANNELS, 1, 3, 3, seed=1, dtype=dtype)


def test_a_layer_keeps_one_activation_for_the_backward_pass():
    x, weight = arrays(32, 32)
    shallow, deep = (schedule_of(separable(layers), x, weight).arena_size for layers in (3, 6))
    assert deep - shallow < 3 * 1.1 * x.nbytes


def test_batch_norm_sums_over_the_batch_twice_going_forward_and_once_going_back():
    norm, x = nn.BatchNorm(32), normal(2048, 32)
    launches = schedule_of(with_gradients(lambda x: norm(x).relu()), x).launches
    assert sum(isinstance(each.kernel, Loop) and each.kernel.depth == len(x) for each in launches) == 3


@pytest.mark.slow
def test_recomputed_activations_give_the_same_gradients():
    x, weight = arrays(16, 12)
    assert any(launch.role == "recompute" for launch in schedule_of(separable(2), x, weight).launches)
    assert_modes_agree(separable(2), x, weight)


def gated(layers):
    def network(x, gate, up, down):
        for _ in range(layers):
            x = (functional.silu(x @ gate.detach()) * (x @ up.detach())) @ down.detach()
        return x

    return with_gradients(network)


def test_a_gated_layer_keeps_only_its_two_projections():
    given = (
        normal(256, 8),
        normal(8, 256, seed=1) / 4,
        normal(8, 256, seed=2) / 4,
        normal(256, 8, seed=3) / 16,
    )
    shallow, deep = (schedule_of(gated(layers), *given) for layers in (2, 4))
    assert deep.arena_size - shallow.arena_size < 2 * 2.2 * 256 * 256 * 4
    assert_modes_agree(gated(1), *given)

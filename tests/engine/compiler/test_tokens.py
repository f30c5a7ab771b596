import pytest

from lockgrad import concat, einsum
from lockgrad.nn.functional import gelu
from tests.modes import assert_modes_agree, normal, schedule_of, with_gradients


def block(x, weight, bias):
    hidden = gelu(x @ weight + bias)
    return (hidden - hidden.mean(-1, keepdims=True)) @ weight.T + x


def test_two_long_sequences_keep_many_threads_busy():
    schedule = schedule_of(with_gradients(block), normal(2, 512, 64), normal(64, 128), normal(128), threads=8)
    products = [launch.kernel for launch in schedule.launches if launch.kernel.product]
    assert len(products) == 6
    assert min(kernel.rows for kernel in products) >= 64
    assert schedule.workers == 8


def mixed(x, weight, bias):
    """Ops that tell a sequence from its tokens, between ops that do not."""
    hidden = block(x, weight, bias)
    hidden = hidden * hidden.mean(1, keepdims=True) + hidden.max(0) + x[0] + x[:1] + hidden.sum((0, 1)) / 100
    hidden = concat([hidden[:, 1:], hidden[:, :1]], 1) @ weight
    return (
        einsum("btc,bsc->bts", hidden, hidden.tanh()) / 100
        + einsum("btc,ct->bt", hidden, weight.T @ x[0].T)[..., None]
    )


@pytest.mark.parametrize("function", [block, mixed])
def test_results_are_those_of_the_sequences(function):
    assert_modes_agree(with_gradients(function), normal(3, 130, 5), normal(5, 7) / 3, normal(7))

"""Each layer against its formula, written out in plain NumPy."""

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.errors import ArgumentError, ShapeError
from tests.modes import assert_modes_agree, every_cpu, normal, with_gradients


def over_windows(x, size, stride, function):
    rows, columns = (range(0, x.shape[2 + axis] - size[axis] + 1, stride[axis]) for axis in (0, 1))
    results = [
        [function(x[:, :, row : row + size[0], column : column + size[1]]) for column in columns]
        for row in rows
    ]
    return np.transpose(results, (2, 3, 0, 1))


def with_parameter_gradients(layer):
    return lambda x: [*with_gradients(layer)(x), *(parameter.grad for parameter in layer.parameters())]


@every_cpu
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride", "padding"),
    [
        ((33, 1, 12, 12), 16, (5, 5), (1, 1), 0),
        ((3, 5, 9, 7), 19, (3, 2), (2, 1), 1),
        ((1, 17, 4, 4), 1, (4, 4), (3, 3), 2),
        ((2, 3, 5, 5), 4, (1, 1), (1, 1), 0),
    ],
)
def test_convolution(shape, outputs, kernel, stride, padding, cpu_target):
    layer, x = nn.Conv2d(shape[1], outputs, kernel, stride, padding), normal(*shape)
    result, *_ = assert_modes_agree(with_parameter_gradients(layer), x, cpu_target=cpu_target)
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    weight, bias = layer.weight.numpy(), layer.bias.numpy()
    expected = over_windows(
        padded, kernel, stride, lambda window: np.einsum("ncij,ocij->no", window, weight) + bias
    )
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "reduce"), [(nn.MaxPool2d, np.max), (nn.AvgPool2d, np.mean)])
@pytest.mark.parametrize(("kernel", "stride"), [((2, 2), (2, 2)), ((3, 2), (1, 2)), ((2, 2), (3, 3))])
def test_pooling(kind, reduce, kernel, stride):
    x = normal(3, 5, 7, 9)
    result, _ = assert_modes_agree(with_gradients(kind(kernel, stride)), x)
    np.testing.assert_allclose(
        result, over_windows(x, kernel, stride, lambda w: reduce(w, (2, 3))), atol=1e-6
    )


@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal):
    layer, x = nn.Attention(6, heads=2, causal=causal), normal(3, 5, 6)
    result, *_ = assert_modes_agree(with_parameter_gradients(layer), x)
    queries, keys, values = np.split(layer.qkv(Tensor(x)).numpy(), 3, axis=-1)
    heads = []
    for columns in (slice(0, 3), slice(3, 6)):
        weights = np.exp(queries[..., columns] @ keys[..., columns].mT / np.sqrt(3))
        weights = np.tril(weights) if causal else weights
        heads.append(weights / weights.sum(-1, keepdims=True) @ values[..., columns])
    np.testing.assert_allclose(result, layer.out(Tensor(np.concatenate(heads, -1))).numpy(), atol=1e-6)


def test_layer_norm():
    x = normal(4, 3, 17) * 3 + 5
    result, *_ = assert_modes_agree(with_parameter_gradients(nn.LayerNorm(17)), x)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_batch_norm_uses_its_running_statistics_outside_training():
    layer, x = nn.BatchNorm(3), normal(8, 3, 2, 2) * 3 + 5
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(layer(Tensor(x)).numpy(), (x - mean) / np.sqrt(variance + 1e-5), atol=1e-5)
    expected = (x - 0.1 * mean) / np.sqrt(0.9 + 0.1 * variance + 1e-5)
    np.testing.assert_allclose(layer.eval()(Tensor(x)).numpy(), expected, atol=1e-5)


def test_dropout_keeps_the_mean_and_is_off_outside_training():
    layer, x = nn.Dropout(0.25), lockgrad.ones((100, 400))
    dropped = layer(x).numpy()
    assert np.unique(dropped).tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert layer.eval()(x) is x


@pytest.mark.parametrize(
    ("compute", "error", "words"),
    [
        (lambda: nn.Conv2d(2, 1, 3)(Tensor(normal(1, 3, 5, 5))), ShapeError, "takes 2 channels, not 3"),
        (lambda: nn.MaxPool2d(6)(Tensor(normal(1, 3, 5, 5))), ShapeError, "does not fit"),
        (
            lambda: nn.Embedding(3, 2)(Tensor([1.0], name="user")),
            ShapeError,
            "`user` must hold whole numbers",
        ),
        (lambda: nn.Positions(2, 4)(Tensor(normal(1, 3, 4))), ShapeError, "at most 2"),
        (lambda: nn.Attention(10, heads=3), ArgumentError, "must divide the width"),
        (lambda: nn.Conv2d(4, 6, 3, 1, 1, 2), ArgumentError, "`dilation=` and `groups=` by name"),
        (lambda: nn.Dropout(1), ArgumentError, "below 1"),
    ],
)
def test_a_mistake_is_named(compute, error, words):
    with pytest.raises(error, match=words):
        compute()

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.errors import ArgumentError, ShapeError
from tests.modes import assert_close, normal

each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


@each_kind
def test_every_parameter_starts_uniform_within_one_over_the_root_of_the_width(kind):
    lockgrad.seed(0)
    for parameter in kind(9, 64).parameters():
        assert 0.9 / 8 < np.abs(parameter.numpy()).max() <= 1 / 8


@each_kind
def test_padding_at_either_end_changes_nothing_whatever_it_holds(kind):
    layer, x = kind(3, 4, num_layers=2, bidirectional=True), normal(1, 3, 3)
    padded = np.pad(x, [(0, 0), (2, 1), (0, 0)], constant_values=np.nan)
    output, _ = layer(padded, mask=~np.isnan(padded[..., 0]))
    assert_close([output.numpy()], [np.pad(layer(x)[0].numpy(), [(0, 0), (2, 1), (0, 0)])])
    output.sum().backward()
    assert all(np.isfinite(each.grad.numpy()).all() for each in layer.parameters())


@each_kind
def test_a_sequence_may_come_in_parts_and_with_its_length_first(kind):
    layer, x = kind(3, 4, num_layers=2), Tensor(normal(2, 5, 3))
    whole, _ = layer(x)
    _, state = layer(x[:, :2])
    layer.batch_first = False
    rest, _ = layer(x[:, 2:].transpose(0, 1), state)
    assert_close([rest.transpose(0, 1).numpy()], [whole[:, 2:].numpy()])


def test_dropout_acts_between_layers_and_in_training_alone():
    layer, x = nn.GRU(3, 4, num_layers=2, dropout=0.5), normal(2, 5, 3)
    assert not np.array_equal(layer(x)[0].numpy(), layer(x)[0].numpy())
    assert layer(x)[0].numpy().all()
    assert np.array_equal(layer.eval()(x)[0].numpy(), layer(x)[0].numpy())
    with pytest.raises(ArgumentError, match="only one"):
        nn.GRU(3, 4, dropout=0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([normal(5, 3)], r"\[batch, length, 3\]"),
        ([normal(2, 5, 3), normal(1, 2, 4)], r"a pair of \[1, 2, 4\]"),
        ([normal(2, 5, 3), None, np.ones(2, bool)], r"a mask of \[2, 5\]"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(ShapeError, match=message):
        nn.LSTM(3, 4)(*arguments)

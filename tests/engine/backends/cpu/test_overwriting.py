import numpy as np
import pytest

from lockgrad import nn, scan
from lockgrad.compiler.kernel import title
from lockgrad.nn import functional
from tests.modes import assert_modes_agree, normal, schedule_of, with_gradients
from tests.training_steps import training_step

TOKENS, WIDTH, WORDS = 512, 32, 4000


@pytest.mark.parametrize("ignore_index", [None, 0])
def test_logits_and_their_gradient_take_one_buffer(ignore_index):
    def loss(logits, labels):
        return functional.cross_entropy(logits, labels, ignore_index=ignore_index)

    step = training_step(nn.Linear(WIDTH, WORDS), loss_function=loss)
    schedule = schedule_of(step, normal(8, TOKENS // 8, WIDTH), np.zeros((8, TOKENS // 8), int))
    assert schedule.arena_size < 1.05 * 4 * TOKENS * WORDS
    assert sum(title(launch.kernel).endswith(f" {TOKENS}×{WORDS}") for launch in schedule.launches) <= 3


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_over_many_words(smoothing):
    def loss(x, weight, labels):
        return functional.cross_entropy(x @ weight, labels, ignore_index=0, label_smoothing=smoothing)

    labels = np.arange(40) * 211
    assert_modes_agree(with_gradients(loss), normal(40, 8), normal(8, 9001, seed=1), labels)


def test_banned_words_and_a_nan_stay_in_their_places():
    def losses(x, weight, bias, labels):
        return functional.cross_entropy(x @ weight + bias, labels, ignore_index=-100, reduction="none")

    x, bias, labels = normal(13, 3), normal(5051), np.arange(13) * 211
    x[4, 1], bias[-3:], labels[7] = np.nan, -np.inf, -100
    found, *_ = assert_modes_agree(with_gradients(losses), x, normal(3, 5051, seed=1), bias, labels)
    assert np.flatnonzero(~np.isfinite(found)).tolist() == [4]
    assert found[7] == 0


def centred(y):
    return y - y.mean(-1, keepdims=True)


READERS = {
    "later": lambda y, w: (y - y.max(-1, keepdims=True)).exp() @ w + y,
    "as a factor": lambda y, w: (y @ w + y) @ w,
    "in another order": lambda y, w: (y + y.reshape(-1, 8, 8).transpose(1, 2).reshape(y.shape)) @ w,
    "by another chain": lambda y, w: (y - y.mean(0)) @ w + (y.T @ y).sum() / 1e4,
    "after a branch": lambda y, w: (centred(y) @ w if y[0, 0] > 0 else centred(y @ w) @ w) + y,
    "in each iteration": lambda y, w: scan(lambda c, _: (centred(centred(y) @ w + c), ()), y, length=3)[0],
    "for two results": lambda y, w: (y - y.max(-1, keepdims=True)) @ w + (y * y.sum(-1, keepdims=True)) @ w,
}


@pytest.mark.parametrize("name", READERS)
def test_an_operand_is_not_overwritten_before_it_is_read(name):
    assert_modes_agree(lambda x, w: READERS[name](x @ w, w), normal(600, 64), normal(64, 64, seed=1) / 8)

"""Indexing against NumPy's, on random keys."""

import random

import numpy as np
import pytest

from lockgrad import Tensor, nn
from lockgrad.errors import BoundsError, ShapeError
from lockgrad.nn import functional
from tests.modes import assert_modes_agree, every_mode, normal, run, with_gradients


def random_key(shape, seed):
    """A valid key for an array of this shape, with ids that broadcast."""
    draw, generator = random.Random(seed), np.random.default_rng(seed)
    ids_shape = draw.choice([(), (3,), (2, 3), (0,)])
    parts = []
    for size in shape:
        ids = generator.integers(-size, size, [draw.choice([1, each, each]) for each in ids_shape])
        start, stop = (draw.choice([None, draw.randint(-size - 1, size + 1)]) for _ in range(2))
        steps = slice(start, stop, draw.choice([None, None, 2, -1, -3]))
        parts.append(
            draw.choice([draw.randrange(-size, size), steps, ids, ids.astype("int32"), ids.tolist()])
        )
    first, last = sorted(draw.randint(0, len(shape)) for _ in range(2))
    parts = draw.choice([parts, parts[:last], [*parts[:first], ..., *parts[last:]]])
    for _ in range(draw.randint(0, 2)):
        parts.insert(draw.randint(0, len(parts)), None)
    return tuple(parts)


def test_any_key_picks_what_numpy_picks_and_sends_the_gradient_back_there():
    array = normal(3, 4, 2, 5, dtype=np.float64)
    for seed in range(600):
        key = random_key(array.shape, seed)
        x = Tensor(array, requires_grad=True)
        picked = x[tuple(Tensor(part) if isinstance(part, np.ndarray) else part for part in key)]
        np.testing.assert_array_equal(picked.numpy(), array[key], err_msg=str(key), strict=True)
        weights, expected = normal(*picked.shape, dtype=np.float64), np.zeros_like(array)
        np.add.at(expected, key, weights)
        (picked * weights).sum().backward()
        np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-12, err_msg=str(key))


@pytest.mark.parametrize("seed", range(8))
def test_the_modes_agree_on_a_key(seed):
    key = random_key((3, 4, 2, 5), seed)
    assert_modes_agree(with_gradients(lambda x: x[key]), normal(3, 4, 2, 5))


MARKS = normal(3, 4) > 0


@pytest.mark.parametrize(
    "key",
    [MARKS, (..., [True, False]), (slice(None), MARKS[0], -1), (MARKS, [0]), True, (0, ..., False), []],
    ids=range(7),
)
def test_a_mask_that_is_no_tensor_picks_what_numpy_picks(key):
    array = normal(3, 4, 2)
    np.testing.assert_array_equal(Tensor(array)[key].numpy(), array[key], strict=True)


@every_mode
@pytest.mark.parametrize("bad", [3, -4])
def test_an_id_past_one_axis_never_reads_the_next_row(mode, bad):
    with pytest.raises(BoundsError, match=f"holds the value {bad}, outside the range -3 to 2"):
        run(lambda x, ids: x[[1], ids], normal(4, 3), np.array([bad]), mode=mode)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda ids: nn.Embedding(3, 2)(ids),
        lambda ids: functional.cross_entropy(Tensor(normal(1, 3)), ids),
        lambda ids: Tensor(normal(3)).gather(0, ids),
        lambda ids: Tensor(normal(3)).scatter_add(0, ids, 1),
    ],
)
def test_only_indexing_counts_from_the_end(look_up):
    with pytest.raises(BoundsError, match="holds the value -1"):
        look_up(Tensor([-1]))


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (([0, 1], [0, 1, 2]), ShapeError, "do not broadcast"),
        ((..., ...), IndexError, "only one"),
        ([True], IndexError, r"a mask of \[1\] does not fit"),
        ([0.5], ShapeError, "whole numbers"),
        ((0, 0, 0), IndexError, "too many"),
    ],
)
def test_a_bad_key_is_named(key, error, words):
    with pytest.raises(error, match=words):
        Tensor(normal(2, 3))[key]

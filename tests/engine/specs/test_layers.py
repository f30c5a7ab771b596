import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor
from lockgrad.core.random import keyed
from lockgrad.specs import Field, LayerError, Network
from tests.engine.specs.building import layers, linear, network, normal, run

REAL = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]], bool)
BATCH = {
    "x": normal(3, 4, 6),
    "other": normal(3, 4, 6, seed=1),
    "real": REAL,
    "pictures": normal(3, 4, 6, 6),
    "ids": np.array([[1, 2, 0, 0], [0, 3, 1, 1], [0, 0, 0, 0]]),
}
POOLS = {"mean": np.mean, "max": np.max, "first": lambda x, axis: x[0], "last": lambda x, axis: x[-1]}


def conv(**keys):
    return {"type": "conv2d", "input": "pictures", "out": 4, "kernel": 3, **keys}


@pytest.mark.parametrize("kind", POOLS)
def test_a_pool_takes_the_real_tokens_and_gives_zeros_if_there_are_none(kind):
    found = run(network([{"type": "pool", "kind": kind, "mask": "real"}], BATCH), BATCH)
    expected = [POOLS[kind](row[real], axis=0) for row, real in zip(BATCH["x"][:2], REAL, strict=False)]
    np.testing.assert_allclose(found, [*expected, np.zeros(6)], rtol=1e-6)


def test_a_pool_follows_the_layout_of_pictures_and_signals():
    found = run(network([{"type": "pool", "input": "pictures", "kind": "max"}], BATCH), BATCH)
    np.testing.assert_array_equal(found, BATCH["pictures"].max((2, 3)))
    signal = [{"type": "repeat", "times": 2, "layers": [{"type": "conv1d", "out": 5, "kernel": 2}, "relu"]}]
    expected = run(network(signal, BATCH), BATCH).mean(2)
    for ending in (["pool"], ["transpose", "pool"]):
        np.testing.assert_allclose(run(network(signal + ending, BATCH), BATCH), expected, rtol=1e-6)


def test_a_causal_convolution_is_a_padded_one_without_its_last_places():
    keys = {"type": "conv1d", "out": 2, "kernel": 3, "dilation": 2}
    causal, padded = (run(network([keys | {"padding": each}], BATCH), BATCH) for each in ("causal", 4))
    np.testing.assert_allclose(causal, padded[..., :6], atol=1e-6)


def test_tokens_that_attention_masks_change_nothing_up_to_the_pool():
    module = network(
        [{"type": "attention", "heads": 3, "mask": "real", "rotary": True}, "tanh", "pool"], BATCH
    )
    changed = BATCH | {"x": np.where(REAL[..., None], BATCH["x"], 1e3 * BATCH["other"])}
    np.testing.assert_array_equal(run(module, changed), run(module, BATCH))


def test_attention_drops_weights_in_training_alone():
    module, plain = (network([{"type": "attention", "dropout": p}], BATCH) for p in (0.5, 0.0))
    with keyed(0, 1):
        assert not np.allclose(run(module, BATCH), run(plain, BATCH))
    np.testing.assert_array_equal(run(module.eval(), BATCH), run(plain, BATCH))


def test_a_reused_tower_has_one_set_of_weights_and_the_sum_of_both_gradients():
    tower = {"type": "sequential", "name": "tower", "layers": [linear(5, name="inner"), "tanh"]}
    again = {"type": "reuse", "layer": "tower", "input": "other"}
    siamese, single = (
        network([tower, again, {"type": "subtract", "with": "tower"}], BATCH),
        network([tower], BATCH),
    )
    assert list(siamese.named_parameters()) == ["inner.weight", "inner.bias"]
    x, other = Tensor(BATCH["x"]), Tensor(BATCH["other"])
    found, expected = siamese(x=x, other=other), single(x=other) - single(x=x)
    np.testing.assert_array_equal(found.numpy(), expected.numpy())
    for output in (found, expected):
        (output**2).sum().backward()
    for ours, theirs in zip(siamese.parameters(), single.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), rtol=1e-5)


def test_a_reused_tower_takes_the_padding_of_its_new_input():
    tower = {
        "type": "sequential",
        "name": "tower",
        "layers": [{"type": "embedding", "vocab": 4, "dim": 4}, "attention", "pool"],
    }
    batch = {"x": BATCH["ids"], "right": np.array([[1, 0, 0], [2, 3, 1], [0, 2, 0]])}
    fields = {name: Field(ids.shape, ids.dtype, padding=0) for name, ids in batch.items()}

    def built(*trees):
        lockgrad.seed(0)
        return Network(layers(trees), fields)

    found = run(built(tower, {"type": "reuse", "layer": "tower", "input": "right"}), batch)
    np.testing.assert_array_equal(found, run(built(tower | {"input": "right"}), batch))


def test_two_fields_that_number_their_own_ids_share_no_embedding():
    trees = [{"type": "embedding", "name": "a", "dim": 2}, {"type": "reuse", "layer": "a", "input": "second"}]
    with pytest.raises(LayerError, match="one table cannot serve both"):
        network(trees, {"x": BATCH["ids"], "second": BATCH["ids"]}, {"x": 4, "second": 4})


def test_pictures_are_joined_along_their_channels():
    module = network(
        [{"type": "abs", "input": "pictures"}, {"type": "concat", "with": "pictures", "axis": 1}], BATCH
    )
    np.testing.assert_array_equal(
        run(module, BATCH), np.concatenate([abs(BATCH["pictures"]), BATCH["pictures"]], 1)
    )


@pytest.mark.parametrize(
    ("trees", "words"),
    [
        ([conv(groups=3)], "0.groups: must divide the 4 input channels"),
        ([conv(dilation=3)], "0.kernel: a 7×7 window does not fit"),
        ([conv(padding="same", stride=2)], "0.padding: `same` needs a stride of 1"),
        ([conv(type="conv_transpose2d", output_padding=1)], "0.output_padding: must be below the stride"),
        ([conv(type="conv_transpose2d", padding=4)], "0.padding: leaves nothing"),
        ([conv(type="conv1d")], r"needs an input of shape \[rows, channels, length\]"),
        ([{"type": "max_pool2d", "input": "pictures", "kernel": 2, "padding": 2}], "at most half the kernel"),
        ([{"type": "group_norm", "groups": 3}], "0.groups: must divide the 4 channels"),
        ([conv(out=2, padding=1), {"type": "concat", "with": "pictures"}], "add `axis: 1`"),
        ([{"type": "concat", "with": "other", "axis": 0}], "0.axis: must be an axis"),
        ([{"type": "attention", "heads": 3, "kv_heads": 2}], "0.kv_heads: must divide the 3 heads"),
        ([{"type": "attention", "heads": 2, "rotary": True}], "0.rotary: needs heads of an even width"),
        ([{"type": "attention", "mask": "other"}], r"0.mask: `other` has shape \[3, 4, 6\], not \[3, 4\] or"),
        ([{"type": "attention", "with": "real"}], "0.with: `real` has shape"),
        (
            [
                {"type": "sequential", "name": "a", "layers": [linear(2, input="x")]},
                {"type": "reuse", "layer": "a", "input": "other"},
            ],
            "would read `x` again",
        ),
        (
            [
                {
                    "type": "sequential",
                    "name": "a",
                    "input": "x",
                    "layers": ["tanh", {"type": "add", "with": "x"}],
                },
                {"type": "reuse", "layer": "a", "input": "other"},
            ],
            "names its input `x` within",
        ),
        ([{"type": "reuse", "layer": "other"}], "`other` is a field"),
        ([linear(2, name="a"), {"type": "reuse", "layer": "a"}], "cannot multiply"),
        (
            [
                {"type": "attention", "name": "a", "mask": "real"},
                {"type": "reuse", "layer": "a", "input": "other"},
            ],
            "would apply the mask `real`",
        ),
    ],
)
def test_a_layer_that_does_not_fit_is_refused_by_its_key(trees, words):
    with pytest.raises(LayerError, match=words):
        network(trees, BATCH)

import numpy as np
import pytest

from tests.jobs import linear, refusal, run, training_of, weights_of, write_gan, write_job

LAYERS = [
    linear(3, name="stem"),
    {"type": "batch_norm", "name": "norm"},
    {"type": "repeat", "name": "body", "times": 2, "layers": [linear(3, name="up", bias=False)]},
    linear(1, name="head"),
]


@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [
        ("[stem]", {"stem.weight", "stem.bias"}),
        ("['*.bias']", {"stem.bias", "norm.bias", "head.bias"}),
        ("[bias]", {"stem.bias", "norm.bias", "head.bias"}),
        ("[body]", {"up_1.weight", "up_2.weight"}),
        ("[up]", {"up_1.weight", "up_2.weight"}),
        ("[up_2, head.weight]", {"up_2.weight", "head.weight"}),
    ],
)
def test_freeze_picks_layers_blocks_and_parameters(patterns, frozen, tmp_path):
    model = training_of(write_job(tmp_path, layers=LAYERS), f"network.freeze={patterns}").model
    assert set(model.module.named_parameters()) - set(model.trainable()) == frozen


def test_frozen_layers_keep_their_bits_under_weight_decay_statistics_included(tmp_path):
    job = write_job(tmp_path, layers=LAYERS, optimizer={"type": "adamw", "weight_decay": 0.5})
    first, last = (
        training_of(job).model.module.state_dict(),
        weights_of(run(job, "network.freeze=[norm, body]")),
    )
    moved = {name for name, tensor in first.items() if not np.array_equal(tensor.numpy(), last[name])}
    assert moved == {"stem.weight", "stem.bias", "head.weight", "head.bias"}


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        ("[head, stme]", "freeze.1: no layer with parameters matches `stme`; did you mean `stem`"),
        ("['*']", "no parameter to train"),
    ],
)
def test_a_pattern_must_pick_something_and_leave_something(patterns, words, tmp_path):
    assert words in refusal(write_job(tmp_path, layers=LAYERS), f"network.freeze={patterns}")


def decayed(job, *overrides):
    """The parameters that one step leaves otherwise than it does without weight decay."""
    plain = weights_of(run(job, "train.steps=1", "optimizer=sgd", out="plain"))
    weights = weights_of(run(job, "train.steps=1", "optimizer={type: sgd, weight_decay: 9}", *overrides))
    return {name for name in weights if not np.allclose(weights[name], plain[name], rtol=1e-3, atol=0)}


def test_no_decay_picks_as_freeze_does_and_may_name_what_is_frozen(tmp_path):
    job = write_job(tmp_path, network={"layers": LAYERS, "freeze": ["norm"]})
    assert decayed(job, "optimizer.no_decay=[bias, body, norm]") == {"stem.weight", "head.weight"}
    assert "optimizer.no_decay.0: no layer" in refusal(job, "optimizer={type: adamw, no_decay: [baz]}")


def test_a_gans_shared_no_decay_may_name_either_network(tmp_path):
    assert decayed(write_gan(tmp_path), "optimizer.no_decay=[g1, 'd?', g2.bias]") == {"g2.weight"}

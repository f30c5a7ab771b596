import numpy as np
import pytest

from tests.jobs import linear, refusal, regression_rows, training_of, write_gan, write_job

X = regression_rows(6)["x"]


def shapes(job, *overrides):
    return {
        name: tensor.shape for name, tensor in training_of(job, *overrides).model.module.state_dict().items()
    }


def test_a_layers_mistake_has_its_file_line_and_key(tmp_path):
    job = write_job(tmp_path)
    job.write_text(
        "data: {type: arrays, path: data.npz, target: y}\nloss: mse\nnetwork:\n  layers:\n"
        "    - {type: linear, name: first, out: 1}\n    - type: add\n      with: frist\n"
    )
    assert "job.yaml:7: network.layers.1.with: no field or earlier layer is named `frist`" in refusal(job)


@pytest.mark.parametrize(
    ("loss", "target", "width"),
    [
        ("mse", np.ones(6), 1),
        ("mse", np.ones((6, 4)), 4),
        ("cross_entropy", np.arange(6) % 5, 5),
        ("binary_cross_entropy", np.arange(6) % 2, 1),
    ],
)
def test_auto_is_as_wide_as_the_target_needs(loss, target, width, tmp_path):
    job = write_job(tmp_path, {"x": X, "y": target}, layers=[linear("auto")], loss=loss)
    assert shapes(job)["linear_1.weight"] == (3, width)


def test_an_output_that_does_not_fit_the_target_blames_the_last_layer(tmp_path):
    message = refusal(write_job(tmp_path, layers=["relu", linear(2)]))
    assert "network.layers.1: the output is [8, 2], but the target is [8]" in message
    assert "out: auto" in message


def test_too_few_outputs_name_the_label_that_has_none(tmp_path):
    job = write_job(tmp_path, {"x": X, "y": np.arange(6) % 4}, layers=[linear(3)], loss="cross_entropy")
    assert "`y` holds the value 3" in refusal(job)


def test_a_loss_that_needs_a_target_asks_for_one(tmp_path):
    assert "data.target: is missing" in refusal(write_job(tmp_path, {"x": X}))


def test_the_seed_and_the_dtype_fix_the_first_weights(tmp_path):
    def first(*overrides):
        return training_of(write_job(tmp_path), *overrides).model.trainable()["linear_1.weight"].numpy()

    np.testing.assert_array_equal(first(), first())
    assert not np.allclose(first(), first("seed=1"))
    assert first("dtype=float64").dtype == np.float64


def test_a_gans_layers_are_numbered_through_both_networks(tmp_path):
    job = write_gan(
        tmp_path, generator=[linear("auto", bias=False)], discriminator=[linear("auto", bias=False)]
    )
    assert shapes(job) == {"linear_1.weight": (2, 3), "linear_2.weight": (3, 1)}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"generator": [linear(2)]}, "network.generator.layers: these make samples of shape [2]"),
        ({"generator": [linear(3, input="x")]}, "network.generator.layers.0.input"),
        ({"discriminator": [linear(1, name="g1")]}, "network.discriminator.layers.0.name"),
        ({"discriminator": [linear(1, input="g1")]}, "in another network"),
        ({"keys": {"noise": "z"}}, "network.noise: there is no field `z`"),
        ({"arrays": {"samples": X}}, "real samples are the field `x`"),
    ],
)
def test_a_gans_mistakes_are_refused(keys, words, tmp_path):
    assert words in refusal(write_gan(tmp_path, **keys))

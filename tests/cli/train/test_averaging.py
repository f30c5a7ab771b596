"""`train.ema`, `optimizer.groups` and `log.grad_norm` in a job."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    checkpoints_of,
    column,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    sets,
    summary_of,
    trainer,
    weights_of,
    write_gan,
    write_job,
)
from tests.trained_runs import printed_json

EVERY_STEP = ("checkpoint.every_steps=1", "checkpoint.keep=9")
ALL_THREE = ("train.ema=0.6", "log.grad_norm=true", "optimizer.groups=[{parameters: [bias], lr_scale: 3}]")


def normed_job(folder, **sections):
    np.savez(folder / "test.npz", **regression_rows(9, seed=1))
    layers = [linear(4, name="first", bias=False), "batch_norm", "tanh", linear(1, name="last")]
    return write_job(folder, data={"validation": {"path": "test.npz"}}, layers=layers, **sections)


def gan_job(folder):
    return write_gan(folder, data={"validation": 0.2})


@each_mode
@pytest.mark.parametrize("write", [normed_job, gan_job])
def test_the_saved_weights_are_the_mean_of_a_run_that_the_average_does_not_change(tmp_path, write, mode):
    job, common = write(tmp_path), (f"mode={mode}", "network.freeze=[bias]", *EVERY_STEP)
    plain, averaged = run(job, *common, out="plain"), run(job, *common, "train.ema=0.6")
    steps = [load_file(path) for path in checkpoints_of(plain).values()]
    for name, values in weights_of(averaged).items():
        history = [step[f"model/{name}"] for step in steps]
        expected = np.average(history, axis=0, weights=0.6 ** np.arange(5, -1, -1))
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-7, err_msg=name)
    last = load_file(checkpoints_of(averaged)[6])
    assert all(np.array_equal(last[name], values) for name, values in steps[-1].items() if "model/" in name)


@each_mode
def test_the_average_is_what_is_validated_and_a_resumed_run_keeps_it(tmp_path, mode):
    job, settings = normed_job(tmp_path), (f"mode={mode}", *ALL_THREE)
    whole, parts = run(job, *settings), run(job, *settings, "train.steps=4", out="parts")
    for option, weights in (([], "best"), (["--last"], "final")):
        measured = printed_json("eval", whole, tmp_path / "test.npz", *option)["loss"]
        assert measured == pytest.approx(summary_of(whole)[weights]["val_loss"], rel=1e-6)
    assert "train.ema: cannot change" in trainer("resume", parts, "--set=train.ema=0.9", exit_code=2)
    trainer("resume", parts, "--set=train.steps=6")
    assert_same_run(whole, parts)


def test_the_logged_norm_is_the_gradients_before_clipping_and_a_group_scales_the_step(tmp_path):
    rows = regression_rows(8)
    optimizer = {"type": "sgd", "lr": 0.1, "groups": [{"parameters": ["bias"], "lr_scale": 0}]}
    job = write_job(tmp_path, rows, layers=[linear(1, name="only")], optimizer=optimizer)
    clipped = (
        "optimizer.grad_clip={type: global_norm, clip_norm: 0.01}",
        "train.accumulate=2",
        "data.batch_size=4",
    )
    folder = run(job, "log.grad_norm=true", *clipped, *EVERY_STEP)
    first, second = (load_file(checkpoints_of(folder)[step]) for step in (1, 2))
    errors = rows["x"] @ first["model/only.weight"][:, 0] + first["model/only.bias"] - rows["y"]
    gradient = 2 * np.append(errors @ rows["x"], errors.sum()) / 8
    assert column(folder, "grad_norm")[1] == pytest.approx(np.linalg.norm(gradient), rel=1e-5)
    assert first["model/only.bias"] == second["model/only.bias"]
    assert (first["model/only.weight"] != second["model/only.weight"]).all()
    assert "optimizer.groups.0.parameters.0: no layer" in refusal(
        job, "optimizer.groups.0.parameters=[other]"
    )


def test_each_network_of_a_gan_logs_its_own_norm(tmp_path):
    folder = run(gan_job(tmp_path), "log.grad_norm=true")
    norms = [column(folder, f"{network}_grad_norm") for network in ("generator", "discriminator")]
    assert np.shape(norms) == (2, 6) and np.min(norms) > 0 and norms[0] != norms[1]


@pytest.mark.slow
@pytest.mark.parametrize("write", [normed_job, gan_job])
def test_the_modes_agree(tmp_path, write):
    trainer("compare", "mode=eager", "mode=static", write(tmp_path), *sets(*ALL_THREE))


@pytest.mark.slow
@pytest.mark.parametrize(
    "split",
    [
        ["parallel={strategy: data, devices: 2, split_optimizer: true}"],
        ["parallel={strategy: semi_auto, devices: 2}", "network.layers.0.shard=[[1, 1], [1, 2]]"],
    ],
)
def test_two_ranks_give_the_run_of_one(tmp_path, split):
    job, settings = normed_job(tmp_path, dtype="float64"), ALL_THREE
    alone, shared = run(job, *settings), run(job, *settings, *split, out="shared")
    assert_close_weights(shared, alone)
    for name in ("grad_norm", "val_loss"):
        assert column(shared, name) == pytest.approx(column(alone, name), rel=1e-10)


def test_a_long_average_and_a_group_of_frozen_layers_get_warnings(tmp_path):
    job, group = normed_job(tmp_path), "optimizer.groups=[{parameters: [first], lr_scale: 2}]"
    assert "Warning" not in trainer("check", job, *sets(group, "train.ema=0.5"))
    output = trainer("check", job, *sets(group, "train.ema=0.99", "network.freeze=[first]"))
    assert "about 100 steps, and the run has 6" in output and "group of `first` has no effect" in output

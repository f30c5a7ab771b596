"""Jobs whose loss holds a gradient: a Wasserstein GAN, and the `wgan` and `pinn` examples."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from lockgrad_cli.init.examples import find_example
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    column,
    linear,
    run,
    sets,
    trainer,
    weights_of,
    write_gan,
)
from tests.ranks import assert_close_runs, on
from tests.trained_runs import printed, records

slow = pytest.mark.slow


@pytest.mark.parametrize(("keys", "weight"), [({}, 10), ({"gradient_penalty": 0}, 0)])
def test_a_linear_critic_takes_the_step_that_the_formula_gives(tmp_path, keys, weight):
    x, z = np.array([[1.0, 0.0], [2.0, -3.0]]), np.array([[0.5], [-1.5]])
    g, d = np.array([[0.7, 0.2]]), np.array([[-0.4], [0.3]])
    save_file({"g.weight": g, "d.weight": d}, tmp_path / "first.safetensors")
    job = write_gan(
        tmp_path,
        {"x": x, "z": z},
        generator=[linear(2, name="g", bias=False)],
        discriminator=[linear(1, name="d", bias=False)],
        keys={"loss": "wasserstein", "noise": "z", "init_from": "first.safetensors", **keys},
        optimizer={"type": "sgd", "lr": 0.1},
        train={"steps": 1},
        dtype="float64",
    )
    folder, gap, slope = run(job), (z @ g - x).mean(0), np.linalg.norm(d)
    assert column(folder, "d_loss") == pytest.approx(gap @ d + weight * (slope - 1) ** 2)
    d = d - 0.1 * (gap[:, None] + weight * 2 * (slope - 1) * d / slope)
    assert column(folder, "g_loss") == pytest.approx([-(z @ g @ d).mean()])
    np.testing.assert_allclose(weights_of(folder)["d.weight"], d)
    np.testing.assert_allclose(weights_of(folder)["g.weight"], g + 0.1 * z.mean() * d.T)


def test_a_critic_of_pictures_validates_and_accumulates_to_the_large_batch(tmp_path):
    job = write_gan(
        tmp_path,
        {"x": np.random.default_rng(0).random((20, 2, 4, 4))},
        generator=[linear("auto"), {"type": "reshape", "shape": [2, 4, 4]}],
        discriminator=[{"type": "conv2d", "out": 1, "kernel": 3}, "tanh"],
        keys={"loss": "wasserstein"},
        data={"validation": 0.2},
        optimizer={"type": "sgd", "lr": 0.01},
        dtype="float64",
    )
    large = run(job, out="large")
    assert np.isfinite(column(large, "val_d_loss")[-1])
    assert_close_weights(run(job, "data.batch_size=4", "train.accumulate=2"), large)


@pytest.fixture
def job(name, tmp_path):
    trainer("init", name, "--out", tmp_path / "job.yaml")
    return tmp_path / "job.yaml"


SHORT = ["train={steps: 4}", "scheduler=null", "mode=graph", "data.batch_size=8"]
both = pytest.mark.parametrize("name", ["pinn", "wgan"])


@both
def test_an_example_resumes_bit_for_bit(job):
    folder = run(job, *SHORT, "train.steps=2")
    trainer("resume", folder, *sets("train.steps=4"))
    assert_same_run(folder, run(job, *SHORT, out="whole"))


@slow
@both
def test_an_example_trains_on_two_devices_as_on_one(job):
    keys = [*SHORT, "dtype=float64"]
    assert_close_runs(run(job, *keys, on(2)), run(job, *keys, out="alone"), 1e-7)


@slow
@both
def test_an_example_passes_compare(job):
    trainer("compare", "eager", "static", job, "--steps", 3)


@slow
def test_the_pinn_finds_the_exact_solution(tmp_path):
    trainer("run", find_example("pinn"), "--out", tmp_path / "run")
    x, t = np.random.default_rng(0).random((2, 200, 1))
    np.savez(tmp_path / "points.npz", x=x, t=t)
    rows = records(printed("predict", tmp_path / "run", tmp_path / "points.npz")[0])
    found = [[float(row["prediction"])] for row in rows]
    np.testing.assert_allclose(found, np.sin(np.pi * x) * np.exp(-t), atol=0.005)


@slow
def test_the_wgan_draws_pictures_whose_pixels_vary_together_as_the_digits_do(tmp_path):
    trainer("run", find_example("wgan"), "--out", tmp_path / "run", *sets("threads=1"))
    trainer("sample", tmp_path / "run", "--count", 1000, "--out", tmp_path / "made.csv")
    made = np.loadtxt(tmp_path / "made.csv", delimiter=",", skiprows=1)
    real = np.load(find_example("wgan").parent / "data" / "digits.npz")["x"].reshape(-1, 64)
    assert np.abs(made.mean(0) - real.mean(0)).max() < 0.1
    assert np.corrcoef(np.cov(made.T).ravel(), np.cov(real.T).ravel())[0, 1] > 0.9

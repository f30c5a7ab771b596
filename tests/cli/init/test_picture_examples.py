import numpy as np
import pytest

from lockgrad_cli.init.examples import find_example
from tests.jobs import summary_of, trainer

pytestmark = pytest.mark.slow


def test_the_unet_labels_96_percent_of_the_pixels(tmp_path):
    """Four in five are background, so it must tell most of the digits apart."""
    trainer("run", find_example("unet"), "--out", tmp_path / "run")
    assert summary_of(tmp_path / "run")["final"]["val_accuracy"] >= 0.96


def test_the_dcgan_draws_every_digit(tmp_path):
    trainer("run", find_example("dcgan"), "--out", tmp_path / "run")
    trainer("sample", tmp_path / "run", "--count", 300, "--out", tmp_path / "samples.csv")
    samples = np.loadtxt(tmp_path / "samples.csv", delimiter=",", skiprows=1)
    with np.load(find_example("dcgan").parent / "data/digits.npz") as digits:
        real, labels = digits["x"].reshape(-1, 64), digits["y"]

    def distances(pictures):
        return np.array([np.linalg.norm(real - each, axis=1) for each in pictures])

    # Pictures whose pixels are each taken from another digit have the right statistics, but no shapes.
    scrambled = np.random.default_rng(0).permuted(real, axis=0)[:300]
    assert distances(samples).min(1).mean() < 0.8 * distances(scrambled).min(1).mean()
    assert np.bincount(labels[distances(samples).argmin(1)], minlength=10).min() >= 5

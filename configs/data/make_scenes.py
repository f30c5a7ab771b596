"""Writes scenes.npz from digits.npz: pairs of digits at random heights, with a class for each pixel."""

from pathlib import Path

import numpy as np

folder, random = Path(__file__).parent, np.random.RandomState(0)
digits = np.load(folder / "digits.npz")
pictures, labels = digits["x"][:, 0], digits["y"]
pairs = random.permutation(len(labels))[: len(labels) // 2 * 2].reshape(-1, 2)
x, y = np.zeros((len(pairs), 1, 16, 16), np.float16), np.zeros((len(pairs), 16, 16), np.uint8)
for scene, pair in enumerate(pairs):
    for left, digit in zip((0, 8), pair, strict=True):
        top = random.randint(9)
        x[scene, 0, top : top + 8, left : left + 8] = pictures[digit]
        y[scene, top : top + 8, left : left + 8] = (pictures[digit] > 0.25) * (labels[digit] + 1)
np.savez_compressed(folder / "scenes.npz", x=x, y=y)

"""Read a benchmark job for the peers."""

from pathlib import Path

import numpy as np
import yaml


def load(path):
    job = yaml.safe_load(Path(path).read_text())
    arrays = dict(np.load(Path(path).parent / job["data"]["path"]))
    return job, [dict(zip(arrays, batch, strict=True)) for batch in zip(*arrays.values(), strict=True)]


def expand(layers):
    """Spell out bare type names and `repeat` layers."""
    flat = []
    for layer in layers:
        layer = {"type": layer} if isinstance(layer, str) else layer
        flat += expand(layer["layers"]) * layer["times"] if layer["type"] == "repeat" else [layer]
    return flat


def case_value(case):
    """The K of a `sum(y) == K` condition."""
    return float(case["when"].split("==")[1])

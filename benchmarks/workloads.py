"""Write the benchmark jobs, each a config with its batches: workloads.py DIR"""

import sys
from pathlib import Path

import numpy as np
import yaml

BATCHES = 16
ADAM = {"type": "adam", "learning_rate": 0.001}
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal((BATCHES, *shape), dtype=np.float32)


def ids(limit, *shape):
    return rng.integers(limit, size=(BATCHES, *shape))


def dense(widths, activation):
    layers = [part for out in widths for part in ({"type": "linear", "out": out}, activation)]
    return layers[:-1]


def tiny(rows=10000, width=10):
    job = {"network": {"layers": dense([width], None)}, "loss": "mse"}
    return job, {"x": normal(rows, width)[:2], "label": normal(rows, width)[:2]}


def gan(batch=128, width=64):
    network = {
        "type": "gan",
        "noise": "z",
        "generator": {"layers": dense([width, width, 1], "elu")},
        "discriminator": {"layers": dense([width // 2, 1], "elu")},
    }
    return {"network": network}, {"x": normal(batch, 1) + 2, "z": normal(batch, 2)}


def branch(batch=128, width=64):
    def cell():
        return [{"type": "linear", "out": width, "bias": False}, "relu"]

    cases = [{"when": f"sum(y) == {k}", "layers": cell()} for k in (1, 2, 3)]
    switch = {"type": "switch", "cases": cases, "default": cell()}
    layers = [cell()[0], switch, "relu", {"type": "add", "with": "x"}]
    job = {
        "network": {"layers": layers},
        "loss": "mse",
        "optimizer": {"type": "lamb", "learning_rate": 0.001},
    }
    y = (ids(4, 1, 1) + 1).astype(np.float32)
    return job, {"x": normal(batch, width), "y": y, "label": normal(batch, width)}


def embedding(batch=1024, users=1_000_000, items=100_000, dim=32):
    layers = [
        {"type": "embedding", "name": "users", "input": "user", "vocab": users, "dim": dim, "sparse": True},
        {"type": "embedding", "name": "items", "input": "item", "vocab": items, "dim": dim, "sparse": True},
        {"type": "dot", "with": "users"},
    ]
    job = {"network": {"layers": layers}, "loss": "mse", "optimizer": {**ADAM, "lazy_mode": True}}
    shape = (512, batch)  # enough batches that the rows do not all stay in cache
    user, item = rng.integers(users, size=shape), rng.zipf(1.2, shape) % items
    return job, {"user": user, "item": item, "label": rng.standard_normal(shape, dtype=np.float32)}


def mlp(batch=128, inputs=784, hidden=(256, 128)):
    job = {"network": {"layers": dense([*hidden, 10], "relu")}, "loss": "cross_entropy"}
    return job, {"x": normal(batch, inputs), "label": ids(10, batch)}


def cnn(batch=64, side=28, channels=(16, 32), kernel=5):
    layers = []
    for out in channels:
        layers += [
            {"type": "conv2d", "out": out, "kernel": kernel},
            "relu",
            {"type": "max_pool2d", "kernel": 2},
        ]
    job = {"network": {"layers": [*layers, "flatten", *dense([128, 10], "relu")]}, "loss": "cross_entropy"}
    return job, {"x": normal(batch, 1, side, side), "label": ids(10, batch)}


def gpt(batch=12, context=64, width=128, heads=4, depth=4, vocab=65):
    block = [
        {"type": "residual", "layers": ["layer_norm", {"type": "attention", "heads": heads, "causal": True}]},
        {"type": "residual", "layers": ["layer_norm", *dense([4 * width, width], "gelu")]},
    ]
    layers = [
        {"type": "embedding", "vocab": vocab, "dim": width},
        "positions",
        {"type": "repeat", "times": depth, "layers": block},
        "layer_norm",
        {"type": "linear", "out": vocab},
    ]
    job = {"network": {"layers": layers}, "loss": "cross_entropy", "optimizer": {**ADAM, "type": "adamw"}}
    return job, {"x": ids(vocab, batch, context), "label": ids(vocab, batch, context)}


STEPS = {tiny: 5000, gan: 5000, branch: 5000, embedding: 2000, mlp: 1000, cnn: 200, gpt: 50}
WORKLOADS = {workload.__name__: workload for workload in STEPS}

# Sizes that fill no vector and no tile evenly.
ODD_SIZES = {
    "tiny": {"rows": 9001, "width": 13},
    "gan": {"batch": 100, "width": 72},
    "branch": {"batch": 100, "width": 72},
    "embedding": {"batch": 1000, "users": 900_001, "items": 70_001, "dim": 24},
    "mlp": {"batch": 100, "inputs": 700, "hidden": (300, 72)},
    "cnn": {"batch": 100, "channels": (12, 24), "kernel": 3},
    "gpt": {"batch": 10, "context": 50, "width": 72, "heads": 3},
}


def write(folder, name, steps=None, **sizes):
    """Write a workload's config and batches, and return the config's path."""
    job, arrays = WORKLOADS[name](**sizes)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{name}.npz", **arrays)
    data = {"type": "arrays", "path": f"{name}.npz", "prebatched": True}
    if "label" in arrays:
        data["target"] = "label"
    job = {"data": data, "optimizer": ADAM, **job, "train": {"steps": steps or STEPS[WORKLOADS[name]]}}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(job, sort_keys=False))
    return path


if __name__ == "__main__":
    for each in WORKLOADS:
        write(Path(sys.argv[1]), each)

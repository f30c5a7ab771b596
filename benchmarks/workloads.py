"""Write the benchmark jobs, each a config with its batches: workloads.py DIR"""

import itertools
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


def wide(batch=256, inputs=1024, hidden=(2048, 2048)):
    return mlp(batch, inputs, hidden)


def long(batch=2, context=1024, width=256, heads=4, depth=3):
    return gpt(batch, context, width, heads, depth)


def words(batch=8, context=128, width=256, heads=4, depth=2, vocab=16000):
    return gpt(batch, context, width, heads, depth, vocab)


def normed_conv(out, kernel=3, **more):
    return [
        {"type": "conv2d", "out": out, "kernel": kernel, "padding": kernel // 2, "bias": False, **more},
        "batch_norm",
    ]


def picture_classifier(layers, batch, side, last_side):
    head = [{"type": "avg_pool2d", "kernel": last_side}, "flatten", {"type": "linear", "out": 10}]
    job = {"network": {"layers": layers + head}, "loss": "cross_entropy"}
    return job, {"x": normal(batch, 3, side, side), "label": ids(10, batch)}


def resnet(batch=64, side=32, channels=(32, 64, 128)):
    layers = []
    for stage, out in enumerate(channels):
        block = {"type": "residual", "layers": [*normed_conv(out), "relu", *normed_conv(out)]}
        layers += [*normed_conv(out, stride=2 if stage else 1), "relu", block, "relu"]
    return picture_classifier(layers, batch, side, side >> len(channels) - 1)


def mobile(batch=32, side=64, channels=(32, 64, 128, 256)):
    layers = [*normed_conv(channels[0], stride=2), "relu"]
    for inputs, out in itertools.pairwise(channels):
        for width, stride in ((inputs, 1), (out, 2)):
            layers += [
                *normed_conv(width, groups=width, stride=stride),
                "relu",
                *normed_conv(out, kernel=1),
                "relu",
            ]
    return picture_classifier(layers, batch, side, side >> len(channels))


def lstm(batch=32, context=128, width=64, hidden=128, vocab=65):
    layers = [{"type": "embedding", "vocab": vocab, "dim": width}, {"type": "lstm", "hidden": hidden}]
    job = {"network": {"layers": [*layers, {"type": "linear", "out": vocab}]}, "loss": "cross_entropy"}
    return job, {"x": ids(vocab, batch, context), "label": ids(vocab, batch, context)}


# Each workload's steps in a race.
SMALL = {tiny: 5000, gan: 5000, branch: 5000, embedding: 2000, mlp: 1000, cnn: 200, gpt: 50}
MID_SIZED = {wide: 30, long: 15, words: 15, resnet: 15, mobile: 30, lstm: 100}
STEPS = SMALL | MID_SIZED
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
    "wide": {"batch": 250, "inputs": 1000, "hidden": (2100, 1900)},
    "long": {"context": 900, "width": 300, "heads": 5},
    "words": {"batch": 10, "context": 100, "width": 300, "heads": 5, "vocab": 15_001},
    "resnet": {"batch": 50, "channels": (24, 56, 120)},
    "mobile": {"batch": 30, "channels": (24, 56, 120, 232)},
    "lstm": {"batch": 30, "context": 100, "width": 72, "hidden": 140},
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

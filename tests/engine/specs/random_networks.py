"""Random networks of every layer at awkward sizes, for property tests."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.engine.specs.building import linear

ACTIVATIONS = ["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid", "softmax", "abs"]
VOCAB = 11

AWKWARD_SIZES = st.sampled_from([1, 2, 3, 5, 7, 15, 16, 17])
pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


def divisors(number):
    return st.sampled_from([each for each in range(1, number + 1) if number % each == 0])


@dataclass(frozen=True)
class RandomNetwork:
    trees: list
    rows: int
    row_shape: tuple
    reads_ids: bool

    def batch(self, seed, dtype, rows=None):
        generator, shape = np.random.default_rng(seed), (rows or self.rows, *self.row_shape)
        x = (
            generator.integers(0, VOCAB, shape)
            if self.reads_ids
            else generator.normal(size=shape).astype(dtype)
        )
        return {"x": x, "y": generator.integers(0, 3, len(x))}


@st.composite
def same_shape(draw, width, depth=2, extra=()):
    """Layers that keep their input's shape."""
    simple = st.sampled_from(
        [
            *ACTIVATIONS,
            "layer_norm",
            "rms_norm",
            "batch_norm",
            "dropout",
            linear(width),
            linear(width, bias=False),
            *extra,
        ]
    )
    trees = draw(st.lists(simple, min_size=1, max_size=2))
    if depth == 0 or draw(st.booleans()):
        return trees
    inner = same_shape(width, depth - 1, extra)
    match draw(st.sampled_from(["residual", "repeat", "switch"])):
        case "residual":
            block = {"type": "residual", "layers": draw(inner)}
        case "repeat":
            block = {"type": "repeat", "times": 2, "layers": draw(inner)}
        case _:
            conditions = st.sampled_from(["sum(y) % 2 == 0", "sum(y) % 3 == 1", "max(y) > 1", "mean(x) > 0"])
            cases = draw(st.lists(st.tuples(conditions, inner), min_size=1, max_size=2))
            block = {"type": "switch", "cases": cases, "default": draw(inner)}
    return draw(st.permutations([block, *trees]))


@st.composite
def picture_layers(draw, sizes):
    """For pictures of at least 7×7."""
    padding = draw(st.tuples(st.integers(0, 2), st.integers(0, 2)))
    stride, out = draw(st.sampled_from([1, 2, (1, 2)])), draw(sizes)
    keys = {"out": out, "kernel": draw(pairs), "stride": stride, "padding": padding}
    pool, window = draw(st.sampled_from(["max_pool2d", "avg_pool2d"])), draw(pairs)
    margin = tuple(draw(st.integers(0, side // 2)) for side in window)
    return [
        {"type": "conv2d", "bias": draw(st.booleans()), **keys},
        draw(
            st.sampled_from(
                ["batch_norm", "tanh", "relu", {"type": "group_norm", "groups": draw(divisors(out))}]
            )
        ),
        {"type": pool, "kernel": window, "stride": draw(st.none() | pairs), "padding": margin},
        *draw(st.lists(further_picture_layer(out), max_size=2)),
        *draw(st.sampled_from([[], [{"type": "pool", "kind": "mean"}], [{"type": "pool", "kind": "max"}]])),
    ]


@st.composite
def further_picture_layer(draw, channels):
    """A layer that keeps the channels of pictures of any size."""
    kernel, dilation = draw(pairs), draw(pairs)
    keys = {"out": channels, "groups": draw(divisors(channels)), "kernel": kernel, "dilation": dilation}
    stride = draw(pairs)
    match draw(st.sampled_from(["conv2d", "conv_transpose2d", "upsample"])):
        case "conv2d":
            padding = tuple(size // 2 * step for size, step in zip(kernel, dilation, strict=True))
            return {"type": "conv2d", "stride": stride, "padding": padding, **keys}
        case "conv_transpose2d":
            beyond = tuple(draw(st.integers(0, step - 1)) for step in stride)
            return {"type": "conv_transpose2d", "stride": stride, "output_padding": beyond, **keys}
    mode = draw(st.sampled_from(["nearest", "bilinear"]))
    return {"type": "upsample", "scale": draw(st.sampled_from([2, 1.5, (1, 2)])), "mode": mode}


@st.composite
def sequence_layers(draw, sizes):
    heads, head_width = draw(st.integers(1, 4)), draw(sizes)
    width = heads * head_width
    attention = {
        "type": "attention",
        "heads": heads,
        "kv_heads": draw(divisors(heads)),
        "causal": draw(st.booleans()),
        "rotary": head_width % 2 == 0,
        "dropout": draw(st.sampled_from([0.0, 0.3])),
        "mask": draw(st.sampled_from([None, "x"])),
        "with": draw(st.sampled_from([None, "tokens"])),
    }
    embedding = {
        "type": "embedding",
        "name": "tokens",
        "vocab": VOCAB,
        "dim": width,
        "sparse": draw(st.booleans()),
    }
    both_ways = width % 2 == 0 and draw(st.booleans())
    recurrent = {
        "type": draw(st.sampled_from(["lstm", "gru"])),
        "hidden": width // 2 if both_ways else width,
        "depth": draw(st.integers(1, 2)),
        "bidirectional": both_ways,
    }
    mixing = draw(st.permutations([attention, recurrent]))
    trees = [embedding, "positions", mixing[0], *draw(same_shape(width, depth=1, extra=mixing))]
    if draw(st.booleans()):
        keys = {"kernel": draw(st.integers(1, 3)), "groups": draw(divisors(width)), "padding": "same"}
        trees += ["transpose", {"type": "conv1d", "out": width, **keys}]
    kind = draw(st.sampled_from([None, "mean", "max", "first", "last"]))
    return trees + [{"type": "pool", "kind": kind}] * bool(kind)


@st.composite
def random_networks(draw, sizes=AWKWARD_SIZES):
    """Each reads `x`, and gives three scores for each row's class `y`."""
    kind, width = draw(st.sampled_from(["rows", "pictures", "ids"])), draw(sizes)
    if kind == "pictures":
        row_shape, trees = (draw(st.integers(1, 3)), draw(st.integers(7, 9)), 8), draw(picture_layers(sizes))
    else:
        row_shape, trees = (draw(sizes),), draw(sequence_layers(sizes)) if kind == "ids" else []
    trees += ["flatten", linear(width, name="trunk"), *draw(same_shape(width))]
    if draw(st.booleans()):
        tower = {"type": "sequential", "name": "tower", "layers": [linear(width), "tanh"]}
        trees += [tower, {"type": "reuse", "layer": "tower", "input": "trunk"}]
    trees += [
        {"type": draw(st.sampled_from(["add", "subtract", "multiply", "concat", "dot"])), "with": "trunk"}
    ]
    trees += [{"type": "reshape", "shape": (-1,)}, linear(3)]
    return RandomNetwork(trees, draw(sizes), row_shape, kind == "ids")

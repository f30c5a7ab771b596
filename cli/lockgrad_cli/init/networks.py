"""The layers of suggested networks."""

from collections.abc import Mapping, Sequence
from typing import Any

from lockgrad_cli.init.recipe import Commented

OUTPUT = Commented({"type": "linear", "out": "auto"}, "as many outputs as the target needs")
# Above this many ids, a step is quicker if it moves only the rows in its batch.
SPARSE_FROM = 2000


def dense(rows: int, after_embeddings: bool) -> list[Any]:
    """Hidden layers, wider for more rows. Embeddings have many parameters already, and get just one."""
    first, second = (64, 32) if rows < 5000 else (128, 64) if rows < 200_000 else (256, 128)
    narrow = [{"type": "linear", "out": max(second, 64) if after_embeddings else second}, "relu"]
    if after_embeddings:
        return [{"type": "dropout", "p": 0.3}, *narrow]
    return [{"type": "linear", "out": first}, "relu", *narrow]


def dense_optimizer(vocabularies: Mapping[str, int]) -> dict[str, Any]:
    optimizer = {"type": "adamw", "learning_rate": 0.005, "weight_decay": 0.01 if vocabularies else 0.1}
    return optimizer | ({"lazy_mode": True} if max(vocabularies.values(), default=0) >= SPARSE_FROM else {})


def inputs(vocabularies: Mapping[str, int], others: Sequence[str]) -> list[Any]:
    """Layers that set the fields side by side, with an embedding for each field of ids.

    The others are [rows, features], and without ids the last of them is what the first of these layers reads.
    """
    width = 32 if max(vocabularies.values(), default=0) >= 500 else 16
    names = [f"embedding_{number}" for number in range(1, len(vocabularies) + 1)]
    layers: list[Any] = []
    for name, (field, size) in zip(names, vocabularies.items(), strict=True):
        layers.append({"type": "embedding", "name": name, "input": field, "dim": width})
        layers[-1] |= {"vocab": size} | ({"sparse": True} if size >= SPARSE_FROM else {})
    if len(names) == 2:
        layers.append(Commented({"type": "multiply", "with": names[0]}, "how well the two go together"))
        joined = [*names, *others]
    else:
        joined = [*names[:-1], *others] if names else list(others[:-1])
    return layers + [{"type": "concat", "with": name} for name in joined]


def convolutional(height: int, width: int) -> list[Any]:
    """Blocks that halve the picture until it is a few pixels across."""
    layers: list[Any] = []
    channels = 32 if max(height, width) <= 32 else 16
    while not layers or (min(height, width) > 4 and max(height, width) > 7):
        convolution = {"type": "conv2d", "out": channels, "kernel": 3, "padding": 1, "bias": False}
        layers += [convolution, "batch_norm", "relu"]
        if min(height, width) > 1:
            layers.append({"type": "max_pool2d", "kernel": 2})
        height, width, channels = height // 2, width // 2, min(2 * channels, 64)
    head = ["flatten", {"type": "dropout", "p": 0.25}, {"type": "linear", "out": 128}, "relu", OUTPUT]
    return layers + head


def unet(height: int, width: int) -> list[Any]:
    """Blocks that halve the picture up to three times, and blocks that bring it back to its size."""

    def block(kind: str, out: int, **window: int) -> list[Any]:
        return [{"type": kind, "out": out, **window, "padding": 1, "bias": False}, "batch_norm"]

    down, up = block("conv2d", 16, kernel=3), list[Any]()
    for level in range(1, 4):
        if height % 2**level or width % 2**level or min(height, width) < 4 * 2**level:
            break
        skip = Commented({"type": "concat", "with": f"level_{level}", "axis": 1}, "a skip connection")
        down += [
            {"type": "relu", "name": f"level_{level}"},
            *block("conv2d", 16 << level, kernel=4, stride=2),
        ]
        up = [*block("conv_transpose2d", 8 << level, kernel=4, stride=2), "relu", skip, *up]
    scores = Commented({"type": "conv2d", "out": "auto", "kernel": 1}, "a score for each class and pixel")
    return [*down, "relu", *up, *block("conv2d", 16, kernel=3), "relu", scores]


def recurrent(field: str, number: int, vocabulary: int | None, width: int) -> list[Any]:
    """Layers that give a vector for each token of a field: of ids, or of `width` numbers each."""
    if vocabulary:
        name = f"tokens_{number}"  # `inputs` takes the names that embeddings get by default.
        tokens: list[Any] = [
            {"type": "embedding", "name": name, "input": field, "vocab": vocabulary, "dim": 32}
        ]
    else:
        scaling = Commented("batch_norm", "standardizes the inputs")
        tokens = [
            {"type": "reshape", "input": field, "shape": [-1, width]},
            "transpose",
            scaling,
            "transpose",
        ]
    return [*tokens, {"type": "gru", "hidden": 32, "bidirectional": True}]


def transformer(width: int, depth: int) -> list[Any]:
    attention = ["layer_norm", {"type": "attention", "heads": 4, "causal": True}]
    mixing = ["layer_norm", {"type": "linear", "out": 4 * width}, "gelu", {"type": "linear", "out": width}]
    block = [{"type": "residual", "layers": attention}, {"type": "residual", "layers": mixing}]
    return [
        Commented({"type": "embedding", "dim": width}, "the vocabulary is the text's characters"),
        "positions",
        {"type": "repeat", "times": depth, "layers": block},
        "layer_norm",
        OUTPUT,
    ]

import tracemalloc

import numpy as np
import pytest

from tests.jobs import linear, training_of, write_job

CONVOLUTION = {"type": "conv2d", "out": 16, "kernel": 3, "padding": 1}
BLOCK = [
    {"type": "residual", "layers": ["layer_norm", {"type": "attention", "heads": 4}]},
    {"type": "residual", "layers": ["layer_norm", linear(128), "gelu", linear(32)]},
]


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize(
    ("shape", "layers", "accumulate"),
    [
        pytest.param((16, 256), [linear(256), "relu"] * 8, 1, id="weights"),
        pytest.param((2048, 8), [linear(128), "relu", linear(128), "gelu", "dropout"], 1, id="activations"),
        pytest.param((4096, 8), [linear(128), "relu"] * 4, 4, id="accumulated"),
        pytest.param((32, 1, 16, 16), [CONVOLUTION, "batch_norm", "relu", CONVOLUTION], 1, id="pictures"),
        pytest.param((8, 64, 32), BLOCK * 2, 1, id="attention"),
    ],
)
def test_the_estimate_is_within_a_third_of_what_a_step_takes(tmp_path, mode, shape, layers, accumulate):
    job = write_job(
        tmp_path,
        {"x": np.ones(shape, np.float32), "y": np.ones(shape[0], np.float32)},
        data={"batch_size": shape[0] // accumulate},
        layers=[*layers, "flatten", linear(1)],
        train={"accumulate": accumulate},
        mode=mode,
    )
    training_of(job).memory()  # What this imports is not counted below.
    tracemalloc.start()
    try:
        training = training_of(job)
        training.prepare()
        tracemalloc.reset_peak()
        training.advance(1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert training.memory() == pytest.approx(peak, rel=1 / 3)

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.core import functions
from lockgrad.core.context import default_float
from lockgrad.core.random import randn
from lockgrad.core.tensor import einsum, take
from lockgrad.export import ExportError, Port, to_onnx
from lockgrad.nn import functional
from lockgrad.specs import Layer
from tests.engine.specs.building import linear, network, normal, run
from tests.engine.specs.random_networks import ACTIVATIONS, random_networks

JOINS = ["add", "subtract", "multiply", "concat", "dot"]


def conv(**keys):
    return {"type": "conv2d", "out": 3, "kernel": 3, **keys}


def switch(*cases, default=()):
    return {"type": "switch", "cases": cases, "default": default}


INNER_SWITCH = switch(("mean(hidden) > 0", ["tanh"]), default=[linear(4)])
NETWORKS = {
    "dense": [
        linear(6),
        "batch_norm",
        "dropout",
        "layer_norm",
        {"type": "reshape", "shape": (2, 3)},
        "flatten",
    ],
    "pictures": [
        conv(input="pictures", padding=(1, 2), stride=(1, 2)),
        "batch_norm",
        {"type": "max_pool2d", "kernel": 2},
        conv(bias=False, padding=1),
        {"type": "avg_pool2d", "kernel": 2, "stride": 1},
    ],
    "pools": [
        {"type": "max_pool2d", "input": "pictures", "kernel": (3, 2), "stride": (2, 1)},
        {"type": "avg_pool2d", "kernel": (3, 2)},
    ],
    "u-net": [
        conv(input="pictures", name="skip", out=4, groups=2, dilation=2, padding="same"),
        {"type": "group_norm", "groups": 2},
        {"type": "max_pool2d", "kernel": 3, "stride": 2, "padding": 1},
        conv(type="conv_transpose2d", stride=2, padding=1, output_padding=(0, 1)),
        {"type": "concat", "with": "skip", "axis": 1},
        {"type": "upsample", "mode": "bilinear"},
        {"type": "avg_pool2d", "kernel": 2, "padding": 1},
        conv(type="conv_transpose2d", out=7, groups=7, stride=2, output_padding=1),
        "upsample",
        "pool",
    ],
    "signals": [
        {"type": "embedding", "input": "ids", "vocab": 7, "dim": 8},
        {
            "type": "sequential",
            "name": "block",
            "layers": [
                "rms_norm",
                {"type": "attention", "heads": 2, "kv_heads": 1, "rotary": True, "mask": "ids"},
            ],
        },
        {"type": "reuse", "layer": "block"},
        "transpose",
        conv(type="conv1d", padding=1),
        {"type": "pool", "kind": "last"},
    ],
    "recurrent": [
        {"type": "embedding", "input": "ids", "vocab": 7, "dim": 3},
        {"type": "lstm", "hidden": 2, "bidirectional": True},
        {"type": "gru", "hidden": 3, "depth": 2},
    ],
    "transformer": [
        {"type": "embedding", "input": "ids", "vocab": 7, "dim": 6, "sparse": True},
        "positions",
        {
            "type": "repeat",
            "times": 2,
            "layers": [{"type": "residual", "layers": [{"type": "attention", "heads": 2, "causal": True}]}],
        },
        linear(7),
    ],
    "branches": [
        linear(4),
        switch(
            ("sum(y) % 3 == 0", [linear(4, name="hidden"), INNER_SWITCH]),
            ("max(y) > 1 and min(y) < 9", ["elu"]),
        ),
        switch(("not sum(y) > 2", [linear(4)]), default=["relu"]),
    ],
    **{name: [linear(5), name] for name in ACTIVATIONS},
    **{name: [linear(4), {"type": name, "with": "x"}] for name in JOINS},
}


def make_batch(rows, seed=0, dtype="float32"):
    generator = np.random.default_rng(seed)
    return {
        "x": normal(rows, 4, seed=seed).astype(dtype),
        "pictures": normal(rows, 2, 9, 8, seed=seed).astype(dtype),
        "ids": generator.integers(0, 7, (rows, 5)),
        "y": generator.integers(0, 3, rows),
    }


def export(function, batch, weights=None):
    ports = {name: Port((None, *array.shape[1:]), array.dtype) for name, array in batch.items()}
    model = to_onnx(lambda **fields: {"output": function(**fields)}, ports, weights)
    onnx.checker.check_model(model, full_check=True)
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(function, names, dtype="float32", seeds=1):
    def batch(rows, seed=0):
        return {name: array for name, array in make_batch(rows, seed, dtype).items() if name in names}

    with default_float(dtype):
        session = session_of(export(function, batch(2)))
        for fields in (batch(rows, seed) for rows in (1, 2, 13) for seed in range(seeds)):
            found, expected = session.run(None, fields)[0], run(function, fields)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def trained(name, dtype="float32"):
    with default_float(dtype):
        module = network(NETWORKS[name], make_batch(6, dtype=dtype))
        run(module, make_batch(6, dtype=dtype))  # moves batch norm's statistics
    return module.eval()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NETWORKS)
def test_layers_give_the_same_in_onnx_runtime_at_any_batch_size(name, dtype):
    module = trained(name, dtype)
    assert_same(module, module.fields, dtype, seeds=12 if name == "branches" else 1)


def test_a_scan_may_go_through_the_batch_have_no_rows_branch_and_nest():
    def function(x):
        def body(total, row):
            power, _ = lockgrad.scan(lambda power, _: (power * row, None), row, length=2)
            return (total + power, total) if row.sum() > 0 else (total, row)

        total, rows = lockgrad.scan(body, x.sum(0), x, reverse=True)
        return rows + total

    assert_same(function, ["x"])


def test_every_layer_type_is_covered():
    assert {built.layer.type_name for name in NETWORKS for built in trained(name).layers} == set(Layer.types)


@pytest.mark.parametrize(
    ("name", "operators"),
    [("pictures", ["Conv", "MaxPool", "Conv", "AveragePool"]), ("pools", ["MaxPool", "AveragePool"])],
)
def test_convolutions_and_pools_are_single_operators(name, operators):
    kinds = [node.op_type for node in export(trained(name), make_batch(2)).graph.node]
    assert [kind for kind in kinds if kind in ("Conv", "MaxPool", "AveragePool", "Transpose")] == operators


def test_grouped_and_transposed_convolutions_and_padded_pools_are_single_operators():
    kinds = [node.op_type for node in export(trained("u-net"), make_batch(2)).graph.node]
    found = [kind for kind in kinds if kind.startswith(("Conv", "Einsum")) or kind.endswith("Pool")]
    assert found == ["Conv", "MaxPool", "ConvTranspose", "AveragePool", "ConvTranspose"]


def test_a_branchs_work_lies_inside_its_if():
    kinds = [node.op_type for node in export(trained("branches"), make_batch(2)).graph.node]
    assert "If" in kinds
    assert kinds.count("MatMul") == 1


def test_switches_in_a_row_grow_the_file_linearly():
    def size(count):
        module = network([switch(("mean(x) > 0", [linear(4)]), default=["tanh"])] * count, make_batch(2))
        return export(module, make_batch(2)).ByteSize()

    assert size(12) < 2.2 * size(6)


def test_weights_and_the_batch_axis_keep_their_names():
    module = trained("relu")
    graph = export(module, {"x": normal(2, 4)}, module.named_tensors()).graph
    assert {"linear_1.weight", "linear_1.bias"} <= {tensor.name for tensor in graph.initializer}
    assert [value.type.tensor_type.shape.dim[0].dim_param for value in (*graph.input, *graph.output)] == [
        "batch"
    ] * 2


@pytest.mark.parametrize("bad", [-1, 7])
def test_an_id_outside_the_table_is_an_error(bad):
    session = session_of(export(trained("transformer"), {"ids": make_batch(2)["ids"]}))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"ids": np.full((1, 5), bad)})


FUNCTIONS = {
    "mean over the batch": lambda x, y: x - x.mean(0) / x.shape[0],
    "rows by rows": lambda x, y: (x @ x.T).softmax() @ x,
    "joined rows": lambda x, y: functions.concat([x, x[-1:], functions.zeros(x.shape)])[1:],
    "slices": lambda x, y: x[:, ::-1][:, 1:3] + x[:, [3, 0]] + x[::-1, 0, None],
    "maths": lambda x, y: (
        x.sin() * x.cos() + x.erf() + (x.abs() + 1).log() ** 1.5 + x.floor() - x.clamp(-0.5, 0.5)
    ),
    "softplus": lambda x, y: functional.softplus(x) + x.log_softmax(),
    "whole numbers": lambda x, y: (y // 2 - y % 2).relu() + (y & 1 | ~y) + x.argmax() + y.min(),
    "booleans": lambda x, y: functions.where(y > 0, (x > 0).any(1), (x < 1).all(1) * (y != 2)),
    "one hot": lambda x, y: functional.one_hot(y, 4) * x,
    "ids outside": lambda x, y: take(Tensor(np.array([1.0, 2.0], x.dtype)), 2 * y - 1),
    "einsum": lambda x, y: einsum("Bi,Bj->Bji", x, x[:, :2]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tensor_ops_give_the_same_in_onnx_runtime(name, dtype):
    assert_same(FUNCTIONS[name], ["x", "y"], dtype)


class Choosy(nn.Module):
    def __init__(self):
        self.near, self.far = nn.Linear(4, 3), nn.Linear(4, 3)

    def forward(self, x, y):
        hidden = self.near(x) if y.mean() < 1 else self.far(x).tanh()
        if hidden.sum() > 0:
            return hidden * 2 if x.max() > 1 else hidden
        return hidden.exp()


def test_python_ifs_are_decided_in_the_runtime():
    lockgrad.seed(0)
    assert_same(Choosy(), ["x", "y"], seeds=12)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + randn(x.shape), "random numbers"),
        (lambda x: x * x.shape[0] ** 0.5, "not in proportion"),
        (lambda x: x + Tensor(np.ones(x.shape, np.float32)), "another batch size"),
        (lambda x, count=Tensor(0.0): x + count.assign(count + 1), "has no state"),  # noqa: B008
    ],
)
def test_what_onnx_cannot_express_is_refused(function, words):
    with pytest.raises(ExportError, match=words):
        export(function, {"x": normal(2, 4)})


@settings(max_examples=25)
@given(random_networks())
def test_random_networks_give_the_same_in_onnx_runtime(case):
    module = network(case.trees, case.batch(0, "float32")).eval()
    session = session_of(export(module, case.batch(0, "float32")))
    for rows in (1, 6):
        batch = case.batch(rows, "float32", rows)
        np.testing.assert_allclose(session.run(None, batch)[0], run(module, batch), rtol=1e-4, atol=1e-4)

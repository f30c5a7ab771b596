import numpy as np
import pytest

from lockgrad import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.specs import LayerError, LayerNames
from lockgrad.step import Settings, Step
from tests.engine.specs.building import layer, linear, network, normal, run

X = normal(5, 4)
BATCH = {
    "x": X,
    "y": np.array([0, 1, 0, 1, 0]),
    "pictures": normal(5, 2, 6, 6),
    "words": normal(5, 3, 4),
    "ids": np.array([0, 1, 2, 1, 0]),
}


def weights(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def repeat(times, *layers):
    return {"type": "repeat", "times": times, "layers": layers}


def switch(*cases, default=()):
    return {"type": "switch", "cases": cases, "default": default}


def test_an_unnamed_layer_gets_its_place_among_its_type():
    module = network([linear(3, name="first"), "relu", linear(2), "relu"], BATCH)
    assert [built.name for built in module.layers] == ["first", "relu_1", "linear_2", "relu_2"]
    shapes = {name: array.shape for name, array in weights(module).items()}
    assert shapes == {
        "first.weight": (4, 3),
        "first.bias": (3,),
        "linear_2.weight": (3, 2),
        "linear_2.bias": (2,),
    }


def test_copies_are_numbered_and_have_their_own_parameters():
    inner = repeat(2, linear(4, name="up", bias=False))
    found = weights(network([repeat(2, inner, linear(4, bias=False))], BATCH))
    names = ["up_1_1", "up_1_2", "linear_3", "up_2_1", "up_2_2", "linear_6"]
    assert list(found) == [f"{name}.weight" for name in names]
    assert len({array.tobytes() for array in found.values()}) == 6


@pytest.mark.parametrize("name", ["training", "forward", "layers", "_run", "encoder.0"])
def test_a_layer_may_have_the_name_of_a_modules_attribute(name):
    module = network([linear(2, name=name)], BATCH).eval()
    assert list(weights(module)) == [f"{name}.weight", f"{name}.bias"]
    assert run(module, BATCH).shape == (5, 2)


def test_a_name_under_repeat_means_the_layer_of_the_same_copy():
    block = repeat(2, linear(4, name="up", bias=False), "relu", {"type": "add", "with": "up"})
    module = network([block, {"type": "multiply", "with": "up_1"}], BATCH)
    first = X @ weights(module)["up_1.weight"]
    second = (np.maximum(first, 0) + first) @ weights(module)["up_2.weight"]
    np.testing.assert_allclose(run(module, BATCH), (np.maximum(second, 0) + second) * first, atol=1e-6)


def test_only_the_fields_that_layers_read_are_needed():
    module = network([{"type": "embedding", "input": "ids", "dim": 2}], BATCH, {"ids": 3})
    assert module.fields == ("ids",)
    table = weights(module)["embedding_1.weight"]
    assert table.shape == (3, 2)
    np.testing.assert_array_equal(run(module, {"ids": BATCH["ids"]}), table[BATCH["ids"]])


def test_a_layer_named_like_a_field_hides_it_from_later_layers():
    trees = [
        {"type": "embedding", "name": "ids", "input": "ids", "vocab": 3, "dim": 2},
        {"type": "add", "with": "ids"},
    ]
    module = network(trees, BATCH)
    np.testing.assert_array_equal(run(module, BATCH), 2 * weights(module)["ids.weight"][BATCH["ids"]])


def test_ids_keep_their_count_through_a_reshape():
    trees = [{"type": "reshape", "input": "ids", "shape": (1,)}, {"type": "embedding", "dim": 2}]
    assert network(trees, BATCH, {"ids": 7}).state_dict()["embedding_1.weight"].shape == (7, 2)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("add", X[:, :1] + BATCH["y"][:, None]),
        ("multiply", X[:, :1] * BATCH["y"][:, None]),
        ("dot", X[:, 0] * BATCH["y"]),
        ("concat", np.c_[X[:, :1], BATCH["y"]]),
    ],
)
def test_a_value_per_row_is_joined_row_by_row(kind, expected):
    output = run(network([{"type": kind, "with": "y"}], BATCH | {"x": X[:, :1]}), BATCH | {"x": X[:, :1]})
    assert (output.shape, output.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(output, expected, rtol=1e-6)


def test_a_field_without_a_batch_axis_is_shared_by_the_rows():
    batch = {"x": X, "scale": np.float32([1, 2, 3, 4])}
    np.testing.assert_array_equal(
        run(network([{"type": "multiply", "with": "scale"}], batch), batch), X * batch["scale"]
    )


def test_bytes_do_not_wrap_around():
    batch = {"x": np.full((2, 3), 200, np.uint8)}
    np.testing.assert_array_equal(
        run(network([{"type": "add", "with": "x"}], batch), batch), np.full((2, 3), 400)
    )


def test_it_runs_on_another_batch_size_than_it_was_built_for():
    trees = [{"type": "flatten", "input": "pictures"}, {"type": "reshape", "shape": (-1, 8)}, linear("auto")]
    module = network(trees, BATCH, target_width=7)
    assert module.output_shape == (5, 9, 7)
    np.testing.assert_allclose(
        run(module, {"pictures": BATCH["pictures"][:1]}), run(module, BATCH)[:1], atol=1e-6
    )


@pytest.mark.parametrize("mode", ["eager", "graph", "static"])
def test_a_nested_switch_runs_the_first_case_that_holds(mode):
    inner = switch(("max(hidden) > 100", ["tanh"]), default=["sigmoid"])
    outer = switch(("sum(y) == 1", [{"type": "relu", "name": "hidden"}, inner]), ("sum(y) <= 2", ["relu"]))
    module = network([outer], BATCH)
    step = Step(lambda **fields: {"output": module(**fields)}, Settings(mode=mode))
    for total, x, expected in [
        (1, 1000 * X, np.tanh(np.maximum(1000 * X, 0))),
        (1, X, 1 / (1 + np.exp(-np.maximum(X, 0)))),
        (2, X, np.maximum(X, 0)),
        (3, X, X),
    ]:
        np.testing.assert_allclose(step(x=x, y=np.array([total, 0, 0, 0, 0]))["output"], expected, rtol=1e-5)


def test_ops_carry_the_name_of_their_layer():
    module = network([{"type": "residual", "layers": [linear(4, name="inner")]}, "tanh"], BATCH)
    graph = Step(lambda x: {"output": module(x=x)}).trace(x=X)
    assert {str(node.op): node.scope for node in graph.nodes}["tanh"] == "tanh_1"
    assert {"inner", "residual_1"} <= {node.scope for node in graph.nodes}


def test_building_allocates_nothing_and_moves_no_statistics():
    module = network([linear(10**6), linear(10**6), "batch_norm"], BATCH)
    assert module.state_dict()["linear_2.weight"].size == 10**12
    assert not module.state_dict()["batch_norm_1.running_mean"].numpy().any()


def test_networks_that_share_names_count_on():
    names = LayerNames()
    network([linear(2)], BATCH, names=names)
    assert list(network([linear(2, bias=False)], BATCH, names=names).state_dict()) == ["linear_2.weight"]


def test_a_field_may_be_called_self():
    module = network([{"type": "relu", "input": "self"}], {"self": X})
    np.testing.assert_array_equal(module(self=Tensor(X)).numpy(), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("trees", "path", "words"),
    [
        ([], "layers", "at least one layer"),
        ([linear(2, input="picture")], "layers.0.input", "did you mean `pictures`"),
        (["relu", {"type": "add", "with": "q"}], "layers.1.with", "the fields are `x`, `y`"),
        ([linear(2, input="later"), linear(2, name="later")], "layers.0.input", "no field or earlier layer"),
        ([{"type": "add", "name": "loop", "with": "loop"}], "layers.0.with", "no output yet"),
        ([linear(2, name="a"), linear(2, name="a")], "layers.1.name", "already named `a`"),
        ([linear(2, name="linear_2"), linear(2)], "layers.1.name", "give this one a `name`"),
        ([repeat(2, linear(2, name="up")), linear(2, input="up")], "layers.1.input", "did you mean `up_2`"),
        ([repeat(1000, repeat(1000, "relu"))], "layers", "the limit is 2,000"),
        (
            [{"type": "attention", "input": "words", "name": "a"}, linear(2, name="a.out")],
            "layers.1.name",
            "`a.out.weight`",
        ),
        ([linear("auto")], "layers.0.out", "no `data.target`"),
        (
            [linear(2, input="y")],
            "layers.0",
            "`linear` needs an input of shape [rows, ..., features], not [5]",
        ),
        ([{"type": "embedding", "vocab": 3, "dim": 2}], "layers.0", "whole-number ids"),
        ([{"type": "embedding", "input": "y", "dim": 2}], "layers.0.vocab", "is required"),
        ([{"type": "embedding", "input": "ids", "dim": 2, "vocab": 2}], "layers.0.vocab", "has 3 ids"),
        ([{"type": "conv2d", "out": 2, "kernel": 3}], "layers.0", "[rows, channels, height, width]"),
        ([{"type": "max_pool2d", "input": "pictures", "kernel": (2, 7)}], "layers.0.kernel", "2×7 window"),
        ([{"type": "attention", "input": "words", "heads": 3}], "layers.0.heads", "4 features"),
        (["positions"], "layers.0", "[rows, length, features]"),
        ([{"type": "reshape", "shape": (5, 4)}], "layers.0.shape", "holds 4 values"),
        ([{"type": "reshape", "shape": (-1, 3)}], "layers.0.shape", "holds 4 values"),
        ([linear(3), {"type": "add", "with": "x"}], "layers.1.with", "[5, 4]"),
        ([{"type": "add", "with": "words"}], "layers.0.with", "[5, 3, 4]"),
        ([linear(1), {"type": "dot", "with": "x"}], "layers.1.with", "cannot combine"),
        ([{"type": "residual", "layers": [linear(1)]}], "layers.0.layers", "cannot be added"),
        ([switch(("y == 1", []))], "layers.0.cases.0.when", "one answer for the batch"),
        ([switch(("sum(z) == 1", []))], "layers.0.cases.0.when", "named `z`"),
        ([switch(("sum(x + y) > 0", []))], "layers.0.cases.0.when", "do not broadcast"),
        ([switch(("1", []), ("0", [linear(2)]))], "layers.0.cases.1.layers", "first case gives [5, 4]"),
        ([switch(("1", [linear(2)]))], "layers.0.default", "the input is passed on"),
        ([switch(("1", [linear(4, name="a")])), linear(2, input="a")], "layers.1.input", "in a branch"),
        (
            [switch(("1", [linear(4, name="a")]), default=[linear(4, input="a")])],
            "layers.0.default.0.input",
            "branch",
        ),
    ],
)
def test_a_mistake_carries_its_key_path(trees, path, words):
    with pytest.raises(LayerError) as caught:
        network(trees, BATCH, {"ids": 3})
    assert ".".join(map(str, caught.value.path)) == path
    assert words in caught.value.problem


@pytest.mark.parametrize(
    ("tree", "key"),
    [
        (linear(2, name="two words"), "name"),
        (linear(0), "out"),
        (linear(2, shard=((2, 4),)), "shard"),
        (linear(2, shard=((2, 4), (4,))), "shard"),
        ({"type": "relu", "shard": ((0, 1),)}, "shard"),
        ({"type": "reshape", "shape": (-1, -1)}, "shape"),
        ({"type": "reshape", "shape": (1,) * 9}, "shape"),
        (switch(), "cases"),
        (repeat(2), "layers"),
    ],
)
def test_arguments_are_checked_before_any_shape_is_known(tree, key):
    with pytest.raises(ArgumentError) as caught:
        layer(tree)
    assert caught.value.key == key

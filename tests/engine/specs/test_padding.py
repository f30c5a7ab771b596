"""A padded batch must give each row what that row gives alone, with no padding and no mask."""

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor
from lockgrad.errors import ShapeError
from lockgrad.specs import Field, Network
from tests.engine.specs.building import layers, linear, normal, run

LONGEST, WIDTH = 12, 4
LENGTHS = {"x": [7, 4, 5], "b": [5, 6, 4]}


def conv(**keys):
    return {"type": "conv1d", "out": WIDTH, "kernel": 3, **keys}


def pool(kind="mean", **keys):
    return {"type": "pool", "kind": kind, **keys}


TOWER = {"type": "sequential", "name": "tower", "layers": [linear(WIDTH), "transpose", conv(stride=2)]}
NETWORKS = {
    "attention": ["positions", {"type": "residual", "layers": ["layer_norm", "attention"]}, pool("last")],
    "convolutions": ["transpose", conv(padding=1), "relu", conv(stride=2, padding=2, dilation=2), pool()],
    "shrinking": ["transpose", conv(), conv(kernel=2, padding="same"), "transpose", "attention", pool("max")],
    "recurrent": [{"type": "lstm", "hidden": 3, "bidirectional": True}, {"type": "gru", "hidden": 2}, pool()],
    "group_norm": ["transpose", {"type": "group_norm", "groups": 2}, "tanh", pool()],
    "reshape": [linear(1), {"type": "reshape", "shape": (1, -1)}, conv(), pool("last")],
    "joins": [pool(name="mean"), {"type": "reshape", "shape": (1, WIDTH)},
              {"type": "add", "with": "x"}, pool()],
    "reuse": [TOWER, pool(name="a"), {"type": "reuse", "layer": "tower", "input": "b"}, pool(),
              {"type": "subtract", "with": "a"}],
    "concat": [{"type": "concat", "with": "b", "axis": 1}, "attention", {"type": "gru", "hidden": 2},
               pool("last")],
    "a first token": [pool(), {"type": "reshape", "shape": (1, WIDTH)},
                      {"type": "concat", "with": "x", "axis": 1}, "attention", "transpose", conv(), pool()],
    "switch": [{"type": "switch", "cases": [("1 > 0", [pool()])], "default": [pool("max")]}, linear(2)],
}  # fmt: skip


def built(trees, masked):
    fields = {name: Field((3, LONGEST, WIDTH), np.dtype("float32")) for name in LENGTHS}
    if masked:
        fields = {name: Field(each.shape, each.dtype, mask=f"{name}_mask") for name, each in fields.items()}
        fields |= {f"{name}_mask": Field((3, LONGEST), np.dtype(bool)) for name in LENGTHS}
    lockgrad.seed(0)
    return Network(layers(trees), fields)


def padded_batch(length, filler):
    batch = {}
    for seed, (name, lengths) in enumerate(LENGTHS.items()):
        mask = batch[f"{name}_mask"] = np.arange(length) < np.array(lengths)[:, None]
        batch[name] = np.where(
            mask[..., None], normal(3, 20, WIDTH, seed=seed)[:, :length], np.float32(filler)
        )
    return batch


@pytest.mark.parametrize("trees", NETWORKS.values(), ids=NETWORKS)
@pytest.mark.parametrize("length", [7, LONGEST])
def test_each_row_gives_what_it_gives_alone(trees, length):
    batch, plain = padded_batch(length, 9), built(trees, masked=False)
    rows = [{name: batch[name][[row], : LENGTHS[name][row]] for name in LENGTHS} for row in range(3)]
    if trees is NETWORKS["reshape"]:  # Without a mask, a reshape keeps to the length that it was built for.
        plain = built([trees[0], "transpose", *trees[2:]], masked=False)
    alone = np.concatenate([run(plain, row) for row in rows])
    np.testing.assert_allclose(run(built(trees, masked=True), batch), alone, atol=2e-6)


@pytest.mark.parametrize(
    "trees",
    [["flatten"], ["transpose", linear(2)], ["batch_norm"], [{"type": "concat", "with": "b", "axis": 1}]],
    ids=str,
)
def test_a_layer_that_heeds_no_mask_sees_zeros_up_to_the_greatest_length(trees):
    expected = run(built(trees, masked=False), padded_batch(LONGEST, 0))
    np.testing.assert_array_equal(run(module := built(trees, masked=True), padded_batch(8, 9)), expected)
    with pytest.raises(ShapeError, match="at most 12 tokens, and one has 13"):
        run(module, padded_batch(LONGEST + 1, 0))


def test_batch_norm_measures_the_real_tokens_alone():
    batch, module = padded_batch(9, 50), built(["transpose", "batch_norm", "transpose"], masked=True)
    x = Tensor(batch["x"], requires_grad=True)
    output, real = module(x=x, x_mask=Tensor(mask := batch["x_mask"])), batch["x"][mask]
    np.testing.assert_allclose(output.numpy()[mask], (real - real.mean(0)) / real.std(0), atol=1e-4)
    np.testing.assert_allclose(
        module.state_dict()["batch_norm_1.running_mean"].numpy(), real.mean(0) / 10, atol=1e-7
    )
    (output.where(Tensor(mask[..., None]), 0) ** 3).sum().backward()
    assert not x.grad.numpy()[~mask].any()


def test_a_row_shorter_than_a_window_has_no_real_output():
    batch = padded_batch(5, 9)
    assert not run(built(["transpose", conv(kernel=9), pool()], masked=True), batch).any()

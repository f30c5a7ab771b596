"""Writes layers.npz: PyTorch's outputs and gradients, in float64. Run it where PyTorch is installed.

A case is one config layer named `layer`, or one call of `nn.functional`. Its tensors are named
`CASE/in/NAME`, `CASE/weight/NAME`, `CASE/output`, `CASE/upstream` and `CASE/gradient/NAME`.
"""

import json
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
cases, tensors = {}, {}


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


def record(case, description, output, inputs, weights=None):
    weights, upstream = weights or {}, torch.randn(output.shape)
    leaves = {name: each for name, each in (inputs | weights).items() if each.requires_grad}
    gradients = torch.autograd.grad((output * upstream).sum(), list(leaves.values()))
    found = {"output": output, "upstream": upstream}
    for kind, named in (
        ("in", inputs),
        ("weight", weights),
        ("gradient", dict(zip(leaves, gradients, strict=True))),
    ):
        found |= {f"{kind}/{name}": each for name, each in named.items()}
    cases[case] = description
    tensors.update({f"{case}/{name}": each.detach().numpy().copy() for name, each in found.items()})


def layer(case, kind, keys, module, *shape):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    x = normal(*shape)
    record(case, {"layer": {"type": kind, **keys}}, module(x), {"x": x}, dict(module.named_parameters()))


def conv(case, kind, shape, out, kernel, **keys):
    module = {"conv1d": nn.Conv1d, "conv2d": nn.Conv2d, "conv_transpose2d": nn.ConvTranspose2d}[kind]
    layer(case, kind, {"out": out, "kernel": kernel, **keys}, module(shape[1], out, kernel, **keys), *shape)


def call(case, function, theirs, inputs, **keys):
    record(case, {"function": function, "keys": keys}, theirs(*inputs.values(), **keys), inputs)


conv("conv1d", "conv1d", (2, 4, 9), 6, 3, stride=2, padding=2, dilation=2, groups=2)
conv("conv1d same", "conv1d", (2, 3, 6), 2, 4, padding="same")
conv("conv1d depthwise", "conv1d", (2, 3, 8), 3, 3, stride=3, groups=3)
conv("dilated", "conv2d", (2, 2, 7, 8), 3, (3, 2), stride=(1, 2), padding=1, dilation=(2, 3))
conv("grouped", "conv2d", (2, 4, 5, 5), 6, 2, groups=2, padding="same")
conv("depthwise", "conv2d", (2, 3, 5, 4), 3, 3, padding=1, groups=3, bias=False)
conv("depthwise strided", "conv2d", (2, 3, 6, 7), 3, 3, stride=2, padding=1, groups=3)
conv("depthwise dilated", "conv2d", (1, 2, 8, 9), 4, (3, 2), stride=(1, 2), dilation=(2, 3), groups=2)
conv("transposed", "conv_transpose2d", (2, 3, 3, 2), 2, 4, stride=2, padding=1)
conv("transposed beyond", "conv_transpose2d", (2, 2, 2, 3), 3, 2, stride=(3, 2), output_padding=(2, 1))
conv(
    "transposed odd", "conv_transpose2d", (2, 4, 3, 3), 6, 3, stride=2, padding=1, output_padding=1, groups=2
)
conv("transposed depthwise", "conv_transpose2d", (2, 2, 3, 3), 2, 2, dilation=3, output_padding=2, groups=2)

layer("max pool", "max_pool2d", {"kernel": 3, "stride": 2, "padding": 1}, nn.MaxPool2d(3, 2, 1), 2, 2, 5, 6)
layer(
    "max pool apart", "max_pool2d", {"kernel": 2, "padding": (1, 0)}, nn.MaxPool2d(2, 2, (1, 0)), 2, 2, 5, 5
)
layer("avg pool", "avg_pool2d", {"kernel": 3, "stride": 1, "padding": 1}, nn.AvgPool2d(3, 1, 1), 2, 2, 3, 4)
for scale, mode, corners in [
    ((2, 3), "nearest", None), (1.5, "nearest", None), (2, "bilinear", False), ((1.5, 3), "bilinear", True)
]:  # fmt: skip
    keys = {"scale": scale, "mode": mode, "align_corners": bool(corners)}
    layer(f"{mode} {scale}", "upsample", keys, nn.Upsample(None, scale, mode, corners), 2, 2, 3, 4)
layer("group norm", "group_norm", {"groups": 2}, nn.GroupNorm(2, 6), 2, 6, 3, 2)
layer("group norm of rows", "group_norm", {"groups": 2}, nn.GroupNorm(2, 6), 3, 6)
layer("rms norm", "rms_norm", {}, nn.RMSNorm(5), 2, 3, 5)


def turned(x):
    """Rotary positions, as a product of complex numbers."""
    length, half = x.shape[2], x.shape[3] // 2
    angles = torch.outer(torch.arange(length), 10000.0 ** -(torch.arange(half) / half))
    product = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([product.real, product.imag], -1)


def attention(case, keys, **inputs):
    """Heads of width 4. Weights are [in, out], and `qkv` is `q` and `kv` for a context of another width."""
    inputs = {"x": normal(2, 3, 8)} | inputs
    x, context, kv_width = inputs["x"], inputs.get("other", inputs["x"]), 8 * keys.get("kv_heads", 2)
    shapes = (
        {"qkv": (8, 8 + kv_width)}
        if context.shape[2] == 8
        else {"q": (8, 8), "kv": (context.shape[2], kv_width)}
    )
    weights = {}
    for name, shape in (shapes | {"out": (8, 8)}).items():
        weights |= {
            f"{name}.weight": (normal(*shape) / 3).detach().requires_grad_(),
            f"{name}.bias": normal(shape[1]),
        }

    def linear(name, rows):
        return rows @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    if "qkv" in shapes:
        q, kv = linear("qkv", x)[..., :8], linear("qkv", context)[..., 8:]
    else:
        q, kv = linear("q", x), linear("kv", context)
    q, k, v = (each.unflatten(-1, (-1, 4)).transpose(1, 2) for each in (q, *kv.chunk(2, -1)))
    q, k = (turned(q), turned(k)) if keys.get("rotary") else (q, k)
    seen = (
        inputs["seen"].bool().reshape(2, 1, -1, k.shape[2])
        if "seen" in inputs
        else torch.ones(3, k.shape[2]).bool()
    )
    seen = seen & torch.ones(3, k.shape[2]).bool().tril() if keys.get("causal") else seen
    mixed = functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)
    output = linear("out", mixed.transpose(1, 2).flatten(2))
    record(case, {"layer": {"type": "attention", "heads": 2, **keys}}, output, inputs, weights)


attention("attention masked", {"mask": "seen", "causal": True}, seen=torch.tensor([[0, 1, 1], [1, 1, 0]]))
attention("attention rotary grouped", {"rotary": True, "kv_heads": 1})
attention(
    "attention cross",
    {"with": "other", "mask": "seen"},
    other=normal(2, 4, 8),
    seen=torch.rand(2, 3, 4) > 0.4,
)
attention("attention cross narrow", {"with": "other"}, other=normal(2, 2, 5))


def attend(q, k, v, mask=None, causal=False):
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)


qkv = {"q": normal(2, 4, 3, 2), "k": normal(2, 2, 4, 2), "v": normal(2, 2, 4, 3)}
seen = (torch.rand(2, 1, 3, 4) > 0.3) & torch.tensor([[True], [False], [True]])
call("a query that sees nothing", "attention", attend, qkv | {"mask": seen})
call("causal with more keys", "attention", attend, qkv, causal=True)
call("a mask of floats", "attention", attend, qkv | {"mask": torch.randn(2, 1, 3, 4).where(seen, -math.inf)})

weight, labels = torch.rand(3) + 0.1, torch.tensor([0, 2, 1, -100, 2])
for reduction in ("mean", "sum", "none"):
    inputs = {"logits": normal(5, 3), "target": labels, "weight": weight}
    keys = {"ignore_index": -100, "label_smoothing": 0.2, "reduction": reduction}
    call(f"cross entropy {reduction}", "cross_entropy", functional.cross_entropy, inputs, **keys)
inputs = {"logits": normal(4, 3), "target": torch.randn(4, 3).softmax(1), "weight": weight}
call("probabilities", "cross_entropy", functional.cross_entropy, inputs, label_smoothing=0.1)
inputs = {"logits": normal(2, 3, 4, 2), "target": torch.randint(3, (2, 4, 2))}
call("a class per pixel", "cross_entropy", functional.cross_entropy, inputs, ignore_index=1)
inputs = {"logits": normal(4, 3), "target": torch.rand(4, 3), "weight": weight}
binary = "binary_cross_entropy_with_logits"
call(
    "binary",
    binary,
    lambda *given, pos_weight: getattr(functional, binary)(*given, pos_weight=torch.tensor(pos_weight)),
    inputs,
    pos_weight=[1.0, 2.0, 0.5],
)
for name in ("mse_loss", "l1_loss", "huber_loss"):
    call(
        name,
        name,
        getattr(functional, name),
        {"output": normal(3, 2), "target": torch.randn(3, 2)},
        reduction="sum",
    )

np.savez_compressed(Path(__file__).with_name("layers.npz"), cases=json.dumps(cases), **tensors)

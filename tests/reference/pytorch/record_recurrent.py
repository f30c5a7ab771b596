"""Writes recurrent.npz: PyTorch's LSTM and GRU in float64. Run it where PyTorch is installed.

A case's tensors are `CASE/weight/NAME`, `CASE/in/NAME`, `CASE/out/NAME`, and `CASE/gradient/NAME`. The
gradients are those of the sum of the sines of all that the layer returns.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
cases, tensors = {}, {}


def record(case, kind, lengths=None, with_state=False, **keys):
    layer = getattr(nn, kind)(3, 2, batch_first=True, **keys)
    x = torch.randn(3, 4, 3, requires_grad=True)
    count = layer.num_layers * (1 + layer.bidirectional)
    names = ["h", "c"] if kind == "LSTM" else ["h"]
    first = {name: torch.randn(count, 3, 2, requires_grad=True) for name in names if with_state}
    state = (tuple(first.values()) if kind == "LSTM" else first["h"]) if first else None
    output, last = layer(pack_padded_sequence(x, lengths, True, False) if lengths else x, state)
    output = pad_packed_sequence(output, True)[0] if lengths else output
    results = {"output": output, **dict(zip(names, last if kind == "LSTM" else [last], strict=True))}
    sum(each.sin().sum() for each in results.values()).backward()
    inputs, weights = {"x": x, **first}, dict(layer.named_parameters())
    gradients = {name: each.grad for name, each in (inputs | weights).items()}
    if lengths:
        inputs["mask"] = torch.arange(4) < torch.tensor(lengths)[:, None]
    for part, named in {"weight": weights, "in": inputs, "out": results, "gradient": gradients}.items():
        tensors.update({f"{case}/{part}/{name}": each.detach().numpy() for name, each in named.items()})
    cases[case] = {"kind": kind, "keys": keys}


for kind in ("LSTM", "GRU"):
    record(kind, kind)
    record(f"{kind} without a bias, from a state", kind, with_state=True, bias=False)
    record(f"{kind} of two layers, both ways", kind, [2, 4, 1], True, num_layers=2, bidirectional=True)

np.savez_compressed(Path(__file__).with_name("recurrent.npz"), cases=json.dumps(cases), **tensors)

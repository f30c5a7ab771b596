"""Small cases of the everyday ops, spelt so that both lockgrad and PyTorch can run them.

Run as a script where PyTorch is installed, this records its values and gradients in `everyday.json`.
"""

import json
from math import inf, nan
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_suffix(".json")

BLOCK = np.sin(np.arange(1.0, 25) ** 2).reshape(2, 3, 4).round(2)
MATRIX, SQUARE = BLOCK[0], BLOCK[1, :, :3]
EDGES = np.array([[2, nan, -inf, 2, inf, nan], [0, -0.0, 3, -3, 3, 0], [0] * 6, [-inf] * 6])
SMALL = np.array([1e-20, -1e-9, 1e-5, -0.3, 0, -1, -2, 50, -5, 800, inf, -inf, nan])
INTEGERS = np.array([[3, -1, 3, 0], [2**31 - 1, 2**31 - 1, -5, 7]], np.int32)
IDS = np.array([[3, 0, 3], [1, 1, 2]])

# Each case is a function of the library and of tensors, and then the arrays for those.
CASES = {
    "gather": (lambda lib, x, ids: x.gather(1, ids), MATRIX, IDS),
    "gather a middle axis": (lambda lib, x, ids: lib.gather(x, -2, ids[:, None] % 3), BLOCK, IDS),
    "scatter_add": (lambda lib, x, ids, src: x.scatter_add(1, ids, src), MATRIX, IDS, SQUARE[:2]),
    "scatter_add integers": (lambda lib, x, ids: lib.scatter_add(x, 0, ids % 2, x), INTEGERS % 9, IDS),
    "pad": (lambda lib, x: lib.nn.functional.pad(x, (1, 2, 0, 1), value=-inf), MATRIX),
    "pad and cut": (lambda lib, x: lib.nn.functional.pad(x, (-1, 2, 1, -2)), INTEGERS),
    **{
        f"pad {mode}": (lambda lib, x, mode=mode: lib.nn.functional.pad(x, (3, 1, 0, 2), mode), BLOCK)
        for mode in ("reflect", "replicate", "circular")
    },
    "split evenly": (lambda lib, x: x.split(3, -1), MATRIX),
    "split by sizes": (lambda lib, x: lib.split(x, [1, 0, 2]), MATRIX),
    "cumsum": (lambda lib, x: (x.cumsum(0), lib.cumsum(x, 1), x.cumsum(-1)), BLOCK),
    "cumsum edges": (lambda lib, x: x.cumsum(1), EDGES),
    "cumsum integers": (lambda lib, x: (x.cumsum(1), (x > 0).cumsum(0)), INTEGERS),
    "sort": (lambda lib, x: (*x.sort(1), *lib.sort(x, 0, descending=True)), BLOCK),
    "sort edges": (lambda lib, x: (*x.sort(), *x.sort(descending=True)), EDGES),
    "sort integers": (lambda lib, x: (*x.sort(), *(x > 0).sort()), INTEGERS),
    "topk": (lambda lib, x: (*x.topk(2), *lib.topk(x, 1, 1, False), *x.topk(0)), BLOCK),
    "topk edges": (lambda lib, x: x.topk(3)[0].detach(), EDGES),  # PyTorch leaves the order of ties open.
    "tril": (lambda lib, x: (x.tril(), lib.tril(x, -1), x.triu(2)), BLOCK),
    "tril edges": (lambda lib, x: (x.tril(), (x > 0).triu()), EDGES),
    "std": (lambda lib, x: (x.std((0, 2), correction=1), lib.std(x, correction=0)), BLOCK),
    "std of equals": (lambda lib, x: x[1:3].std(1, correction=1), EDGES),
    "var": (lambda lib, x: (x.var(1, correction=1), lib.var(x[:1].detach(), 0, correction=1)), MATRIX),
    "norm": (lambda lib, x: (x.norm(), lib.norm(x, "fro", 0, True), x.norm(-1, 1), x.norm(-inf, 0)), MATRIX),
    **{f"norm {p}": (lambda lib, x, p=p: x[1:3].norm(p, 1), EDGES) for p in (0, 0.5, 1, 2, 3, inf)},
    "norm edges": (lambda lib, x: (x.detach().norm(2, 1), x.detach().norm(inf, 1)), EDGES),
    "logsumexp": (lambda lib, x: (x.logsumexp((0, 2)), lib.logsumexp(x * 1e4, 1, True)), BLOCK),
    "logsumexp edges": (lambda lib, x: (x.logsumexp(1), x[:, 2:5].detach().logsumexp(0)), EDGES),
    "log1p": (lambda lib, x: lib.log1p(x), SMALL),
    "expm1": (lambda lib, x: x.expm1(), SMALL),
    "sign": (lambda lib, x, whole: (x.sign(), lib.sign(whole), (x > 0).sign()), EDGES, INTEGERS),
    "isnan": (lambda lib, x, whole: (x.isnan(), lib.isnan(whole)), EDGES, INTEGERS),
    "clone": (lambda lib, x: x.clone() * lib.clone(x), MATRIX),
    **{
        f"einsum {formula}": (lambda lib, *xs, formula=formula: lib.einsum(formula, *xs), *arrays)
        for formula, *arrays in [
            ("ii", SQUARE),
            ("bii->ib", BLOCK[..., :3]),
            ("kjI", BLOCK),
            ("i...->...", BLOCK),
            ("ij,kj", MATRIX, MATRIX),
            ("ij,k->i", MATRIX, SQUARE[0]),
            (",ij->ji", np.array(2.0), MATRIX),
            ("...ij,...jk->...ik", BLOCK[:, None, :2, :3], BLOCK[..., :2]),
            ("ij,ij->i", MATRIX, MATRIX[:, :1]),
            ("bi,oij,bj->bo", SQUARE, BLOCK, MATRIX),
            ("ij,jj,jk,ik->", SQUARE, SQUARE, MATRIX, MATRIX),
        ]
    },
}


def outcomes(lib, function, tensors, tensor_of):
    """The results of a case, and then the gradients of a weighted sum of them."""
    leaves = [each for each in tensors if "float" in str(each.dtype)]
    for leaf in leaves:
        leaf.requires_grad = True
    results = function(lib, *tensors)
    results = list(results) if isinstance(results, tuple) else [results]
    weighted = [
        (each * tensor_of(np.arange(1.0, np.prod(each.shape) + 1).reshape(each.shape))).sum()
        for each in results
        if each.requires_grad
    ]
    if weighted:
        sum(weighted).backward()
    return results + [leaf.grad for leaf in leaves if leaf.grad is not None]


def _record():
    import torch

    lines = []
    for name, (function, *arrays) in CASES.items():
        found = outcomes(torch, function, [*map(torch.tensor, arrays)], torch.tensor)
        described = [[str(x.dtype).removeprefix("torch."), x.shape, x.flatten().tolist()] for x in found]
        lines.append(f"{json.dumps(name)}: {json.dumps(described)}")
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _record()

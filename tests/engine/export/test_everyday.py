"""Indexing, the everyday ops and gradients, in ONNX Runtime."""

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, arange, concat, einsum, enable_grad, grad, pad
from lockgrad.nn import functional
from tests.engine.core.everyday import EDGES
from tests.engine.export.test_model import assert_same, export, make_batch, session_of


@enable_grad()
def slope(x, y):
    x.requires_grad = True
    return grad((functional.gelu(x).cumsum(1).gather(1, y[:, None]) ** 2).sum(), x)[0]


FUNCTIONS = {
    "indexing": lambda x, y: x[arange(len(x)), -y] + x[-1, y - 4],
    "gather": lambda x, y: x.gather(1, y[:, None]) + x.scatter_add(1, y[:, None], x),
    "pad": lambda x, y: pad(x, (1, -1), value=2) + pad(x, (2, 1), "reflect").split(4, 1)[0],
    "cumsum": lambda x, y: x.cumsum(0) + x.cumsum(1) + y.cumsum(0)[:, None],
    "sort": lambda x, y: concat([*x.sort(0), *x.topk(2), y.sort(descending=True).indices[:, None]], 1),
    "statistics": lambda x, y: x.std(1) + x.norm(3, 1) + x.norm(np.inf, 1) + x.logsumexp(1) + x.norm(),
    "elementwise": lambda x, y: (x.abs().log1p() + x.expm1() * x.sign() + x.isnan()).clone().tril(1),
    "einsum": lambda x, y: einsum("...i,ii,,...j->...j", x, x.T @ x, x.mean(), x),
    "grad": slope,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_op_gives_the_same_at_any_batch_size(name, dtype):
    assert_same(FUNCTIONS[name], ["x", "y"], dtype)


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_places_ties_and_nan_alike(descending):
    session = session_of(export(lambda x: x.sort(descending=descending).indices, {"x": EDGES}))
    expected = lockgrad.sort(Tensor(EDGES), descending=descending).indices
    assert session.run(None, {"x": EDGES})[0].tolist() == expected.tolist()


@pytest.mark.parametrize(("name", "bad"), [("gather", -1), ("gather", 4), ("indexing", 8)])
def test_an_id_past_one_axis_is_an_error(name, bad):
    batch = {field: make_batch(2)[field] for field in "xy"}
    with pytest.raises(Exception, match="out of data bounds"):
        session_of(export(FUNCTIONS[name], batch)).run(None, batch | {"y": np.array([bad, 0])})

"""Steps on a GPU, held to eager mode on the CPU. `test_stand_in.py` runs these where there is none."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings

from lockgrad import Tensor, einsum, nn, optim, scan
from lockgrad.backends.cuda import open_gpu, schedule
from lockgrad.core.random import seed
from lockgrad.errors import DeviceError, LockgradError
from tests.engine.core import test_scan as scans
from tests.engine.core.arithmetic import ALL_PAIRS, assert_like_numpy
from tests.engine.ir.ops.test_reductions import assert_accurate
from tests.engine.specs.random_networks import random_networks
from tests.engine.specs.test_modes import train
from tests.engine.test_random_expressions import Expression
from tests.modes import (
    as_step,
    assert_close,
    assert_same_bits,
    every_mode,
    named,
    normal,
    run,
    with_gradients,
)
from tests.training_steps import training_step

pytestmark = pytest.mark.gpu


def assert_as_on_cpu(function, *arrays, **settings):
    found = run(function, *arrays, device="cuda", **settings)
    assert_close(found, run(function, *arrays, mode="eager"))
    return found


@pytest.mark.parametrize("number", range(40))
def test_random_expressions_and_their_gradients(number):
    expression = Expression(number, np.float64 if number % 4 == 0 else np.float32)
    assert_as_on_cpu(
        with_gradients(expression), normal(*expression.shape, seed=number, dtype=expression.dtype)
    )


@every_mode
@pytest.mark.parametrize("case", [scans.trees_in_reverse, scans.nested, scans.branches, scans.in_a_branch])
def test_scans(case, mode):
    assert_as_on_cpu(with_gradients(lambda *given: case(scan, *given)), *scans.ARRAYS, mode=mode)


@pytest.mark.parametrize(("first", "second"), ALL_PAIRS)
def test_every_operation_gives_numpys_values(first, second):
    assert_like_numpy(functools.partial(run, device="cuda"), first, second)


@pytest.mark.parametrize("name", ["sums of rows", "matmul", "several summed axes", "into a long table"])
def test_a_long_sum_is_accurate(name):
    assert_accurate(name, device="cuda")


@settings(max_examples=8)
@given(random_networks())
def test_random_networks_train_as_on_the_cpu(case):
    found = train(case, "static", "float64", device="cuda")
    for name, expected in train(case, "eager", "float64").items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5000, 3), None), ((700, 37), 0), ((3, 1100), 1), ((9, 260, 5), 1)]
)
def test_long_reductions_repeat_their_bits_and_keep_a_nan(shape, axis):
    def reductions(x):
        return [x.sum(axis), x.max(axis)]

    x = normal(*shape)
    assert_same_bits(assert_as_on_cpu(reductions, x), run(reductions, x, device="cuda"))
    x.flat[77] = np.nan
    assert all(np.isnan(each).any() for each in assert_as_on_cpu(reductions, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("ik,kj->ij", (33, 17), (17, 9)),
        ("ki,kj->ij", (4096, 5), (4096, 7)),
        ("bik,bjk->bij", (3, 5, 7), (3, 4, 7)),
    ],
)
def test_products_through_cublas(monkeypatch, formula, left, right, dtype):
    monkeypatch.setattr(schedule, "FEWEST_OPERATIONS", 1)
    function = with_gradients(lambda a, b: (einsum(formula, a, b) / 64).tanh())
    arrays = normal(*left, dtype=dtype), normal(*right, seed=1, dtype=dtype)
    assert "cuBLAS" in str(as_step(function, device="cuda").backend(**named(arrays)).schedule)
    assert_as_on_cpu(function, *arrays)


def test_a_product_with_large_tiles_and_ragged_edges():
    assert_as_on_cpu(lambda a, b: a @ b, normal(530, 19), normal(19, 515, seed=1))


def test_tf32_is_off_unless_it_is_asked_for():
    arrays = normal(128, 256), normal(256, 256, seed=1)
    (exact,) = assert_as_on_cpu(lambda a, b: a @ b, *arrays)
    (coarse,) = run(lambda a, b: a @ b, *arrays, device="cuda", tf32=True)
    assert 1e-4 < np.abs(coarse - exact).max() < 1


def embedding_step(*, on_host=False, target="device", **settings):
    seed(0)
    model = nn.Sequential(nn.Embedding(50, 3, sparse=True), nn.Linear(3, 4))
    model.layers[0].weight.on_host = on_host
    optimizer = optim.Adam(model, lr=0.1, lazy_mode=True, target=target)
    return model, as_step(training_step(model, optimizer), **settings)


@every_mode
@pytest.mark.parametrize(("on_host", "target"), [(False, "device"), (True, "device"), (True, "cpu")])
def test_a_table_trains_alike_wherever_it_lies(mode, on_host, target):
    ids = np.random.default_rng(0).integers(0, 40, (3, 300))

    def trained(model, step):
        return [*step.many(named([ids, ids % 4])).values(), *(each.numpy() for each in model.parameters())]

    found = trained(*embedding_step(on_host=on_host, target=target, mode=mode, device="cuda"))
    assert_close(found, trained(*embedding_step(mode="eager")))


@every_mode
@pytest.mark.parametrize("bad", [-1, 50])
def test_a_bad_id_is_named_and_changes_nothing(mode, bad):
    model, step = embedding_step(mode=mode, device="cuda")
    before = [each.numpy() for each in model.parameters()]
    with pytest.raises(LockgradError, match=str(bad)):
        step(**named([np.array([1, bad, 2]), np.zeros(3, int)]))
    assert_same_bits([each.numpy() for each in model.parameters()], before)
    assert np.isfinite(step(**named([np.array([1, 0, 2]), np.zeros(3, int)]))["0"])


@every_mode
def test_a_tensor_may_be_read_and_assigned_between_steps(mode):
    total = Tensor(np.zeros(2, np.float32))
    step, one = (
        as_step(lambda x: total.assign(total + x) * 1, mode=mode, device="cuda"),
        np.ones(2, np.float32),
    )
    step(input=one)
    assert total.tolist() == [1, 1]
    step(input=one)
    total.assign(total.numpy() * 10)
    assert step(input=one)["0"].tolist() == total.tolist() == [21, 21]


def test_running_out_of_memory_gives_the_size_and_the_way_out():
    with pytest.raises(DeviceError, match=r"out of GPU memory: .* 10,000,000.0 MB .*`target: cpu`"):
        open_gpu(0).allocate(10**13)

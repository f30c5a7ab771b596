"""The everyday ops against PyTorch's recorded values and gradients, and at sizes that show their cost."""

import json
import random

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, einsum
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.nn import functional
from tests.engine.core.everyday import CASES, RECORDED, outcomes
from tests.modes import as_step, assert_modes_agree, assert_same_bits, normal, run

EXPECTED = json.loads(RECORDED.read_text("utf-8"))


def assert_as_recorded(name, **settings):
    function, *arrays = CASES[name]
    found = run(lambda *tensors: outcomes(lockgrad, function, tensors, Tensor), *arrays, **settings)
    for got, (dtype, shape, values) in zip(found, EXPECTED[name], strict=True):
        expected = np.array(values, dtype).reshape(shape)
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=0 if got.ndim == 1 else 1e-14, strict=True)


@pytest.mark.parametrize("mode", ["eager", "graph", pytest.param("static", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_an_op_has_pytorchs_values_and_gradients(name, mode):
    assert_as_recorded(name, mode=mode)


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_log1p_and_expm1_keep_float32s_digits_near_zero(mode):
    x = np.float32([sign * 1.7**power for power in range(-60, 0) for sign in (1, -1)])
    found = run(lambda x: [x.log1p(), x.expm1()], x, mode=mode)
    np.testing.assert_allclose(found, [np.log1p(x.astype(float)), np.expm1(x.astype(float))], rtol=5e-7)


def along_lines(x):
    return [x.cumsum(1), *x.sort(), *x.topk(x.shape[1] // 3)]


@pytest.mark.parametrize("shape", [(1, 50_000), (700, 9), (3, 1)])
def test_lines_of_any_length_give_the_same_bits_on_any_threads(shape):
    x = normal(*shape).round(1)
    expected = run(along_lines, x, mode="eager")
    assert_same_bits(expected[:3], [x.cumsum(1, float).astype("f"), np.sort(x), x.argsort(kind="stable")])
    assert_same_bits(run(along_lines, x, threads=3), expected)


def test_a_long_sort_takes_no_more_than_a_few_copies_of_its_line():
    x = normal(1, 50_000)
    assert as_step(along_lines, threads=1).memory(input00=x) < 10 * x.nbytes


def random_einsum(seed):
    draw = random.Random(seed)
    sizes = {"a": 2, "b": 3, "c": 1, "D": 2}
    terms = [draw.choices("abcD", k=draw.randint(0, 3)) for _ in range(draw.randint(1, 4))]
    present = sorted({label for term in terms for label in term})
    result, arrays = draw.sample(present, draw.randint(0, len(present))), []
    for term in terms:
        shape, place = [sizes[label] for label in term], draw.randint(0, len(term))
        if draw.random() < 0.4:
            term.insert(place, "...")
            shape[place:place] = draw.choice([[], [3], [2, 1], [2, 3]])
        arrays.append(np.random.default_rng(seed).integers(-4, 5, shape).astype(draw.choice(["i4", "i8"])))
    return ",".join(map("".join, terms)) + draw.choice(["", "->..." + "".join(result)]), arrays


def test_any_einsum_gives_what_numpys_does():
    for seed in range(400):
        formula, arrays = random_einsum(seed)
        found = einsum(formula, *map(Tensor, arrays)).numpy()
        np.testing.assert_array_equal(found, np.einsum(formula, *arrays), err_msg=formula, strict=True)


def test_a_chain_of_products_starts_where_it_shrinks():
    step = as_step(lambda a, v: einsum("ij,jk,k->i", a, a, v))
    nodes = step.trace(input00=normal(9, 9), input01=normal(9)).nodes
    assert [node.shape for node in nodes if node.inputs] == [(9,), (9,)]


def test_std_is_the_root_of_var_which_is_biased():
    x = Tensor([1, 3])
    assert (x.var().item(), x.std().item(), x.var(correction=1).item()) == (1, 1, 2)


def test_a_clone_or_a_whole_slice_does_not_follow_its_parameter():
    weight = lockgrad.nn.Parameter([1.0])
    copies = [weight.clone(), weight[:], *weight.split(1)]
    weight.assign([2.0])
    assert [each.item() for each in copies] == [1, 1, 1]


def test_randint_is_uniform_over_any_range_and_alike_in_every_mode():
    def draws(seed):
        with lockgrad.core.random.keyed(seed, 0):
            return [lockgrad.randint(-2, 3, (5000,)), lockgrad.randint(3 << 30, (5000,))]

    small, large = assert_modes_agree(draws, np.array(0))
    np.testing.assert_allclose(np.bincount(small + 2), [1000] * 5, rtol=0.1)
    np.testing.assert_allclose(np.bincount(large >> 30), [5000 / 3] * 3, rtol=0.1)


def test_functional_dropout_draws_anew_at_each_call_and_only_in_training():
    lockgrad.seed(0)
    x = lockgrad.ones((4000,))
    first, second = (functional.dropout(x, 0.25).numpy() for _ in range(2))
    assert set(first) == {0, np.float32(4 / 3)} and abs(first.mean() - 1) < 0.05 and (first != second).any()
    assert functional.dropout(x, training=False) is x and not functional.dropout(x, 1).any()


@pytest.mark.parametrize(
    ("compute", "error", "words"),
    [
        (lambda x: x.gather(1, [0]), ShapeError, "as many axes"),
        (lambda x: x.scatter_add(1, [[0, 1]], x[:, :1]), ShapeError, "too small"),
        (lambda x: x.split([1, 1], 1), ShapeError, "do not make up an axis of size 3"),
        (lambda x: x.topk(4), ArgumentError, "from 0 to the axis's size, 3"),
        (lambda x: x[0].tril(), ShapeError, "no matrix"),
        (lambda x: x.norm("nuc"), ArgumentError, "must be a number"),
        (lambda x: lockgrad.pad(x, (1, 2, 3)), ShapeError, "cannot pad"),
        (lambda x: lockgrad.pad(x, (3, 0), "reflect"), ShapeError, "too short to reflect"),
        (lambda x: lockgrad.pad(x, (1, 0), "edge"), ArgumentError, "`replicate`"),
        (lambda x: lockgrad.randint(3, 3, (1,)), ArgumentError, "no range"),
        (lambda x: einsum("ii", x), ShapeError, "cannot multiply"),
        (lambda x: einsum("ij,jk", x, x), ShapeError, r"cannot multiply \[2, 3\] by \[2, 3\]"),
        (lambda x: einsum("ij,jk", x), ShapeError, "a term of letters for each operand"),
        (lambda x: einsum("ij->k", x), ShapeError, "must be an operand's"),
    ],
)
def test_a_mistake_is_named(compute, error, words):
    with pytest.raises(error, match=words):
        compute(Tensor(normal(2, 3)))

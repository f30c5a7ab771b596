import numpy as np
import pytest

from lockgrad import einsum
from lockgrad.compiler.kernel import matmul_operations
from lockgrad.core.tensor import take
from tests.modes import assert_modes_agree, normal, schedule_of, with_gradients

IDS = np.random.default_rng(0).integers(-1, 6, (5, 12))  # -1 reads zeros, and nothing reads row 6.
PRODUCTS = {
    "plain": lambda x, weight: x @ weight,
    "length first": lambda x, weight: einsum("nti,ig->tng", x, weight),
    "weight first": lambda x, weight: einsum("gi,nti->ntg", weight.T, x),
    "heads": lambda x, weight: einsum("nti,ihe->nthe", x, weight.reshape(32, 4, 10)),
}


def layer(product):
    return with_gradients(lambda table, weight, ids: product(take(table, ids), weight).tanh())


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_layer_after_a_small_table_multiplies_only_its_rows_and_a_nan_in_an_unused_one_is_harmless(name):
    table, weight = normal(7, 32), normal(32, 40) / 6
    table[6] = np.nan
    results = assert_modes_agree(layer(PRODUCTS[name]), table, weight, IDS)
    assert all(np.isfinite(each).all() for each in results)
    launches = schedule_of(layer(PRODUCTS[name]), table, weight, IDS).launches
    assert sum(matmul_operations(each.kernel) for each in launches) == 3 * 2 * 7 * 32 * 40


def test_a_table_with_as_many_rows_as_tokens_is_left_alone():
    launches = schedule_of(layer(PRODUCTS["plain"]), normal(100, 32), normal(32, 40), IDS).launches
    assert sum(matmul_operations(each.kernel) for each in launches) == 3 * 2 * IDS.size * 32 * 40

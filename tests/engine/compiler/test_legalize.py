import math

import pytest

from lockgrad import einsum
from tests.modes import assert_modes_agree, normal, schedule_of


def input_gradient(gradient, weight):
    return einsum("bo,io->bi", gradient, weight).relu()


@pytest.mark.parametrize(("batch", "copied"), [(64, 2 * 64 * 1024), (1024, 1024 * 1024)])
def test_the_smaller_side_of_a_product_is_transposed(batch, copied):
    schedule = schedule_of(input_gradient, normal(batch, 1024), normal(1024, 1024))
    loops = (launch.kernel for launch in schedule.launches if not launch.kernel.product)
    assert sum(math.prod(loop.shape) for loop in loops) == copied


@pytest.mark.parametrize("formula", ["bo,io->bi", "ob,io->bi", "io,bo->bi", "io,bo->ib"])
def test_a_product_with_a_large_transposed_matrix(formula):
    sizes = {"b": 19, "i": 1101, "o": 1003}
    shapes = ([sizes[label] for label in term] for term in formula[:5].split(","))
    assert_modes_agree(lambda a, b: einsum(formula, a, b), *(normal(*shape) for shape in shapes))

import numpy as np
import pytest

from lockgrad.outliers import without_wild


@pytest.mark.parametrize(
    ("tame", "wild"),
    [
        ([0, 1, 1], [999999999] * 9),
        ([*range(20)], [-1e9, 1e12]),
        ([0] * 9 + [1e9], []),
        ([*np.exp(np.linspace(-7, 7, 50))], []),
        ([*np.linspace(0, 1, 60), *np.linspace(1e6, 1e7, 40)], []),
    ],
    ids=["a code", "both ends", "two values", "a long tail", "two scales"],
)
def test_only_a_few_values_far_from_the_rest_are_wild(tame, wild):
    assert without_wild(np.array(tame + wild, float)).tolist() == tame

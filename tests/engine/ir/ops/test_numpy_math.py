import math

import numpy as np

from lockgrad.ir.ops.numpy_math import erf


def test_erf_is_exact_to_rounding():
    x = np.concatenate([np.linspace(-7, 7, 4001), [1e-300, 3e-4, -np.inf, np.inf, np.nan]])
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], rtol=2e-14)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lockgrad.compiler.layout import StridedLayout


@given(st.data())
def test_a_reshape_is_a_view_exactly_when_numpy_makes_one(data):
    sizes = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    array = np.arange(np.prod(sizes)).reshape(sizes).transpose(data.draw(st.permutations(range(len(sizes)))))
    factors = data.draw(st.permutations(sizes))
    cut = data.draw(st.integers(0, len(sizes)))
    shape = (int(np.prod(factors[:cut])), *factors[cut:])
    strides = tuple(stride // array.itemsize for stride in array.strides)
    layout, expected = StridedLayout(None, array.shape, strides).reshaped(shape), array.reshape(shape)
    assert (layout is not None) == np.shares_memory(expected, array)
    if layout:
        np.testing.assert_array_equal(np.tensordot(layout.strides, np.indices(shape), 1), expected)

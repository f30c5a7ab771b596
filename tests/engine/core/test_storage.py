from lockgrad.core.storage import CACHE_LINE, allocate
from lockgrad.ir.dtypes import FLOAT32, Spec


def test_large_arrays_start_on_different_lines_of_a_page():
    arrays = [allocate(Spec((1024, 1024), FLOAT32)) for _ in range(16)]
    places = {array.ctypes.data % 4096 for array in arrays}
    assert len(places) == len(arrays)
    assert all(place % CACHE_LINE == 0 for place in places)

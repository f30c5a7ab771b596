import numpy as np
import pytest

from lockgrad.export import ExportError, Port, to_onnx
from tests.engine.core.arithmetic import ALL_PAIRS, assert_like_numpy
from tests.engine.export.test_model import session_of

NO_ONNX_FORM = ["integer **", "add rows", "shift"]
# ONNX Runtime sums integers in float64, passes over a NaN in a maximum, has a cast of its own for floats out
# of range, and has erf for float32 alone.
_FOR_FLOATS = ["max 0", "min 0", "argmax 0", "astype uint32"]
LEFT_TO_THE_RUNTIME = {
    "int64": ["sum", "sum of equals"],
    "float32": _FOR_FLOATS,
    "float64": [*_FOR_FLOATS, "erf", "gelu"],
}


def through_onnx(function, a, b):
    def named(a, b):
        return {f"result{place}": result for place, result in enumerate(function(a, b))}

    model = to_onnx(named, {"a": Port(a.shape, a.dtype), "b": Port(b.shape, b.dtype)})
    return session_of(model).run(None, {"a": a, "b": b})


@pytest.mark.parametrize(("first", "second"), ALL_PAIRS)
def test_an_exported_operation_gives_numpys_values(first, second):
    assert_like_numpy(through_onnx, first, second, NO_ONNX_FORM + LEFT_TO_THE_RUNTIME.get(first, []))


def test_an_integer_power_of_a_tensor_is_refused():
    with pytest.raises(ExportError, match="make the base a float"):
        through_onnx(lambda a, b: [a**b], np.array([2]), np.array([3]))

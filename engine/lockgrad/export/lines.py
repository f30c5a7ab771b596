"""The primitives that go along each line of a matrix, in ONNX operators."""

import math

from lockgrad.export.writer import GraphWriter
from lockgrad.ir.dtypes import INT64, DType
from lockgrad.ir.ops.lines import ArgSort, CumSum


def running_sums(writer: GraphWriter, op: CumSum, x: str, dtype: DType) -> str:
    wide = writer.cast(x, op.total_type(dtype))
    return writer.cast(writer.op("CumSum", wide, writer.constant(1), reverse=int(op.reverse)), dtype)


def sorted_places(writer: GraphWriter, op: ArgSort, x: str, dtype: DType, count: str) -> str:
    """`TopK` keeps the order of ties, but gives NaN no place. So floats are sorted again, by being NaN."""

    def places(keys: str, wanted: str) -> str:
        return writer.last_result("TopK", 2, keys, wanted, axis=1, largest=int(op.descending))

    if dtype.kind != "f":
        return places(x, count)
    is_nan = writer.op("Not", writer.op("Equal", x, x))
    numbers = writer.op("Where", is_nan, writer.constant(math.inf, dtype), x)
    by_value = places(numbers, writer.op("Shape", x, start=1))
    marks = writer.op("GatherElements", writer.cast(is_nan, INT64), by_value, axis=1)
    return writer.op("GatherElements", by_value, places(marks, count), axis=1)

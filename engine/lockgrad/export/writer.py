"""Writing an ONNX graph: its nodes, its constants, and expressions that print themselves into it."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from lockgrad.compiler.symbolic import Symbolic
from lockgrad.export.any_batch import BatchLinear, Number
from lockgrad.ir.dtypes import BOOL, FLOAT32, INT64, DType

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "&": "And", "|": "Or"}
_COMPARISONS = {"<": "Less", ">": "Greater", "==": "Equal"}


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class GraphWriter:
    """Each method adds to the graph, and returns the name of the value that it made."""

    def __init__(self, reserved: Collection[str], batch_axis: tuple[str, int] | None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._taken = set(reserved)
        self._counter = itertools.count(1)
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._batch_axis = batch_axis

    def fresh_name(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            name = f"{wish}_{next(self._counter)}"
        self._taken.add(name)
        return name

    def op(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or self.fresh_name(kind.lower())
        self.nodes.append(helper.make_node(kind, inputs, [output], name=output, **attributes))
        return output

    def last_result(self, kind: str, count: int, *inputs: str, **attributes: Any) -> str:
        """An operator with `count` results, of which only the last is used."""
        outputs = [self.fresh_name(kind.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name=outputs[0], **attributes))
        return outputs[-1]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=element_type(dtype))

    def weight(self, wish: str, array: ArrayLike) -> str:
        name = self.fresh_name(wish)
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def constant(self, values: ArrayLike, dtype: DTypeLike = INT64) -> str:
        array = np.array(values, dtype)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.weight("constant", array)
        return self._constants[key]

    def scalar(self, number: Number, dtype: DTypeLike = INT64) -> str:
        if not isinstance(number, BatchLinear):
            return self.constant(number, dtype)
        return self.op("Squeeze", self.vector([number], dtype))

    def vector(self, numbers: Sequence[Number], dtype: DTypeLike = INT64) -> str:
        """Numbers such as a shape. Those that grow with the batch are computed from an input's shape."""
        growing = [each if isinstance(each, BatchLinear) else BatchLinear(0, each) for each in numbers]
        per_row, fixed = [each.per_row for each in growing], [each.fixed for each in growing]
        if not any(per_row):
            return self.constant(fixed, dtype)
        assert self._batch_axis is not None
        source, axis = self._batch_axis
        rows = self.cast(self.op("Shape", source, start=axis, end=axis + 1), np.float64)
        grown = self.op("Mul", rows, self.constant(per_row, np.float64))
        return self.cast(self.op("Add", grown, self.constant(fixed, np.float64)), dtype)

    @contextmanager
    def inner_graph(self) -> Iterator[list[onnx.NodeProto]]:
        """Collect the nodes of a `with` block apart, for a branch."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer


@dataclass(frozen=True, eq=False)
class Value(Symbolic):
    """A value of the ONNX graph, whose operators add nodes to it."""

    writer: GraphWriter
    name: str
    dtype: DType

    def astype(self, dtype: DType) -> "Value":
        return self if dtype == self.dtype else Value(self.writer, self.writer.cast(self.name, dtype), dtype)

    def op(self, kind: str, *operands: "Operand", **attributes: Any) -> "Value":
        """A node on these operands. Python numbers among them take this value's type."""
        names = (x.name if isinstance(x, Value) else self.writer.constant(x, self.dtype) for x in operands)
        dtype = BOOL if kind in _COMPARISONS.values() else self.dtype
        return Value(self.writer, self.writer.op(kind, *names, **attributes), dtype)

    def _binary(self, symbol: str, left: "Operand", right: "Operand") -> "Value":
        return self.op((_ARITHMETIC | _COMPARISONS)[symbol], left, right)

    def __gt__(self, other: "Operand") -> "Value":
        return self._binary(">", self, other)

    def __neg__(self) -> "Value":
        return self.op("Neg", self)


Operand = Value | float


class OnnxMath:
    """The base functions of elementwise expressions, for the ops that have no ONNX operator of their own."""

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        typed = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(typed, Value)
        return typed.op("Where", condition, chosen, otherwise)

    def erf(self, x: Value) -> Value:
        """The error function, in float32: ONNX Runtime has it for no other type."""
        narrow = x.astype(FLOAT32)
        return narrow.op("Erf", narrow).astype(x.dtype)

    # fmt: off
    def absolute(self, x: Value) -> Value: return x.op("Abs", x)
    def exp(self, x: Value) -> Value: return x.op("Exp", x)
    def expm1_below_zero(self, x: Value) -> Value: return self.exp(x) - 1
    def log(self, x: Value) -> Value: return x.op("Log", x)
    def tanh(self, x: Value) -> Value: return x.op("Tanh", x)
    def floor(self, x: Value) -> Value: return x.op("Floor", x)
    def fmod(self, a: Value, b: Value) -> Value: return a.op("Mod", a, b, fmod=1)
    def quotient(self, a: Value, b: Value) -> Value: return a / b
    # fmt: on

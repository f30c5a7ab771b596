"""Elementwise expressions as ONNX nodes, for the primitives that have no operator of their own."""

from dataclasses import dataclass
from typing import Any

from lockgrad.core.dtypes import BOOL, FLOAT32, DType
from lockgrad.export.writer import Writer

_COMPARISONS = ("Less", "Greater", "Equal")


@dataclass(frozen=True, eq=False)
class Value:
    """A value of the ONNX graph, whose operators add nodes to it."""

    writer: Writer
    name: str
    dtype: DType

    def astype(self, dtype: DType) -> "Value":
        return self if dtype == self.dtype else Value(self.writer, self.writer.cast(self.name, dtype), dtype)

    def op(self, kind: str, *operands: "Operand", **attributes: Any) -> "Value":
        """A node on these operands. Python numbers among them take this value's type."""
        names = (x.name if isinstance(x, Value) else self.writer.constant(x, self.dtype) for x in operands)
        dtype = BOOL if kind in _COMPARISONS else self.dtype
        return Value(self.writer, self.writer.op(kind, *names, **attributes), dtype)

    # fmt: off
    def __neg__(self) -> "Value": return self.op("Neg", self)
    def __add__(self, other: "Operand") -> "Value": return self.op("Add", self, other)
    def __sub__(self, other: "Operand") -> "Value": return self.op("Sub", self, other)
    def __rsub__(self, other: "Operand") -> "Value": return self.op("Sub", other, self)
    def __mul__(self, other: "Operand") -> "Value": return self.op("Mul", self, other)
    def __truediv__(self, other: "Operand") -> "Value": return self.op("Div", self, other)
    def __rtruediv__(self, other: "Operand") -> "Value": return self.op("Div", other, self)
    def __and__(self, other: "Operand") -> "Value": return self.op("And", self, other)
    def __or__(self, other: "Operand") -> "Value": return self.op("Or", self, other)
    def __lt__(self, other: "Operand") -> "Value": return self.op("Less", self, other)
    def __gt__(self, other: "Operand") -> "Value": return self.op("Greater", self, other)
    def __eq__(self, other: Any) -> Any: return self.op("Equal", self, other)
    __radd__, __rmul__ = __add__, __mul__
    # fmt: on


Operand = Value | float


class OnnxMath:
    """The base functions that those expressions use."""

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        typed = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(typed, Value)
        return typed.op("Where", condition, chosen, otherwise)

    def erf(self, x: Value) -> Value:
        """ONNX Runtime has it for float32 alone."""
        narrow = x.astype(FLOAT32)
        return narrow.op("Erf", narrow).astype(x.dtype)

    # fmt: off
    def absolute(self, x: Value) -> Value: return x.op("Abs", x)
    def exp(self, x: Value) -> Value: return x.op("Exp", x)
    def log(self, x: Value) -> Value: return x.op("Log", x)
    def floor(self, x: Value) -> Value: return x.op("Floor", x)
    def fmod(self, a: Value, b: Value) -> Value: return a.op("Mod", a, b, fmod=1)
    def quotient(self, a: Value, b: Value) -> Value: return a / b
    # fmt: on

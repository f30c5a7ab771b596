"""The base functions of elementwise expressions, as CUDA C. None is one of the fast, coarse intrinsics."""

from collections.abc import Callable

from lockgrad.backends.cuda.codegen.builder import Operand, Value
from lockgrad.ir.dtypes import FLOAT32


def _library(name: str) -> Callable[..., Value]:
    def call(first: Value, *others: Operand) -> Value:
        operands = ", ".join(map(str, first.code.alike(first, *others)))
        return first.code.value(f"{name}{'f' * (first.dtype == FLOAT32)}({operands})", first.dtype)

    return call


cos, erf, exp, expm1_below_zero, floor, log = map(_library, ("cos", "erf", "exp", "expm1", "floor", "log"))
fmod, power, sin, sqrt, tanh = map(_library, ("fmod", "pow", "sin", "sqrt", "tanh"))


def quotient(a: Value, b: Value) -> Value:
    return a / b


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    first, second = condition.code.alike(chosen, otherwise)
    return condition.code.value(f"{condition} ? {first} : {second}", first.dtype)


def maximum(a: Value, b: Value) -> Value:
    """The larger operand. Unlike `fmax`, it passes a NaN on."""
    return a.code.value(f"{a} > {b} || {a} != {a} ? {a} : {b}", a.dtype)


def minimum(a: Value, b: Value) -> Value:
    return a.code.value(f"{a} < {b} || {a} != {a} ? {a} : {b}", a.dtype)


def absolute(x: Value) -> Value:
    return _library("fabs")(x) if x.dtype.kind == "f" else where(x < 0, -x, x)

"""Writing CUDA C: the lines of a kernel, and values whose operators print themselves into it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np

from lockgrad.compiler.symbolic import Symbolic
from lockgrad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT32, DType

THREADS = 256
"""The threads in every block of every kernel."""

TYPES = {
    BOOL: "bool", UINT8: "uint8", INT32: "int32", UINT32: "uint32", INT64: "int64",
    FLOAT32: "float", FLOAT64: "double",
}  # fmt: skip

_COMPARISONS = ("<", "<=", "==", "!=")


def literal(number: float, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if number else "false"
    if dtype.kind != "f":
        wrapped = int(np.array(int(number) % 2**64, np.uint64).astype(dtype))
        if dtype == INT32 or wrapped == np.iinfo(INT64).min:
            return f"({TYPES[dtype]})({wrapped + 1}LL - 1)" if wrapped < 0 else str(wrapped)
        return f"{wrapped}LL" if dtype == INT64 else f"{wrapped}U"
    with np.errstate(over="ignore"):
        rounded = float(dtype.type(number))
    if math.isfinite(rounded):
        return f"{rounded!r}f" if dtype == FLOAT32 else repr(rounded)
    name = "NOT_A_NUMBER" if math.isnan(rounded) else "ENDLESS" if rounded > 0 else "-ENDLESS"
    return f"({TYPES[dtype]}){name}"


@dataclass(frozen=True, eq=False)
class Value(Symbolic):
    code: "Code"
    text: str
    dtype: DType

    def __str__(self) -> str:
        return self.text

    def astype(self, dtype: DType) -> "Value":
        return self if dtype == self.dtype else self.code.value(f"({TYPES[dtype]}){self}", dtype)

    def _binary(self, symbol: str, left: "Operand", right: "Operand") -> "Value":
        first, second = self.code.alike(left, right)
        if first.dtype.kind == "i" and symbol in "+-*":  # They wrap around, which C leaves undefined.
            unsigned = f"u{TYPES[first.dtype]}"
            return self.code.value(f"({unsigned}){first} {symbol} ({unsigned}){second}", first.dtype)
        return self.code.value(f"{first} {symbol} {second}", BOOL if symbol in _COMPARISONS else first.dtype)

    def __neg__(self) -> "Value":
        return self.code.value(f"-({self})", self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self.code.value(f"{'!' if self.dtype == BOOL else '~'}{self}", self.dtype)


Operand = Value | float


class Code:
    """The body of one kernel. Its indices have the type `index`, and its arguments are `a0`, `a1`, ..."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._values = 0

    def write(self, text: str) -> None:
        self.lines += ["    " * self._depth + line for line in text.strip("\n").splitlines()]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.write(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.write("}")

    def loop(self, name: str, start: object, stop: object, step: int = 1) -> AbstractContextManager[None]:
        return self.block(f"for (index {name} = {start}; {name} < {stop}; {name} += {step})")

    def unrolled(self, name: str, count: int) -> AbstractContextManager[None]:
        self.write("#pragma unroll")
        return self.loop(name, 0, count)

    def define(self, **indices: object) -> None:
        self.write(f"const index {', '.join(f'{name} = {text}' for name, text in indices.items())};")

    def unravel(self, flat: str, sizes: dict[str, int]) -> None:
        """Define the named indices from one that counts through them all, the last fastest."""
        indices, inner = {}, math.prod(sizes.values())
        for position, (name, size) in enumerate(sizes.items()):
            inner //= size
            indices[name] = (f"{flat} / {inner}" if inner > 1 else flat) + (f" % {size}" if position else "")
        if indices:
            self.define(**indices)

    def value(self, expression: str, dtype: DType) -> Value:
        self._values += 1
        self.write(f"const {TYPES[dtype]} v{self._values} = {expression};")
        return Value(self, f"v{self._values}", dtype)

    def number(self, number: Operand, dtype: DType) -> Value:
        return number if isinstance(number, Value) else Value(self, literal(number, dtype), dtype)

    def alike(self, *operands: Operand) -> Sequence[Value]:
        dtype = next(each.dtype for each in operands if isinstance(each, Value))
        return [self.number(each, dtype) for each in operands]

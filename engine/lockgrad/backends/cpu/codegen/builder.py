"""A small writer of LLVM IR, in which values have Python's operators.

Python numbers mix in freely, and a scalar meets a vector by broadcasting. So one elementwise
expression prints as scalar code where its operands do not vary along the vector, and as vector
code where they do.
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, Union

import numpy as np

from lockgrad.compiler.symbolic import Symbolic
from lockgrad.ir.dtypes import BOOL, INT32, INT64, DType

Operand: TypeAlias = Union["Value", float]
Integer: TypeAlias = Union["Value", int]

_INSTRUCTIONS = {  # for floats, signed integers, and unsigned integers or booleans
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        scalar = "float" if dtype.itemsize == 4 else "double"
    else:
        scalar = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def suffix(dtype: DType, lanes: int = 1) -> str:
    """How an intrinsic's name spells a type."""
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _literal(number: float, dtype: DType) -> str:
    if dtype.kind != "f":
        return str(bool(number)).lower() if dtype == BOOL else str(int(number))
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", dtype.type(number)).hex()


@dataclass(frozen=True, eq=False)
class Value(Symbolic):
    function: "Function"
    text: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def spread(self, lanes: int) -> "Value":
        """This scalar, broadcast to every lane of a vector."""
        if lanes == self.lanes:
            return self
        vector = type_name(self.dtype, lanes)
        if not self.text.startswith("%"):
            return Value(self.function, f"splat ({self})", self.dtype, lanes)
        first = self.function.value(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        """Lanes picked from this vector followed by `other`."""
        order = self.function.numbers(picks, INT32)
        return self.function.value(f"shufflevector {self}, {other}, {order}", self.dtype, len(picks))

    def lane(self, index: int) -> "Value":
        if self.lanes == 1:
            return self
        return self.function.value(f"extractelement {self}, i32 {index}", self.dtype)

    def any_lane(self) -> "Value":
        """Whether any lane of this boolean is true."""
        if self.lanes == 1:
            return self
        return self.function.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL)

    def astype(self, dtype: DType) -> "Value":
        old, signed = self.dtype, self.dtype.kind == "i"
        if dtype == old:
            return self
        if dtype == BOOL:
            return self._binary("!=", self, 0)
        if dtype.kind == "f":
            wider = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
            return self._converted(wider if old.kind == "f" else "sitofp" if signed else "uitofp", dtype)
        if old.kind == "f":  # `Cast` gives it only numbers that the signed type holds.
            return self._converted("fptosi", dtype)
        if old == BOOL or dtype.itemsize > old.itemsize:
            return self._converted("sext" if signed else "zext", dtype)
        return self._converted("trunc" if dtype.itemsize < old.itemsize else "bitcast", dtype)

    def _converted(self, instruction: str, dtype: DType) -> "Value":
        kind = type_name(dtype, self.lanes)
        return self.function.value(f"{instruction} {self} to {kind}", dtype, self.lanes)

    def bits_as(self, dtype: DType) -> "Value":
        return self._converted("bitcast", dtype)

    def _binary(self, symbol: str, left: Operand, right: Operand) -> "Value":
        if self.dtype == INT64 and isinstance(right, int) and (symbol, right) in (("+", 0), ("*", 1)):
            return self
        first, second = self.function.alike(left, right)
        instruction = _INSTRUCTIONS[symbol]["fi".find(first.dtype.kind)]
        dtype = BOOL if "cmp" in instruction else first.dtype
        return self.function.value(f"{instruction} {first}, {second.text}", dtype, first.lanes)

    def __neg__(self) -> "Value":
        if self.dtype.kind != "f":
            return 0 - self
        return self.function.value(f"fneg {self}", self.dtype, self.lanes)

    def __invert__(self) -> "Value":
        return self ^ -1


class Function:
    """The text of one function that returns nothing."""

    def __init__(self, name: str, parameters: Sequence[str]) -> None:
        self.header = f"define void @{name}({', '.join(parameters)}) nounwind {{"
        self.comment = name
        self.declarations: set[str] = set()
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self.known: dict[Variable, Value] = {}
        """What variables hold in the block at hand. Not loading them again leaves LLVM less to read."""
        self._count = 0

    def __str__(self) -> str:
        body = ["entry:", *self._stack_slots, *self._lines, "  ret void"]
        return "\n".join([f"; {self.comment}", self.header, *body, "}"])

    def emit(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def named(self, instruction: str) -> str:
        name = self._new_name("%v")
        self.emit(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.named(instruction), dtype, lanes)

    def number(self, number: Operand, dtype: DType = INT64) -> Value:
        return number if isinstance(number, Value) else Value(self, _literal(number, dtype), dtype)

    def numbers(self, numbers: Iterable[float], dtype: DType) -> Value:
        items = [f"{type_name(dtype)} {_literal(each, dtype)}" for each in numbers]
        return Value(self, f"<{', '.join(items)}>", dtype, len(items))

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one type and one number of lanes."""
        given = [each for each in operands if isinstance(each, Value)]
        dtype = given[0].dtype if given else INT64
        lanes = max([lanes, *(each.lanes for each in given)])
        return [self.number(each, dtype).spread(lanes) for each in operands]

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        first, second = self.alike(chosen, otherwise, lanes=condition.lanes)
        return self.value(f"select {condition}, {first}, {second}", first.dtype, first.lanes)

    def smaller(self, first: Integer, second: Integer) -> Integer:
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second)
        return self.select(self.number(first) < second, first, second)

    def call(self, name: str, arguments: Sequence[Value | str], dtype: DType, lanes: int = 1) -> Value:
        return self.value(self._call(name, arguments, type_name(dtype, lanes)), dtype, lanes)

    def call_void(self, name: str, arguments: Sequence[Value | str] = ()) -> None:
        self.emit(self._call(name, arguments, "void"))

    def _call(self, name: str, arguments: Sequence[Value | str], result: str) -> str:
        """A call's text. An argument that is given as text holds its type, any `align`, and its value."""
        types = (each.type if isinstance(each, Value) else each.rsplit(" ", 1)[0] for each in arguments)
        parameters = ", ".join(kind.split(" align")[0] for kind in types)
        self.declarations.add(f"declare {result} @{name}({parameters})")
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def stack_slot(self, kind: str) -> str:
        name = self._new_name("%slot")
        self._stack_slots.append(f"  {name} = alloca {kind}, align 64")
        return name

    def new_label(self) -> str:
        return self._new_name("block")

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def place(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.known.clear()

    def go_on_if(self, condition: Value, otherwise: str) -> None:
        following = self.new_label()
        self.emit(f"br {condition}, label %{following}, label %{otherwise}")
        self.place(following)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        after = self.new_label()
        self.go_on_if(condition, after)
        yield
        self.jump(after)
        self.place(after)

    def branches(self, condition: Value) -> Iterator[bool]:
        """Write an if and its else: the body of a Python `for` over this runs for True, then for False."""
        otherwise, after = self.new_label(), self.new_label()
        self.go_on_if(condition, otherwise)
        for holds, following in ((True, otherwise), (False, after)):
            yield holds
            self.jump(after)
            self.place(following)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Write an endless loop. The `with` gives the label after it, to which `go_on_if` can leave."""
        top, after = self.new_label(), self.new_label()
        self.jump(top)
        self.place(top)
        yield after
        self.jump(top)
        self.place(after)

    def loop(self, start: Integer, stop: Integer, step: int = 1) -> Iterator[Integer]:
        """Write a loop: the body of a Python `for` over this becomes its body.

        A loop that is known to run once, or never, leaves no loop behind.
        """
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) < 2:
            yield from range(start, stop, step)
            return
        counter = Variable(self.number(start))
        with self.when(counter.get() < stop), self.forever() as after:
            index = counter.get()
            yield index
            counter.set(following := index + step)
            self.go_on_if(following < stop, after)

    def _new_name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"


class Variable:
    """A value that a loop changes. LLVM moves it from the stack to a register."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = initial.function.stack_slot(initial.type)
        self.set(initial)

    def get(self) -> Value:
        like = self._initial
        if self in like.function.known:
            return like.function.known[self]
        return like.function.value(f"load {like.type}, ptr {self._slot}", like.dtype, like.lanes)

    def set(self, value: Operand) -> None:
        function = self._initial.function
        function.known[self] = function.alike(self._initial, value)[1]
        function.emit(f"store {function.known[self]}, ptr {self._slot}")


def module_text(functions: Iterable[Function]) -> str:
    functions = list(functions)
    declarations = sorted({line for function in functions for line in function.declarations})
    return "\n\n".join([*map(str, functions), "\n".join(declarations)]) + "\n"

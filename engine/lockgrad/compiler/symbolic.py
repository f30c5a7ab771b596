"""The base of the values through which an elementwise op's one expression prints itself as code."""

from typing import Any, Self


class Symbolic:
    """A value in generated code. Python's operators on it append instructions, and Python numbers mix in."""

    def _binary(self, symbol: str, left: Any, right: Any) -> Self:
        """Append `left symbol right`, where this value is one of the operands."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the code runs")

    # fmt: off
    def __add__(self, other: Self | float) -> Self: return self._binary("+", self, other)
    def __sub__(self, other: Self | float) -> Self: return self._binary("-", self, other)
    def __rsub__(self, other: Self | float) -> Self: return self._binary("-", other, self)
    def __mul__(self, other: Self | float) -> Self: return self._binary("*", self, other)
    def __truediv__(self, other: Self | float) -> Self: return self._binary("/", self, other)
    def __rtruediv__(self, other: Self | float) -> Self: return self._binary("/", other, self)
    def __and__(self, other: Self | float) -> Self: return self._binary("&", self, other)
    def __or__(self, other: Self | float) -> Self: return self._binary("|", self, other)
    def __xor__(self, other: Self | float) -> Self: return self._binary("^", self, other)
    def __lshift__(self, other: Self | float) -> Self: return self._binary("<<", self, other)
    def __rshift__(self, other: Self | float) -> Self: return self._binary(">>", self, other)
    def __lt__(self, other: Self | float) -> Self: return self._binary("<", self, other)
    def __le__(self, other: Self | float) -> Self: return self._binary("<=", self, other)
    def __gt__(self, other: Self | float) -> Self: return self._binary("<", other, self)
    def __ge__(self, other: Self | float) -> Self: return self._binary("<=", other, self)
    def __eq__(self, other: Any) -> Any: return self._binary("==", self, other)
    def __ne__(self, other: Any) -> Any: return self._binary("!=", self, other)
    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__
    # fmt: on

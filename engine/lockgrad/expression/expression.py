"""An expression: its text, the names that it reads, and its value on numbers or on tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lockgrad.core.tensor import Tensor
from lockgrad.expression.numbers import as_function
from lockgrad.expression.parser import parse
from lockgrad.expression.tensors import evaluate, truth
from lockgrad.expression.tree import ExpressionError, Node, names_in


@dataclass(frozen=True)
class Expression:
    """Arithmetic in Python's notation, such as `0.95 ** x` or `sum(y) == 1`.

    The text is parsed into a tree of known operations and is never run as code. Text that is
    anything more raises `ExpressionError`.
    """

    source: str
    names: tuple[str, ...] = field(init=False, repr=False, compare=False)
    """The free names, in the order of their first use."""
    _tree: Node = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        tree = parse(self.source)
        object.__setattr__(self, "_tree", tree)
        object.__setattr__(self, "names", tuple(dict.fromkeys(names_in(tree))))

    def __str__(self) -> str:
        return self.source

    def function_of(self, name: str) -> Callable[[float], float]:
        """The expression as a function of one number.

        Like Python's own, the function raises `ArithmeticError` or `ValueError` where it has no value.
        """
        for other in self.names:
            if other != name:
                raise ExpressionError(f"`{other}` is unknown: the only variable here is `{name}`")
        return as_function(self._tree)

    def holds(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A bool tensor of where the expression is true, made by tensor ops alone, so it can be traced."""
        for name in self.names:
            if name not in tensors:
                raise ExpressionError(f"`{name}` is unknown: the names here are {', '.join(tensors)}")
        return truth(evaluate(self._tree, tensors))

"""The small arithmetic language of `when` and `lr_lambda`."""

from lockgrad.expression.expression import Expression
from lockgrad.expression.tree import ExpressionError

__all__ = ["Expression", "ExpressionError"]

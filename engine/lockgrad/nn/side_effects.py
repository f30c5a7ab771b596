"""Catching Python side effects that a compiled step would silently stop having."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lockgrad.core.context import context
from lockgrad.core.errors import TraceError
from lockgrad.core.tensor import Tensor


def plain_numbers(holder: object) -> dict[str, float]:
    """The attributes that a trace writes into the step as constants."""
    return {name: value for name, value in vars(holder).items() if isinstance(value, int | float)}


@contextmanager
def refusing_side_effects(holder: object, function: Callable[..., Any]) -> Iterator[None]:
    """Around the tracing of `function`: it runs once, so what it does outside tensors is not repeated."""
    if context.trace is None:
        yield
        return
    numbers, generators = plain_numbers(holder), _generator_states()
    stored = {name: value for name, value in vars(holder).items() if _is_stored_tensor(value)}
    yield
    after = vars(holder)
    changed = [name for name, value in numbers.items() if name != "training" and after.get(name) != value]
    changed += [name for name, value in stored.items() if after.get(name) is not value and _was_read(value)]
    if changed:
        raise _error(function, f"sets `self.{changed[0]}`; keep it in an `nn.Buffer`, and `assign` to that")
    if any(state != _generator_states()[name] for name, state in generators.items()):
        raise _error(function, "draws from Python's or NumPy's generator; use `lockgrad.rand` or `randn`")


def _is_stored_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and not value.traced


def _was_read(tensor: Tensor) -> bool:
    return context.trace is not None and tensor in context.trace.states


def _generator_states() -> dict[str, object]:
    states: dict[str, object] = {"python": hash(random.getstate()[1])}
    if numpy_random := sys.modules.get("numpy.random"):
        _, words, position, *_ = numpy_random.get_state()
        states["numpy"] = (words.tobytes(), position)
    return states


def _error(function: Callable[..., Any], problem: str) -> TraceError:
    code = getattr(function, "__code__", None) or type(function).__call__.__code__
    return TraceError(
        f"{code.co_filename}, line {code.co_firstlineno}: a compiled step runs `{code.co_name}` only once, "
        f"and it {problem}"
    )

"""What the ops of one thread run under: the active trace, the layer, whether gradients are wanted."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.ir.dtypes import supported
from lockgrad.ir.node import Placement, Role

if TYPE_CHECKING:
    from lockgrad.core.python_state import PythonState
    from lockgrad.core.random import Stream
    from lockgrad.core.sparse import Gradient
    from lockgrad.core.storage import Device
    from lockgrad.core.tensor import Tensor
    from lockgrad.core.tracing import Trace


class _Context(threading.local):
    trace: "Trace | None" = None
    device: "Device | None" = None  # where eager ops run, if not on NumPy
    scope = ""  # with `role` and `placement`, what the nodes that are traced now get
    role: Role = "forward"
    placement: Placement = "device"
    records_gradients = True
    has_branched = False  # whether the innermost `forward` has met an `if` on a tensor, outside a trace
    default_float: np.dtype[Any] = np.dtype(np.float32)
    stream: "Stream | None" = None
    python_state: "PythonState | None" = None  # what the function that is being traced can reach
    # Inside a step, gradients live here and not on their tensors, so that none outlasts the step.
    gradients: "dict[Tensor, Gradient | None] | None" = None


context = _Context()


@contextmanager
def changed(target: object, **values: object) -> Iterator[None]:
    """Set attributes of `target` for the length of a `with` block."""
    before = {name: getattr(target, name) for name in values}
    for name, value in values.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(target, name, value)


def no_grad() -> AbstractContextManager[None]:
    """Compute without recording gradients, in a `with` block or as a decorator."""
    return changed(context, records_gradients=False)


def default_float(dtype: DTypeLike) -> AbstractContextManager[None]:
    """Give new parameters, and tensors made from Python floats, this type inside a `with` block."""
    return changed(context, default_float=supported(dtype))

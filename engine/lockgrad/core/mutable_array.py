"""A tensor's numbers: where they live, when they are copied, and how a primitive is run on them."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from lockgrad.core.context import changed, context, once, untraceable
from lockgrad.core.storage import Deferred, DeviceValue, EagerDevice, aligned_copy, is_read_only_file
from lockgrad.errors import RangeError
from lockgrad.ir.dtypes import SUPPORTED, Array, DType, Shape, Spec, supported
from lockgrad.ir.node import Node
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.rows import Scatter, Take

_SUPPORTED = frozenset(SUPPORTED)

ArrayValue = Array | Node | Deferred | DeviceValue


class MutableArray:
    """Numbers of a fixed shape and type: on the host, on a device, not yet computed, or a node in a trace.

    It knows nothing of arithmetic or of gradients, which its subclass `Tensor` adds.
    """

    __slots__ = ("__weakref__", "name", "on_host", "owned", "spec", "value")

    def __init__(self, data: Any, dtype: DTypeLike | None, name: str | None, copy: bool) -> None:
        if isinstance(data, Node | Deferred | DeviceValue):
            self.value: ArrayValue = data
            self.spec: Spec = data.spec
        else:
            array = self.value = as_array(data, dtype, copy=copy and not is_read_only_file(data))
            self.spec = Spec(array.shape, array.dtype)
        self.name = name
        self.on_host = False
        """Whether it stays in the host's memory when its step runs on a GPU."""
        self.owned = False
        """Whether no other tensor sees its memory, so that it may be written in place."""

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def traced(self) -> bool:
        """Whether it was made during a trace, and so has no numbers of its own."""
        return isinstance(self.value, Node)

    @property
    def is_local(self) -> bool:
        """Whether the active trace made it. Any other tensor is one of that trace's states."""
        return isinstance(self.value, Node) and context.trace is not None and context.trace.holds(self.value)

    @property
    def array(self) -> Array:
        """The numbers in host memory, moved off any GPU. It is no copy: a later step may change it."""
        if context.trace is not None:
            raise untraceable(
                "a tensor has no numbers while its step is being compiled, so `.item()`, `.numpy()`, "
                "`float()` and NumPy functions cannot read it; use tensor ops, or an `if` on the tensor"
            )
        if isinstance(self.value, Node):
            raise untraceable("this tensor was made inside a compiled step; return it from the step")
        if isinstance(self.value, Deferred):
            with changed(context, device=None):  # so that first weights have the same bits everywhere
                self.value, self.owned = self.value.materialize(), True
        elif isinstance(self.value, DeviceValue):
            self.value, self.owned = self.value.fetch(), False
        return self.value

    def snapshot(self) -> ArrayValue:
        """The present value, for another tensor to hold. Whichever is written to first then makes a copy."""
        if context.trace is not None:
            return self.node
        value = self.value
        if isinstance(value, DeviceValue) and not (context.device and context.device.holds(value)):
            return value.copy()  # A compiled step on that device writes to it regardless.
        if isinstance(value, np.ndarray) and self.on_host and context.device is None:
            return value.copy()  # The same goes for the host memory that such a step reaches.
        self.owned = False
        return self.array if self.traced else value

    def move_into(self, memory: Array | DeviceValue) -> None:
        """Take over this memory, which already holds the tensor's numbers."""
        self.value, self.owned = memory, True

    def _on(self, device: EagerDevice) -> DeviceValue:
        if self.on_host:
            return device.place(self.array)
        if not device.holds(self.value):
            self.move_into(device.place(self.array))
        return cast(DeviceValue, self.value)

    def writable_array(self) -> Array:
        """Like `array`, but aligned, and shared with no other tensor."""
        array = self.array
        if not self.owned:
            array = self.value = aligned_copy(array)
            self.owned = True
        return array

    @property
    def node(self) -> Node:
        """The tensor's present value in the active trace."""
        assert context.trace is not None
        return cast(Node, self.value) if self.is_local else context.trace.read(self)

    def numpy(self) -> Array:
        """A copy of the numbers."""
        return np.array(self.array)

    def item(self) -> Any:
        return self.array.item()

    def tolist(self) -> Any:
        return self.array.tolist()

    def assign_rows(self, ids: "MutableArray", rows: "MutableArray") -> None:
        """Replace the rows at distinct `ids`, in a time that does not depend on the table's size."""
        op = Scatter(in_place=True)
        if (trace := context.trace) is not None:
            self._assign_traced(lambda: trace.record(op, self.node, ids.node, rows.node))
        elif (device := context.device) and not self.on_host:
            table = self._on(device)
            table = table if self.owned else table.copy()
            self.move_into(device.compute(op, table, ids._on(device), rows._on(device)))
        else:
            op.compute(self.writable_array(), ids.array, rows.array)

    def _assign_traced(self, new_value: Callable[[], Node]) -> None:
        trace = context.trace
        assert trace is not None

        def store(node: Node) -> tuple["MutableArray", Node]:
            if self.is_local:
                self.value = node
            else:
                trace.read(self)
                trace.updates[self] = node
            return self, node

        assigned, node = once(lambda: store(trace.where_reached(new_value(), self.node)))
        if assigned is not self:  # The function was run again for another path, and made the tensor anew.
            store(node)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return range(self.item()).stop

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __format__(self, style: str) -> str:
        return format(self.item(), style) if style else repr(self)

    def __repr__(self) -> str:
        if context.trace is not None or not isinstance(self.value, np.ndarray):
            return f"{type(self).__name__}({self.spec})"
        prefix = f"{type(self).__name__}("
        return f"{prefix}{np.array2string(self.value, separator=', ', prefix=prefix)}, {self.dtype})"


def as_array(data: Any, dtype: DTypeLike | None = None, *, copy: bool = False) -> Array:
    """An array of a supported type. Python floats take the default float type."""
    if dtype is None and type(data) is np.ndarray and data.dtype in _SUPPORTED:  # as after every eager op
        return data.copy("K") if copy else data
    array = data.array if isinstance(data, MutableArray) else np.asarray(data)
    if dtype is None:
        untyped = not isinstance(data, np.ndarray | np.generic | MutableArray)
        dtype = context.default_float if untyped and array.dtype.kind == "f" else array.dtype
    wanted = supported(dtype)
    if array.dtype == np.uint64 and wanted.kind == "i" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise RangeError(f"{array.max()} is too large for a tensor, whose widest integers are int64")
    return array.astype(wanted, copy=copy)


def evaluate(op: Op, inputs: Sequence[MutableArray]) -> tuple[ArrayValue, Sequence[ArrayValue]]:
    """Record a primitive in the trace, or else compute it. Gives its result, and the values that it read."""
    if context.trace is not None:
        nodes = [each.node for each in inputs]
        return context.trace.record(op, *nodes), nodes
    values: list[Any]
    if (device := context.device) and not _is_for_host(op, inputs):
        values = [each._on(device) for each in inputs]
        result: ArrayValue = device.compute(op, *values)
    else:
        op.spec(*(each.spec for each in inputs))
        values = [each.array for each in inputs]
        with np.errstate(all="ignore"):
            result = op.compute(*values)
    # The result may be a view of an input, and its history keeps them all. Neither holds for the
    # table of a lookup, which a sparse update must be able to write to without a copy.
    for each in inputs[1:] if isinstance(op, Take) else inputs:
        each.owned = False
    return result, values


def _is_for_host(op: Op, inputs: Sequence[MutableArray]) -> bool:
    looks_up_host_table = isinstance(op, Take) and inputs[0].on_host
    return looks_up_host_table or isinstance(op, ForeignCalls) or context.placement == "host"

"""What tensors know of a device other than the CPU."""

from abc import ABC, abstractmethod

from lockgrad.core.dtypes import Array, Spec
from lockgrad.core.ops.op import Op

HOST_UPDATE = " host update"
"""The ops in a scope whose name ends so run on the CPU, whatever the step's device."""


class Remote(ABC):
    """A value in a device's memory."""

    spec: Spec

    @abstractmethod
    def fetch(self) -> Array: ...

    @abstractmethod
    def copy(self) -> "Remote": ...


class Device(ABC):
    """Runs eager ops in place of NumPy."""

    @abstractmethod
    def holds(self, value: object) -> bool: ...

    @abstractmethod
    def place(self, array: Array) -> Remote: ...

    @abstractmethod
    def compute(self, op: Op, *inputs: Remote) -> Remote: ...

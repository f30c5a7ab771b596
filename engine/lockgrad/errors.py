"""The errors that the engine raises on purpose."""


class LockgradError(Exception):
    """The base of every error that names a mistake in a model, its arguments or its data."""


class ArgumentError(LockgradError, ValueError):
    """A component was given an argument that it cannot work with."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class ShapeError(LockgradError, ValueError):
    """An op was given tensors whose shapes or types do not fit."""


class RangeError(LockgradError, OverflowError):
    """A Python number does not fit the integer type that it must take."""


class BoundsError(LockgradError, IndexError):
    """An id or a class label lies outside its table."""

    @classmethod
    def of(cls, field: str, value: int, limit: int) -> "BoundsError":
        return cls(f"`{field}` holds the value {value}, outside the range 0 to {limit - 1}")


class GradientError(LockgradError, RuntimeError):
    """A gradient was asked for that cannot be computed."""


class TraceError(LockgradError, RuntimeError):
    """A model did something that a compiled step cannot repeat."""


class DeviceError(LockgradError, RuntimeError):
    """The device that was asked for cannot run the step."""

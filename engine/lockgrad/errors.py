"""The errors that the engine raises on purpose, and the line of the user's code that they name."""

import functools
import sys
import sysconfig
from types import FrameType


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
        advice = "; a cross entropy leaves out such labels with `ignore_index=-100`" if value == -100 else ""
        return cls(f"`{field}` holds the value {value}, outside the range 0 to {limit - 1}{advice}")


class GradientError(LockgradError, RuntimeError):
    """A gradient was asked for that cannot be computed."""


class TraceError(LockgradError, RuntimeError):
    """A model did something that a compiled step cannot repeat."""


class DeviceError(LockgradError, RuntimeError):
    """The device that was asked for cannot run the step."""


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is lockgrad's, NumPy's or Python's own, and so holds none of the user's code."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # A file of the user's may have the same name.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(sysconfig.get_path("stdlib"))
    return package in ("lockgrad", "numpy")


def user_line() -> str:
    """The file and line of the innermost caller outside the engine, NumPy and Python's own modules."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and is_library(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"

"""Models for other runtimes. Importing this package needs the `onnx` extra."""

from lockgrad.export.any_batch import ExportError, Port
from lockgrad.export.model import to_onnx

__all__ = ["ExportError", "Port", "to_onnx"]

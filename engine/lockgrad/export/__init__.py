"""Models for other runtimes. Importing this package needs the `onnx` extra."""

from lockgrad.export.any_batch import ExportError, Port
from lockgrad.export.model import BATCH, to_onnx
from lockgrad.export.writer import GraphWriter

__all__ = ["BATCH", "ExportError", "GraphWriter", "Port", "to_onnx"]

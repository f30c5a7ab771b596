"""The run folder: what a run writes, and how it is read back. It knows nothing of models.

docs/run-folder.md gives the format.
"""

from lockgrad_cli.runs import formatting
from lockgrad_cli.runs.checkpoints import Checkpoint, Checkpoints
from lockgrad_cli.runs.dotted import dotted_values
from lockgrad_cli.runs.files import atomic_file, json_text, write_text
from lockgrad_cli.runs.folder import (
    DEFAULT_PARENT,
    RunFolder,
    find_runs,
    folder_name,
    refuse_if_occupied,
    source_copy,
)
from lockgrad_cli.runs.formatting import csv_text, safe_cell
from lockgrad_cli.runs.history import Curve, History, spans_decades
from lockgrad_cli.runs.metrics import MetricsWriter, in_reading_order
from lockgrad_cli.runs.summary import FORMAT, Status, Summary
from lockgrad_cli.runs.tensors import RowSource, StoredTensor, read_tensors, stored_tensors, write_tensors

__all__ = [
    "DEFAULT_PARENT",
    "FORMAT",
    "Checkpoint",
    "Checkpoints",
    "Curve",
    "History",
    "MetricsWriter",
    "RowSource",
    "RunFolder",
    "Status",
    "StoredTensor",
    "Summary",
    "atomic_file",
    "csv_text",
    "dotted_values",
    "find_runs",
    "folder_name",
    "formatting",
    "in_reading_order",
    "json_text",
    "read_tensors",
    "refuse_if_occupied",
    "safe_cell",
    "source_copy",
    "spans_decades",
    "stored_tensors",
    "write_tensors",
    "write_text",
]

"""Whether two ways of running a job compute the same thing, and if not, where they first part."""

from lockgrad_cli.compare.comparison import (
    CompareCase,
    CompareObserver,
    StepLimit,
    built_in_cases,
    compare,
    job_case,
)
from lockgrad_cli.compare.findings import Comparison, Difference, FreeRun, TensorGap
from lockgrad_cli.compare.lockstep import Lockstep
from lockgrad_cli.compare.reference import Reference
from lockgrad_cli.compare.sides import LocalSide, Side, Snapshot

__all__ = [
    "CompareCase",
    "CompareObserver",
    "Comparison",
    "Difference",
    "FreeRun",
    "LocalSide",
    "Lockstep",
    "Reference",
    "Side",
    "Snapshot",
    "StepLimit",
    "TensorGap",
    "built_in_cases",
    "compare",
    "job_case",
]

"""Whether two ways of running a job compute the same thing, and if not, where they first part."""

from lockgrad_cli.job.compare.cases import Case, built_in_cases, job_case
from lockgrad_cli.job.compare.comparison import CompareObserver, Length, compare
from lockgrad_cli.job.compare.findings import Comparison, Difference, FreeRun, Gap
from lockgrad_cli.job.compare.lockstep import Lockstep
from lockgrad_cli.job.compare.referee import Referee
from lockgrad_cli.job.compare.sides import LocalSide, Side, Snapshot

__all__ = [
    "Case",
    "CompareObserver",
    "Comparison",
    "Difference",
    "FreeRun",
    "Gap",
    "Length",
    "LocalSide",
    "Lockstep",
    "Referee",
    "Side",
    "Snapshot",
    "built_in_cases",
    "compare",
    "job_case",
]

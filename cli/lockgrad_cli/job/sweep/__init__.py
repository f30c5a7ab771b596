"""A sweep: one job run under many settings, side by side, and ranked."""

from lockgrad_cli.job.sweep.axes import Axes
from lockgrad_cli.job.sweep.folder import SweepFolder
from lockgrad_cli.job.sweep.plan import Plan, Trial, make_plan
from lockgrad_cli.job.sweep.results import Group, Result, best_result, grouped, ranked_results, result_rows
from lockgrad_cli.job.sweep.schedules import planned_rates
from lockgrad_cli.job.sweep.supervisor import SweepObserver, run_trials

__all__ = [
    "Axes",
    "Group",
    "Plan",
    "Result",
    "SweepFolder",
    "SweepObserver",
    "Trial",
    "best_result",
    "grouped",
    "make_plan",
    "planned_rates",
    "ranked_results",
    "result_rows",
    "run_trials",
]

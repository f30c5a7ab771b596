"""A sweep: one job run under many settings, side by side, and ranked."""

from lockgrad_cli.sweep.results import (
    SeedGroup,
    SweepFolder,
    TrialResult,
    best_result,
    grouped,
    ranked_results,
    result_rows,
)
from lockgrad_cli.sweep.space import SearchSpace
from lockgrad_cli.sweep.supervisor import SweepObserver, run_trials
from lockgrad_cli.sweep.trials import Sweep, Trial, plan_sweep, planned_rates

__all__ = [
    "SearchSpace",
    "SeedGroup",
    "Sweep",
    "SweepFolder",
    "SweepObserver",
    "Trial",
    "TrialResult",
    "best_result",
    "grouped",
    "plan_sweep",
    "planned_rates",
    "ranked_results",
    "result_rows",
    "run_trials",
]

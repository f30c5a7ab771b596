"""The rates that a run would use, without training."""

import numpy as np

from lockgrad.optim.schedulers import RateError, Schedule
from lockgrad_cli.config import scheduled_rate
from lockgrad_cli.job.sweep.plan import Trial
from lockgrad_cli.runs import Curve

_POINTS = 400


def planned_rates(trial: Trial) -> Curve:
    """The rate at evenly spaced steps. A scheduler that watches a metric is shown as if it never stalled."""
    schedule = Schedule(trial.config.scheduler or scheduled_rate(trial.config), trial.steps_per_epoch)
    start, curve = schedule.state(), Curve()
    for done in np.unique(np.linspace(0, trial.total_steps - 1, _POINTS).round()):
        schedule.load_state(start | {"steps": int(done)})
        try:
            curve.extend([done + 1], schedule.rates(1))
        except RateError:
            break
    return curve

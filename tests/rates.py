"""Drive a schedule as a training loop does."""

from lockgrad.optim.schedulers import RateSchedule
from lockgrad.optim.schedulers.base import RunInfo


def follow(schedule, losses, limit=1000):
    """The rate of each step, given each step's loss, in calls of at most `limit` steps."""
    rates = []
    while len(rates) < len(losses):
        ahead = schedule.rates(min(limit, len(losses) - len(rates)))
        schedule.advance(losses[len(rates) : len(rates) + len(ahead)])
        rates += ahead.tolist()
    return rates


def start(scheduler, steps, steps_per_epoch=1):
    """A schedule for a run whose optimizer's rate is 1."""
    filled = scheduler.filled(RunInfo(learning_rate=1.0, steps=steps, steps_per_epoch=steps_per_epoch))
    return RateSchedule(filled, steps_per_epoch)


def rates_of(scheduler, steps, steps_per_epoch=1):
    """The rates of a whole run whose loss never changes."""
    return follow(start(scheduler, steps, steps_per_epoch), [1.0] * steps)

import pytest

from lockgrad.errors import ArgumentError
from lockgrad.expression import Expression
from lockgrad.optim.schedulers import (
    CosineAnnealingDecay,
    ExponentialDecay,
    LambdaDecay,
    LinearWarmup,
    ReduceOnPlateau,
)
from lockgrad.optim.schedulers.base import RunInfo
from tests.rates import rates_of, start


def warmup(then, steps=2, **arguments):
    return LinearWarmup(warmup_steps=steps, start_lr=0.0, end_lr=0.5, learning_rate=then, **arguments)


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (warmup(None), [0, 0.25, 1, 1]),
        (warmup(0.75, steps=0), [0.75, 0.75]),
        (warmup(ExponentialDecay(gamma=0.5)), [0, 0.25, 1, 0.5, 0.25]),
        (warmup(warmup(0.75)), [0, 0.25, 0, 0.25, 0.75]),
        (warmup(ReduceOnPlateau(patience=1, factor=0.5)), [0, 0.25, 1, 1, 1, 0.5, 0.5, 0.25]),
        (warmup(ExponentialDecay(gamma=0.5), interval="epoch"), [0] * 3 + [0.25] * 3 + [1] * 3 + [0.5]),
        (warmup(ExponentialDecay(gamma=0.5, interval="epoch")), [0, 0.25, 1, 0.5, 0.5, 0.5, 0.25]),
    ],
)
def test_what_follows_starts_at_its_own_beginning(scheduler, expected):
    assert rates_of(scheduler, len(expected), steps_per_epoch=3) == expected


@pytest.mark.parametrize(("interval", "steps", "left"), [("step", 50, 48), ("epoch", 50, 3), ("step", 1, 1)])
def test_the_inner_length_defaults_to_what_is_left(interval, steps, left):
    scheduler = warmup(CosineAnnealingDecay(), interval=interval)
    filled = scheduler.filled(RunInfo(learning_rate=0.3, steps=steps, steps_per_epoch=10))
    assert filled.learning_rate == CosineAnnealingDecay(learning_rate=0.3, T_max=left, interval=interval)


def test_validations_during_the_warmup_are_not_watched():
    scheduler = warmup(ReduceOnPlateau(monitor="val_loss", patience=0, factor=0.5))
    schedule, rates = start(scheduler, 9), []
    for loss in (0.1, 0.1, 5.0, 6.0):
        schedule.advance([loss])
        schedule.validated({"val_loss": loss})
        rates.append(schedule.rates(1)[0])
    assert (scheduler.watches, rates) == ("val_loss", [0.25, 1, 1, 0.5])


def test_an_inner_fault_is_named_by_its_whole_key():
    with pytest.raises(ArgumentError, match=r"learning_rate\.lr_lambda: .* at step 5, after 2 advances"):
        start(warmup(LambdaDecay(lr_lambda=Expression("1 - x"))), 9)

import numpy as np
import pytest

from lockgrad.errors import ArgumentError
from lockgrad.expression import Expression
from lockgrad.optim.schedulers import (
    CosineAnnealingDecay,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    ExponentialDecay,
    LambdaDecay,
    MultiplicativeDecay,
    MultiStepDecay,
    OneCycleLR,
    PiecewiseDecay,
    PolynomialDecay,
    RateError,
    RateSchedule,
    StepDecay,
)
from lockgrad.optim.schedulers.base import RunInfo
from tests.rates import follow, rates_of, start


@pytest.mark.parametrize(
    ("kind", "arguments", "key"),
    [
        (CosineAnnealingDecay, {}, "T_max"),
        (PolynomialDecay, {}, "decay_steps"),
        (OneCycleLR, {"max_learning_rate": 1.0}, "total_steps"),
    ],
)
@pytest.mark.parametrize(("interval", "advances"), [("step", 45), ("epoch", 5)])
def test_a_length_defaults_to_the_runs_and_then_stays(kind, arguments, key, interval, advances):
    filled = kind(interval=interval, **arguments).filled(
        RunInfo(learning_rate=0.1, steps=45, steps_per_epoch=10)
    )
    assert getattr(filled, key) == advances
    assert filled.filled(RunInfo(learning_rate=0.7, steps=900, steps_per_epoch=10)) == filled


def test_a_rate_of_zero_is_not_taken_for_a_missing_one():
    assert rates_of(StepDecay(learning_rate=0.0, step_size=1), 2) == [0, 0]


def test_by_epoch_the_rate_holds_for_an_epoch():
    scheduler = ExponentialDecay(gamma=0.5, interval="epoch")
    assert rates_of(scheduler, 7, steps_per_epoch=3) == [1, 1, 1, 0.5, 0.5, 0.5, 0.25]


def test_a_product_carries_on_from_block_to_block():
    rates = rates_of(MultiplicativeDecay(lr_lambda=Expression("x / (x + 1)")), 10_000)
    np.testing.assert_allclose(rates, 1 / np.arange(1, 10_001), rtol=1e-11)


BAD_RATES = [
    ("1 - x / 4", "turns negative .-0.25. at step 6"),
    ("1 / (5 - x)", "has no value at step 6"),
    ("log(5.5 - x) ** 0.5", "has no value at step 6"),
    ("exp(x * 150)", "grows past any number at step 6"),
]


@pytest.mark.parametrize(("source", "cause"), BAD_RATES)
def test_a_rate_that_goes_bad_within_the_run_is_refused_before_it(source, cause):
    with pytest.raises(ArgumentError, match=f"lr_lambda: the learning rate {cause}"):
        start(LambdaDecay(lr_lambda=Expression(source)), steps=6)


@pytest.mark.parametrize(("source", "cause"), BAD_RATES)
def test_every_step_before_a_bad_rate_runs(source, cause):
    schedule = start(LambdaDecay(lr_lambda=Expression(source)), steps=5)
    assert len(schedule.rates(100)) == 5
    follow(schedule, [1.0] * 5)
    with pytest.raises(RateError, match=cause):
        schedule.rates(100)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (LambdaDecay, {"lr_lambda": Expression("0.9 ** n")}, "lr_lambda: `n` is unknown"),
        (LambdaDecay, {"lr_lambda": "x"}, "lr_lambda: must be a function"),
        (StepDecay, {"step_size": 0}, "step_size: must be at least 1"),
        (ExponentialDecay, {"gamma": 9.5}, "gamma: must be at most 1"),
        (MultiStepDecay, {"milestones": (5, 3)}, "milestones: must rise, but 3 follows 5"),
        (PiecewiseDecay, {"boundaries": (5,), "values": (0.1,)}, "values: needs 2 rates"),
        (OneCycleLR, {"max_learning_rate": 1, "three_phase": True, "phase_pct": 0.5}, "phase_pct"),
        (CyclicLR, {"base_learning_rate": 2, "max_learning_rate": 1, "step_size_up": 1}, "max_learning_rate"),
    ],
)
def test_arguments_that_make_no_schedule_are_refused(kind, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        kind(**arguments)


@pytest.mark.parametrize(
    ("scheduler", "factors"),
    [
        (LambdaDecay(lr_lambda=lambda x: 0.95**x), [1, 0.95, 0.95**2]),
        (LambdaDecay(lr_lambda=lambda x: [1, 0.5, 0.1][x]), [1, 0.5, 0.1]),
        (LambdaDecay(lr_lambda=lambda x: (1 - x / 4) ** 0.5), [1, 0.75**0.5, 0.5**0.5]),
        (MultiplicativeDecay(lr_lambda=lambda x: 1 / (x + 1)), [1, 1 / 2, 1 / 6]),
    ],
)
def test_a_python_function_serves_even_if_it_has_no_value_past_the_run(scheduler, factors):
    rates = RateSchedule(scheduler.filled(RunInfo(learning_rate=2, steps=3))).rates(3)
    assert rates / 2 == pytest.approx(factors)


def test_every_restart_has_the_full_rate():
    rates = rates_of(CosineAnnealingWarmRestarts(T_0=1, T_mult=3), 10_000)
    assert [n for n, rate in enumerate(rates) if rate == 1] == [0, 1, 4, 13, 40, 121, 364, 1093, 3280, 9841]


def test_huge_periods_do_not_overflow():
    assert rates_of(CosineAnnealingWarmRestarts(T_0=2, T_mult=2**63 - 1), 4) == pytest.approx([1, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"phase_pct": 0.6}, [0.1, 0.55, 1, 0.5, 0, 0, 0]),
        ({"phase_pct": 0.2}, [1, 0.75, 0.5, 0.25, 0, 0, 0]),
        ({"phase_pct": 0.0}, [0.8, 0.6, 0.4, 0.2, 0, 0, 0]),
        ({"phase_pct": 1.0}, [0.1, 0.325, 0.55, 0.775, 1, 0, 0]),
        ({"phase_pct": 0.4, "three_phase": True}, [0.1, 1, 0.1, 0.05, 0, 0, 0]),
        ({"phase_pct": 0.2, "three_phase": True}, [1, 0.075, 0.05, 0.025, 0, 0, 0]),
    ],
)
def test_one_cycle_at_its_edges_and_past_its_end(arguments, expected):
    shape = {"total_steps": 5, "divide_factor": 10, "end_learning_rate": 0, "anneal_strategy": "linear"}
    assert rates_of(OneCycleLR(max_learning_rate=1, **shape, **arguments), 7) == pytest.approx(expected)


@pytest.mark.parametrize(("mode", "peaks"), [("cycle", [1, 1 / 2, 1 / 3]), ("iterations", [1, 1 / 3, 1 / 5])])
def test_a_scale_function_sets_the_peaks(mode, peaks):
    scale = {"scale_fn": Expression("1 / max(x, 1)"), "scale_mode": mode}
    scheduler = CyclicLR(base_learning_rate=0, max_learning_rate=1, step_size_up=1, **scale)
    assert rates_of(scheduler, 6)[1::2] == pytest.approx(peaks)

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from lockgrad.errors import ArgumentError
from lockgrad.optim import Adam
from lockgrad.optim.schedulers import (
    CosineAnnealingDecay,
    Driver,
    RateSchedule,
    ReduceOnPlateau,
    Scheduler,
    StepDecay,
    propose,
)
from lockgrad.optim.schedulers.base import RunInfo
from lockgrad_cli.config import load_config
from tests.rates import follow

REFERENCE = Path(__file__).parents[3] / "reference"
SCHEDULED = [job for job in sorted(REFERENCE.rglob("job.yaml")) if "\nscheduler:" in job.read_text("utf-8")]
TYPES = sorted(Scheduler.types)


def noisy_losses(steps):
    return np.random.default_rng(0).random(steps)


@pytest.mark.parametrize("job", SCHEDULED, ids=lambda job: f"{job.parents[1].name}/{job.parent.name}")
def test_rates_match_the_reference(job):
    config = load_config(job)
    metrics = json.loads(job.with_name("expected.json").read_text("utf-8"))["metrics"]
    with np.load(config.data.path) as data:
        epoch = len(data[data.files[0]])
    filled = config.scheduler.filled(
        RunInfo(learning_rate=config.optimizer.learning_rate, steps=len(metrics["lr"]), steps_per_epoch=epoch)
    )
    rates = follow(RateSchedule(filled, epoch), metrics.get("loss") or metrics["g_loss"])
    np.testing.assert_allclose(rates, metrics["lr"], rtol=1e-6, atol=1e-10)


def test_the_reference_covers_every_type():
    assert len(TYPES) == 16
    assert {job.parent.name for job in SCHEDULED} >= set(TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_grouping_and_resuming_change_no_bit(name):
    steps, stop = 9000, 4500
    scheduler, losses = propose(name, learning_rate=0.1, steps=steps), noisy_losses(steps)
    first, second = RateSchedule(scheduler), RateSchedule(scheduler)
    before = follow(first, losses[:stop], limit=37)
    second.load_state(json.loads(json.dumps(first.state(), allow_nan=False)))
    assert before + follow(second, losses[stop:], limit=501) == follow(RateSchedule(scheduler), losses, steps)


@pytest.mark.parametrize("name", TYPES)
def test_a_schedule_can_go_back_to_an_earlier_state(name):
    schedule, losses = RateSchedule(propose(name, learning_rate=0.1, steps=5000)), noisy_losses(5000)
    state = schedule.state()
    rates = follow(schedule, losses)
    schedule.load_state(state)
    assert follow(schedule, losses) == rates


@pytest.mark.parametrize(("rate", "steps"), [(0.001, 12), (1e-5, 60), (0.5, 5000)])
def test_proposals_are_sensible_and_distinct(rate, steps):
    schedules = [RateSchedule(propose(name, learning_rate=rate, steps=steps)) for name in TYPES]
    curves = [np.array(follow(schedule, np.ones(steps))) / rate for schedule in schedules]
    for curve in curves:
        assert 0.9 < curve.max() < 1 + 1e-6
        assert curve.mean() > 0.15
        assert curve.min() < 0.6
    assert all(abs(first - second).max() > 0.05 for first, second in itertools.combinations(curves, 2))


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_proposals_suit_the_shortest_runs(steps):
    for name in TYPES:
        rates = follow(RateSchedule(propose(name, learning_rate=0.1, steps=steps)), np.ones(steps))
        assert all(0 <= rate <= 0.1 + 1e-9 for rate in rates)


def test_a_number_is_a_level_rate():
    assert RateSchedule(0.25).rates(3).tolist() == [0.25] * 3


def test_a_driver_sets_the_optimizers_rate():
    optimizer = Adam(learning_rate=0.8)
    driver = Driver(optimizer, StepDecay(step_size=2, gamma=0.5))
    rates = []
    for _ in range(5):
        rates.append(optimizer.learning_rate)
        driver.step()
    assert rates == [0.8, 0.8, 0.4, 0.4, 0.2]
    other = Adam(learning_rate=0.8)
    Driver(other, StepDecay(step_size=2, gamma=0.5)).load_state(driver.state())
    assert other.learning_rate == 0.2


def test_a_driver_passes_on_what_a_plateau_watches():
    optimizer = Adam(learning_rate=1.0)
    driver = Driver(optimizer, ReduceOnPlateau(monitor="val_loss", patience=0, factor=0.5))
    driver.step(val_loss=1.0)
    driver.step()
    driver.step(val_loss=2.0)
    assert optimizer.learning_rate == 0.5
    with pytest.raises(ArgumentError, match="loss: is needed"):
        Driver(optimizer, ReduceOnPlateau()).step()


def test_a_driver_without_a_length_asks_for_one():
    with pytest.raises(ArgumentError, match="T_max: is needed"):
        Driver(Adam(), CosineAnnealingDecay())

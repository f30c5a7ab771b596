import json
import math

import numpy as np
import pytest

from lockgrad.errors import ArgumentError
from lockgrad.optim.schedulers import ReduceOnPlateau
from lockgrad.optim.schedulers.plateau import higher_is_better
from tests.rates import follow, start


@pytest.mark.parametrize("interval", ["step", "epoch"])
@pytest.mark.parametrize(("patience", "cooldown"), [(0, 0), (3, 0), (2, 5)])
def test_rates_handed_out_ahead_are_those_of_single_steps(interval, patience, cooldown):
    scheduler = ReduceOnPlateau(patience=patience, cooldown=cooldown, factor=0.9, interval=interval)
    losses = np.random.default_rng(1).random(300) + np.linspace(5, 0, 300)
    one_by_one = follow(start(scheduler, 300, 3), losses, limit=1)
    assert len(set(one_by_one)) > 2
    assert follow(start(scheduler, 300, 3), losses, limit=300) == one_by_one


def test_it_hands_out_all_that_patience_allows():
    schedule = start(ReduceOnPlateau(patience=4, cooldown=2, factor=0.5, min_lr=0.25), 100)
    assert len(schedule.rates(100)) == 5
    schedule.advance([1, 1, 1])
    assert len(schedule.rates(100)) == 3
    schedule.advance([1, 1, 1])
    assert schedule.rates(100).tolist() == [0.5] * 7
    schedule.advance([1] * 7)
    assert schedule.rates(100).tolist() == [0.25] * 100


def test_by_epoch_it_reads_the_epochs_mean_across_a_resume():
    scheduler = ReduceOnPlateau(patience=0, factor=0.5, interval="epoch")
    first, second = start(scheduler, 8, 2), start(scheduler, 8, 2)
    rates = follow(first, [5, 5, 1, 8, 9])
    second.load_state(json.loads(json.dumps(first.state())))
    assert rates + follow(second, [1, 0, 0]) == [1, 1, 1, 1, 1, 1, 0.5, 0.5]


def test_a_validation_metric_is_read_at_validations_alone():
    schedule = start(ReduceOnPlateau(monitor="val_accuracy", patience=1, factor=0.5), 100)
    rates = []
    for accuracy in (0.5, 0.6, 0.55, math.nan, 0.9):
        schedule.advance([9.0] * 20)
        schedule.validated({"val_loss": 1.0, "val_accuracy": accuracy})
        rates.append(schedule.rates(20)[-1])
    assert rates == [1, 1, 1, 0.5, 0.5]
    with pytest.raises(ArgumentError, match="gives val_loss, but no `val_accuracy`"):
        schedule.validated({"val_loss": 1.0})


def test_scores_are_raised_and_errors_lowered():
    scores = (
        "accuracy val_auc val_f1 val_r2 val_average_precision val_r2_loss val_top5_accuracy val_bleu_score"
    )
    errors = "loss val_g_loss val_rmse val_mae val_rmse_score val_dice_loss val_f1_loss val_kl train_rmse"
    assert list(filter(higher_is_better, f"{scores} {errors}".split())) == scores.split()


def test_a_negative_score_that_stands_still_is_a_plateau():
    schedule = start(ReduceOnPlateau(monitor="val_r2", patience=0, factor=0.5), 100)
    first = schedule.rates(1)[0]
    for _ in range(2):
        schedule.advance([1.0])
        schedule.validated({"val_r2": -0.5})
    assert schedule.rates(1)[0] == first / 2

import itertools

import numpy as np
import pytest

from lockgrad_cli.config.dump import dump_config
from lockgrad_cli.errors import InputError
from lockgrad_cli.sweep.space import SearchSpace
from lockgrad_cli.sweep.trials import plan_sweep, planned_rates
from lockgrad_cli.train import datasets
from tests.cli.sweep.jobs import small_job
from tests.jobs import linear, write_gan


def plan(job, *, schedulers=None, optimizers=None, grid=(), seeds=1, overrides=()):
    return plan_sweep(job, overrides, SearchSpace.parse(schedulers, optimizers, grid, seeds))


def test_no_two_schedules_coincide_and_none_passes_the_rate(tmp_path):
    trials = plan(small_job(tmp_path, train={"steps": 100}), schedulers="all").trials
    rates = [planned_rates(trial).points()[1] for trial in trials]
    assert [len(each) for each in rates] == [100] * 16
    assert not any(np.allclose(first, second) for first, second in itertools.combinations(rates, 2))
    assert np.max(rates) <= 0.1 * (1 + 1e-9)


def test_a_scheduler_is_fitted_to_each_runs_own_length_and_rate(tmp_path):
    grid = ["data.batch_size=8,16", "optimizer.lr=0.5", "scheduler.eta_min=0.01"]
    trials = plan(small_job(tmp_path), schedulers="CosineAnnealingDecay", grid=grid).trials
    schedulers = [trial.config.scheduler for trial in trials]
    assert [(each.T_max, each.learning_rate, each.eta_min) for each in schedulers] == [
        (20, 0.5, 0.01),
        (10, 0.5, 0.01),
    ]


def test_none_takes_the_jobs_scheduler_away(tmp_path):
    job = small_job(tmp_path, scheduler="cosine_annealing_decay")
    assert plan(job, schedulers="none").trials[0].config.scheduler is None


def test_optimizers_keep_the_rate_the_clipping_and_the_sparse_keys(tmp_path):
    kept = {"lr": 0.02, "grad_clip": {"type": "value", "max": 3}, "unique": False, "lazy_mode": True}
    made = plan(small_job(tmp_path, optimizer={"type": "adam", "beta1": 0.5, **kept}), optimizers="all")
    optimizers = {trial.label: trial.config.optimizer for trial in made.trials}
    assert all(optimizer.type_name == label for label, optimizer in optimizers.items())
    assert {(each.learning_rate, each.grad_clip.max, each.unique) for each in optimizers.values()} == {
        (0.02, 3, False)
    }
    assert optimizers["adamw"].lazy_mode and optimizers["adam"].beta1 == 0.9
    assert "`beta1`" in made.notes[-1]


def test_a_gans_own_optimizers_are_swept_too(tmp_path):
    generator = {"layers": [linear(3)], "optimizer": {"type": "adam", "lr": 0.3}}
    job = write_gan(tmp_path, keys={"generator": generator})
    own = plan(job, optimizers="rmsprop").trials[0].config.network.generator.optimizer
    assert (own.type_name, own.learning_rate) == ("rmsprop", 0.3)


def test_seeds_count_up_from_the_jobs(tmp_path):
    trials = plan(small_job(tmp_path, seed=7), schedulers="step_decay", seeds=2).trials
    assert [(trial.name, trial.config.seed) for trial in trials] == [
        ("step_decay-seed=7", 7),
        ("step_decay-seed=8", 8),
    ]


def test_runs_that_read_the_data_alike_share_one_load(tmp_path, monkeypatch):
    loads, load = [], datasets.load_data
    monkeypatch.setattr(datasets, "load_data", lambda config: loads.append(config) or load(config))
    plan(small_job(tmp_path), optimizers="sgd,adam", grid=["data.batch_size=4,8"])
    assert len(loads) == 1


def test_values_that_make_one_folder_name_get_a_folder_each(tmp_path):
    trials = plan(small_job(tmp_path), grid=["name=a/b,a:b,A-B"]).trials
    assert [trial.name for trial in trials] == ["name=a-b", "name=a-b-2", "name=A-B-3"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"grid": ["optimizer.learnig_rate=1,2"]}, "did you mean `learning_rate`"),
        ({"grid": ["optimizer.lr=0.1,-1"]}, "at least 0"),
        ({"seeds": 2, "overrides": ["network.layers.0.out=5"]}, r"\b5\b"),
    ],
)
def test_a_bad_config_is_refused_before_any_run(tmp_path, options, problem):
    with pytest.raises(InputError, match=problem):
        plan(small_job(tmp_path), **options)


def test_a_setting_is_refused_only_if_it_has_no_effect_in_any_run(tmp_path):
    job = small_job(tmp_path, scheduler={"type": "one_cycle_lr", "max_learning_rate": 0.1}, optimizer="adam")
    for options in ({"grid": ["optimizer.lr=1,2"]}, {"optimizers": "sgd", "overrides": ["optimizer.lr=1"]}):
        with pytest.raises(InputError, match="has no effect"):
            plan(job, **options)
    decays = {"grid": ["optimizer.weight_decay=0,0.1"], "overrides": ["optimizer.no_decay=[bias]"]}
    assert len(plan(job, **decays).trials) == 2


def test_a_sweep_over_a_swept_runs_config_moves_its_schedulers_arguments(tmp_path):
    saved = tmp_path / "saved.yaml"
    saved.write_text(dump_config(plan(small_job(tmp_path), schedulers="one_cycle_lr").trials[0].config))
    trials = plan(saved, grid=["optimizer.lr=0.2,0.4"]).trials
    assert [trial.config.scheduler.max_learning_rate for trial in trials] == [0.2, 0.4]


def test_a_set_applies_to_each_swept_optimizer(tmp_path):
    overrides = ["optimizer.beta1=0.5", "optimizer.weight_decay=0.25"]
    made = plan(small_job(tmp_path), optimizers="adam,adamw", overrides=overrides)
    optimizers = [trial.config.optimizer for trial in made.trials]
    assert [(each.beta1, each.weight_decay) for each in optimizers] == [(0.5, 0.25)] * 2
    with pytest.raises(InputError, match="beta1"):
        plan(small_job(tmp_path), optimizers="adam,sgd", overrides=overrides)


@pytest.mark.parametrize(
    ("options", "override"),
    [
        ({"schedulers": "step_decay"}, "scheduler=exponential_decay"),
        ({"optimizers": "adam"}, "optimizer.type=sgd"),
        ({"grid": ["optimizer.lr=0.1,0.01"]}, "optimizer.learning_rate=0.3"),
        ({"grid": ["optimizer=sgd,adam"]}, "optimizer.lr=0.3"),
        ({"grid": ["train.epochs=1,2"]}, "train.steps=3"),
    ],
)
def test_a_set_that_the_sweep_would_replace_is_refused(tmp_path, options, override):
    with pytest.raises(InputError, match="replaces it"):
        plan(small_job(tmp_path), overrides=[override], **options)

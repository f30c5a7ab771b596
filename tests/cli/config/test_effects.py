from pathlib import Path

import pytest

from lockgrad_cli.config import idle_warnings, load_config
from lockgrad_cli.config.dump import dump_config
from tests.config_files import YAML, load, problem

CYCLIC = "scheduler={type: cyclic_lr, base_learning_rate: 0, max_learning_rate: 1, step_size_up: 2}"
WARMUP = "scheduler={type: linear_warmup, warmup_steps: 1, start_lr: 0, end_lr: 1, lr: polynomial_decay}"
OWN = "{layers: [relu], optimizer: sgd}"


@pytest.mark.parametrize(
    ("setting", "idle", "cure"),
    [
        ([CYCLIC], "optimizer.learning_rate=0.5", "scheduler=null"),
        (["scheduler={type: polynomial_decay, lr: 1}"], "optimizer.learning_rate=0.5", "scheduler.lr=null"),
        ([WARMUP, "scheduler.lr.lr=1"], "optimizer.learning_rate=0.5", "scheduler.lr.lr=null"),
        ([], "optimizer.no_decay=[bias]", "optimizer.weight_decay=0.1"),
        (["optimizer=lamb"], "optimizer.always_adapt=true", "optimizer.lamb_weight_decay=0"),
        ([], "optimizer.lazy_mode=true", "network.layers.0={type: embedding, dim: 2, sparse: true}"),
        ([CYCLIC], "scheduler.exp_gamma=0.5", "scheduler.mode=exp_range"),
        ([CYCLIC], "scheduler.scale_mode=iterations", "scheduler.scale_fn=x"),
        ([CYCLIC, "scheduler.scale_fn=x"], "scheduler.mode=triangular2", "scheduler.scale_fn=null"),
        (
            ["data.validation=0.1", "scheduler={type: reduce_on_plateau, monitor: val_loss}"],
            "scheduler.interval=epoch",
            "scheduler.monitor=loss",
        ),
        ([], "scheduler_defaults=proposed", "scheduler=step_decay"),
        ([], "train.validate_every=5", "data.validation=0.1"),
        ([], "network.reinitialize=[head]", "network.init_from=earlier"),
        (["data.prebatched=true"], "data.batch_size=4", "data.prebatched=false"),
        (
            [f"network={{type: gan, generator: {OWN}, discriminator: {OWN}}}", "loss=null"],
            "optimizer=sgd",
            "network.generator.optimizer=null",
        ),
    ],
)
def test_a_setting_without_effect_is_refused_as_an_override_and_warned_of_in_a_runs_config(
    setting, idle, cure
):
    key = idle.partition("=")[0]
    base = dump_config(load(YAML, *setting))
    assert idle_warnings(load(base)) == []
    assert problem(base, idle).startswith(f"--set {idle}: {key}: has no effect, since ")
    assert idle_warnings(load(base, idle, cure)) == []

    stored = dump_config(load_config(Path("job.yaml"), [idle], allow_idle=True))
    Path("summary.json").touch()
    [warning] = idle_warnings(load(stored))
    assert f": {key}: has no effect, since " in warning


def test_a_files_rate_is_refused_unless_an_override_displaces_it():
    text = YAML.replace("1e-3", "0.5")
    both = text + "scheduler: {type: one_cycle_lr, max_learning_rate: 1}"
    assert problem(both).startswith("job.yaml:15: optimizer.learning_rate: has no effect")
    assert idle_warnings(load(both, "optimizer.lr=null")) == []
    assert len(idle_warnings(load(text, CYCLIC))) == 1


def test_a_rate_is_refused_even_if_it_is_the_default():
    assert "set `scheduler.max_learning_rate`" in problem(YAML, CYCLIC, "optimizer.lr=0.001")


@pytest.mark.parametrize(
    "overrides",
    [
        ["scheduler={type: polynomial_decay, lr: 0.5}", "optimizer.lr=0.5"],
        ["optimizer.lazy_mode=false", "optimizer.no_decay=[]"],
        ["mode=eager", "threads=2", "cuda.tf32=true"],
    ],
)
def test_what_holds_anyway_or_only_says_how_to_run_is_accepted(overrides):
    assert idle_warnings(load(YAML, *overrides)) == []

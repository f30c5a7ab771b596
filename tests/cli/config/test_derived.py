from pathlib import Path

import pytest

from lockgrad.optim.schedulers import Scheduler, propose
from lockgrad_cli.config import with_filled_scheduler
from lockgrad_cli.config.dump import dump_config
from tests.config_files import YAML, load
from tests.jobs import column, linear, run, sets, trainer, training_of, write_job


def saved(*overrides):
    """The config.yaml of a run of 100 steps."""
    return dump_config(with_filled_scheduler(load(YAML, *overrides), 100, 20))


def test_what_was_derived_is_a_comment_and_what_was_written_is_a_key():
    text = saved("scheduler={type: cosine_annealing_decay, T_max: 100}")
    assert "  # learning_rate: 0.001  (derived)\n  T_max: 100\n" in text
    assert dump_config(with_filled_scheduler(load(text), 100, 20)) == text


def test_a_runs_config_takes_a_new_rate_and_length_as_its_job_does(tmp_path):
    job, changes = (
        write_job(tmp_path, scheduler="cosine_annealing_decay"),
        ["optimizer.lr=0.1", "train.steps=9"],
    )
    again = run(run(job) / "config.yaml", *changes)
    assert column(again, "lr") == column(run(job, *changes, out="fresh"), "lr")
    assert column(again, "lr")[0] == 0.1


def test_shuffling_follows_prebatched():
    assert not load(saved(), "data.prebatched=true").data.shuffle
    assert load(saved("data.shuffle=true"), "data.prebatched=true").data.shuffle


@pytest.mark.parametrize("name", sorted(Scheduler.types))
def test_proposed_arguments_follow_a_new_rate_and_length(name):
    config = load(saved(f"scheduler={name}", "scheduler_defaults=proposed"), "optimizer.lr=0.3")
    assert with_filled_scheduler(config, 700, 20).scheduler == propose(name, learning_rate=0.3, steps=700)


def test_a_written_argument_outranks_a_proposed_one():
    config = load(saved("scheduler={type: step_decay, gamma: 0.9}", "scheduler_defaults=proposed"))
    scheduler = with_filled_scheduler(config, 400, 20).scheduler
    assert (scheduler.gamma, scheduler.step_size) == (0.9, 100)


def test_attention_on_text_is_causal_in_any_block_unless_it_says_otherwise():
    Path("text.txt").write_text("to be or not to be " * 9)
    switch = {"type": "switch", "cases": [{"when": "sum(x) > 0", "layers": ["attention"]}]}
    block = {"type": "repeat", "times": 1, "layers": [{"type": "residual", "layers": ["attention"]}, switch]}
    layers = [{"type": "embedding", "dim": 4}, "attention", block, linear("auto")]
    job = write_job(Path(), layers=layers, loss="cross_entropy")
    text = "data={type: text, path: text.txt, context: 4}"

    def causal(*overrides):
        layers = training_of(job, text, *overrides).model.layers
        return [built.module.causal for built in layers if built.layer.type_name == "attention"]

    assert causal() == [True, True, True]
    assert causal("network.layers.1.causal=false") == [False, True, True]
    assert "causal" not in trainer("check", job, *sets(text))
    assert "causal" in trainer("check", job, *sets(text, "network.layers.1.causal=false"))
    assert not load(YAML, "network.layers.1=attention").network.layers[1].causal

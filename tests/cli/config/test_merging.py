"""`extends`."""

import os
from pathlib import Path

import pytest

from lockgrad_cli.config import load_config, to_tree
from lockgrad_cli.config.dump import dump_config
from tests.config_files import TOML, YAML, load, problem, problems


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_chain_merges_with_each_files_own_folder_and_the_result_stands_alone(tmp_path):
    write("shared/base.toml", TOML)
    write("team/middle.yaml", "extends: ../shared/base.toml\ndata: {validation: {path: test.npz}}\nseed: 1")
    config = load(
        "extends: ../team/middle.yaml\nseed: 2\ndata: {batch_size: 5}", "train.epochs=7", name="my/job.yaml"
    )
    assert (config.data.path, config.data.validation.path) == (
        tmp_path / "shared/data.npz",
        tmp_path / "team/test.npz",
    )
    assert (config.name, config.seed, config.data.batch_size, config.train.epochs) == ("café", 2, 5, 7)
    write("elsewhere/config.yaml", dump_config(config))
    Path("shared/base.toml").unlink()
    assert load_config(Path("elsewhere/config.yaml")) == config


@pytest.mark.parametrize(
    ("base", "own", "same"),
    [
        ("optimizer.beta1=0.5", "optimizer: {lr: 0.1}", "optimizer={type: adam, lr: 0.1, beta1: 0.5}"),
        (
            "optimizer={type: adam, lr: 2, beta1: 0.5}",
            "optimizer: {type: SGD}",
            "optimizer={type: sgd, lr: 2}",
        ),
        ("optimizer.beta1=0.5", "optimizer: sgd", "optimizer=sgd"),
        ("optimizer.beta1=0.5", "optimizer: {beta1: null}", "seed=0"),
        ("scheduler=cosine_annealing_decay", "scheduler: null", "seed=0"),
        ("seed=0", "train: {steps: 3}", "train.steps=3"),
        ("seed=0", "network: {layers: [{type: linear, out: 1}]}", "network.layers=[{type: linear, out: 1}]"),
        (
            "network={type: python, factory: 'm.py:Net', args: {lr: 1, a: {b: 2}, c: 3}}",
            "network: {args: {learning_rate: 4, a: {d: 5}, c: null}}",
            "network={type: python, factory: 'm.py:Net', args: {lr: 1, learning_rate: 4, a: {b: 2, d: 5}}}",
        ),
    ],
)
def test_tables_merge_and_other_values_replace(base, own, same):
    write("base.yaml", dump_config(load(YAML, base)))
    assert to_tree(load(f"extends: base.yaml\n{own}")) == to_tree(load(YAML, same))


def test_a_bare_type_takes_keys_from_the_later_file():
    write("base.yaml", YAML.replace("loss: mse", "loss: huber"))
    assert load("extends: base.yaml\nloss: {delta: 2}").loss.delta == 2


def test_each_problem_cites_the_file_that_has_it():
    write("shared/base.yaml", YAML.replace("relu", "rellu"))
    found = problems("extends: shared/base.yaml\n\noptimizer: {beta1: 7}\ntrain: {steps: 1, epochs: 1}")
    assert [line.split(": ")[0] for line in found] == [
        "job.yaml:3",
        "job.yaml:4",
        f"shared{os.sep}base.yaml:9",
    ]


@pytest.mark.parametrize(
    ("base", "link", "message"),
    [
        (
            "",
            "./job.yaml",
            "job.yaml:2: extends: the files extend each other in a cycle: job.yaml → job.yaml",
        ),
        ("extends: job.yaml", "base.yaml", "base.yaml:1: extends: the files extend each other in a cycle"),
        ("", "bsae.yaml", "job.yaml:2: extends: bsae.yaml: there is no such file; did you mean `base.yaml`?"),
        ("- a list", "base.yaml", "job.yaml:2: extends: base.yaml is not a table of keys"),
        ("", "[base.yaml]", "job.yaml:2: extends: must be the path of one config file"),
    ],
)
def test_a_bad_link_is_refused_at_its_line(base, link, message):
    write("base.yaml", base)
    assert problem(f"seed: 1\nextends: {link}").startswith(message)


def test_the_link_cannot_be_set_from_outside():
    assert "only in a config file" in problem(YAML, "extends=base.yaml")

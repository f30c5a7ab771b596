import functools

import pytest

from lockgrad_cli.config import to_tree
from tests.config_files import YAML, load, problem, problems

WARMUP = (
    "scheduler={type: linear_warmup, warmup_steps: 2, start_lr: 0, end_lr: 1, lr: cosine_annealing_decay}"
)
PYTHON = "network={type: python, factory: 'm.py:Net', args: {lr: 1, width: 2}}"


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        (["optimizer.learning_rate=3e-4"], "optimizer.learning_rate", 3e-4),
        (["network.layers.0.out=64"], "network.layers.0.out", 64),
        (["network.layers.-1.out=64"], "network.layers.2.out", 64),
        (["data.shuffle=false"], "data.shuffle", False),
        (["seed=7", "seed=0"], "seed", 0),
        (["optimizer.lr=0.5", "optimizer.learning_rate=0.25"], "optimizer.learning_rate", 0.25),
        (["optimizer={type: sgd, lr: 1}", "optimizer.learning_rate=null"], "optimizer.learning_rate", 0.001),
        (["optimizer=null", "optimizer.beta1=0.5"], "optimizer.beta1", 0.5),
        (["optimizer=momentum", "optimizer.momentum=0.5"], "optimizer.momentum", 0.5),
        (["network.layers.1.name=bend"], "network.layers.1", {"type": "relu", "name": "bend"}),
        ([WARMUP, "scheduler.learning_rate.T_max=9"], "scheduler.learning_rate.T_max", 9),
        (["train.steps=7"], "train", {"steps": 7, "accumulate": 1}),
        (["train.steps=7", "train.epochs=2"], "train", {"epochs": 2, "accumulate": 1}),
        (["train.steps=null"], "train.epochs", 5),
        (["train.early_stopping.patience=null"], "train", {"epochs": 5, "accumulate": 1}),
        (["parallel={strategy: data, devices: 4}"], "parallel.devices", 4),
        (["checkpoint.keep=9"], "checkpoint.keep", 9),
        (["name=null"], "name", "job"),
        (["name=a=b"], "name", "a=b"),
        (["name=off"], "name", "off"),
        (["device=cuda:1"], "device", "cuda:1"),
        ([PYTHON, "network.args.learning_rate=2"], "network.args", {"lr": 1, "width": 2, "learning_rate": 2}),
        ([PYTHON, "network.args.width=null"], "network.args", {"lr": 1}),
    ],
)
def test_an_override_sets_its_key(overrides, key, expected):
    def step(tree, part):
        return tree[int(part) if part.isdigit() else part]

    assert functools.reduce(step, key.split("."), to_tree(load(YAML, *overrides))) == expected


def test_a_path_starts_at_the_current_folder(tmp_path):
    config = load(YAML, "data.validation=0.1", "data.validation.path=test.npz", name="configs/job.yaml")
    assert config.data.validation.path == tmp_path / "test.npz"
    assert config.data.path == tmp_path / "configs" / "data.npz"


def test_only_one_use_of_an_alias_changes():
    text = YAML.replace("{type: linear, out: 8}", "&wide {type: linear, out: 8}").replace("relu", "*wide")
    assert [layer.out for layer in load(text, "network.layers.0.out=5").network.layers] == [5, 8, 2]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("optimizer.learnig_rate=1", "did you mean `learning_rate`?"),
        ("optimizer.learnig_rate=null", "did you mean `learning_rate`?"),
        ("trian.steps=3", "did you mean `train`?"),
        ("data.batch_size=0", "data.batch_size: must be a whole number (at least 1), not 0"),
        ("network.layers.3.out=1", "`network.layers` is a list, whose items are numbered 0 to 2"),
        ("network.layers.fc.out=1", "`network.layers` is a list"),
        ("data.path=null", "data.path: is missing"),
        ("seed.x=1", "seed: must be a whole number (at least 0), not a table"),
        ("seed", "write KEY=VALUE"),
        ("train..steps=1", "write KEY=VALUE"),
        ("seed=[1", "not valid YAML"),
        ("seed=!!python/name:os.sep", "is not allowed"),
    ],
)
def test_a_refusal_names_the_option(override, cause):
    line = problem(YAML, override)
    assert line.startswith(f"--set {override}: ")
    assert cause in line


def test_the_files_problems_and_the_options_come_together():
    lines = problems(YAML + "sed: 1\n", "oops", "mode=fast")
    assert [line.split(": ")[0] for line in lines] == ["job.yaml:18", "--set oops", "--set mode=fast"]


def test_a_key_past_the_nesting_limit_is_refused():
    assert "nested more than 100 deep" in problem(YAML, "a." * 2000 + "a=1")

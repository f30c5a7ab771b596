import pytest

from lockgrad.errors import ArgumentError
from lockgrad.optim import Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.config import ConfigError, GanNetwork, parse_config, to_tree
from lockgrad_cli.config.hints import fold
from tests.config_files import YAML, load, problem, problems

GAN = "network={type: gan, generator: {layers: [relu]}, discriminator: {layers: [relu]}}"


def test_all_problems_come_at_once_in_the_order_of_the_file():
    text = YAML.replace("relu", "rellu").replace("learning", "learnig").replace("5", "2.5")
    assert problems(text.replace("loss: mse", "seed: true").replace("out: 2", "out: 0")) == [
        "job.yaml:1: loss: is missing; choose from "
        "binary_cross_entropy, cross_entropy, huber, mae, mean, mse, sum",
        'job.yaml:9: network.layers.1: "rellu" is not a known type; did you mean `relu`?',
        "job.yaml:11: network.layers.2.out: must be a whole number (at least 1) or `auto`, not 0",
        "job.yaml:12: seed: must be a whole number (at least 0), not true",
        "job.yaml:15: optimizer.learnig_rate: is not a key of `adam`; did you mean `learning_rate`?",
        "job.yaml:17: train.epochs: must be a whole number (at least 1), not 2.5",
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("1e-3", "-0.1", "job.yaml:15: optimizer.learning_rate: must be a number"),
        ("1e-3", ".nan", "not .nan"),
        ("1e-3", "1e999", "not 1e999"),
        ("1e-3", "'0.1'", "remove the quotes"),
        ("1e-3", "0,001", "with a decimal point"),
        ("1e-3", "1e-3\n  lr: 1", "job.yaml:16: optimizer.lr: means the same as `learning_rate`"),
        ("epochs: 5", "epochs: 5\n  steps: 9", "job.yaml:18: train.steps: give either `epochs` or `steps`"),
        ("epochs: 5", "epochs: 1e30", "is too large"),
        ("target: y", "shuffle: yes", 'must be `true` or `false`, not "yes"'),
        ("target: y", "shuffle: 1", "must be `true` or `false`, not 1"),
        ("target: y", "target: true", "put it in quotes"),
        ("target: y", "validation: 1.5", "must be a number (above 0 and below 1) or a table, not 1.5"),
        ("path: data.npz", "path: ''", "data.path: must be the path of a file"),
        ("  path: data.npz\n", "", "job.yaml:2: data.path: is missing; it must be a path"),
        ("path:", "pth:", "did you mean `path`?"),
        ("  type: arrays\n", "", "job.yaml:2: data.type: is missing; the types are arrays, "),
        ("type: adam", "typ: adam", "did you mean `type` for `typ`?"),
        ("type: adam", "type:", "job.yaml:13: optimizer.type: is missing; the types are"),
        ("type: adam", "type: ａｄａｍ", "did you mean `adam`?"),
        ("name: café", "scheduler: {type: cosine_annealing_decay, lr: 1, 2)}", "whole expression in quotes"),
        ("type: adam", "type: [adam]", "a list of 1 is not a known type"),
        ("- relu", "- linear: {out: 3}", "write `type: linear`"),
        ("- relu", "- linear", "job.yaml:9: network.layers.1.out: is missing"),
        ("- relu", "-", "network.layers.1: must be a type's name or a table with a `type`, not empty"),
        ("- relu", "- {type: dropout, p: 0,5}", "a comma ends a value here"),
        ("- relu", "- {type: dropout, p:0.5}", "with a space after the colon"),
        ("- relu", "- {type: max_pool2d, kernel: [2, 2, 2]}", "or a list of 2, not a list of 3"),
        ("- relu", "- {type: switch, cases: [{when: a = 1, layers: [relu]}]}", "cases.0.when: this is not a"),
        ("  layers:", "  freeze: fc1\n  layers:", "write [fc1]"),
        ("name: café", "mode: statc", "did you mean `static`?"),
        ("name: café", "device: gpu", "must be `cpu`, `cuda`, `cuda:N` or `auto`"),
        ("name: café", "parallel: {devices: 2}", "parallel.devices: must be 1 under `strategy: none`"),
        ("name: café", "scheduler: {type: lambda_decay, lr_lambda: 9**9**9}", "too large"),
        ("name: café", 'scheduler: {type: lambda_decay, lr_lambda: __import__("os")}', "not a function"),
        ("name: café", "scheduler: {type: lambda_decay, lr_lambda: y}", "lr_lambda: `y` is unknown"),
        ("name: café", "scheduler: {type: reduce_on_plateau, monitor: val_loss}", "needs validation data"),
        ("epochs: 5", "early_stopping: {patience: 2}", "job.yaml:17: train.early_stopping: needs validation"),
        ("name: café", '"\\e[2J": 1', r"job.yaml:1: \x1b[2J: is not a key"),
    ],
)
def test_one_mistake_gets_one_message(old, new, expected):
    assert expected in problem(YAML.replace(old, new))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([GAN], "job.yaml:12: loss: a GAN has its own two losses"),
        ([GAN, "loss=null", "network.noise=0"], "must be a whole number (at least 1) or text, not 0"),
        (
            [GAN, "loss=null", "network.updates=all", "network.generator.optimizer=sgd"],
            "needs `updates: own`",
        ),
        (["network={type: python, factory: model.py}"], "as in `model.py:Net`"),
        (["network.layers=[]"], "has 0 items, but takes at least 1"),
    ],
)
def test_each_kind_of_network_has_its_rules(overrides, expected):
    assert expected in problem(YAML, *overrides)


def test_a_gan_may_have_an_optimizer_for_each_network():
    network = load(YAML, GAN, "loss=null", "network.noise=z", "network.generator.optimizer=SGD").network
    assert isinstance(network, GanNetwork)
    assert (network.noise, network.generator.optimizer.type_name) == ("z", "sgd")
    assert network.discriminator.optimizer is None


def test_class_spellings_name_their_types():
    for family in (Optimizer, Scheduler):
        assert all(fold(kind.__name__) == fold(name) for name, kind in family.types.items())
    config = load(YAML, "optimizer=AdamW", "scheduler=CosineAnnealingDecay")
    assert (config.optimizer.type_name, config.scheduler.type_name) == ("adamw", "cosine_annealing_decay")


def test_a_number_serves_where_its_meaning_is_plain():
    config = load(
        YAML, "name=007", "train.steps=1e5", "scheduler={type: lambda_decay, lr: 1, lr_lambda: .95}"
    )
    assert (config.name, config.train.steps, config.scheduler.lr_lambda.source) == ("007", 100_000, ".95")
    assert (type(config.train.steps), type(config.scheduler.learning_rate)) == (int, float)


def test_later_stages_can_point_at_a_key():
    config = load(YAML.replace("learning_rate", "lr"), "network.layers.0.out=3")
    assert str(config.error(("network", "layers", 2, "out"), "no")) == "job.yaml:11: network.layers.2.out: no"
    assert str(config.error("optimizer.learning_rate", "no")).startswith("job.yaml:15: ")
    assert str(config.error("network.layers.0.out", "no")).startswith("--set network.layers.0.out=3: ")
    with pytest.raises(ConfigError, match=r"^job\.yaml:2: data\.batch_size: no$"), config.blame("data"):
        raise ArgumentError("batch_size", "no")


def test_plain_data_is_checked_like_a_file(tmp_path):
    tree = to_tree(load())
    assert parse_config(tree, tmp_path) == load()
    with pytest.raises(ConfigError, match=r"^seed: must be"):
        parse_config(tree | {"seed": -1}, tmp_path)


def test_a_flood_of_problems_is_cut_short():
    with pytest.raises(ConfigError) as refusal:
        load(YAML + "".join(f"key{n}: 1\n" for n in range(80)))
    lines = str(refusal.value).splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("the config has 80 problems", 52, "  and 30 more")
